"""CUDA graph capture in a process whose other threads also use the GPU."""

import ctypes
import gc
import threading

import pytest
from cuda.bindings import driver

import dualview
from dualview.diagnostics.timing import time_model
from dualview_plugins.graphs import capture
from dualview_testing import tiny

LABELS = [*tiny.COLORS] * 3
FRAMES = [tiny.draw_shape(label, seed) for seed, label in enumerate(LABELS)]
both_backends = pytest.mark.parametrize("model", ["torch", "tensorrt"], indirect=True)


@pytest.fixture
def on_capture(fake_driver):
    """Return a function that registers a callback to run on another thread during each capture."""
    hooks, threads = [], []

    def install(function):
        def hook():
            threads.append(threading.Thread(target=function))
            threads[-1].start()
            threads[-1].join(0.2)  # it may have to wait for the capture to end

        hooks.append(ctypes.CFUNCTYPE(None)(hook))
        fake_driver.fake_cuda_on_capture(hooks[-1])

    yield install
    fake_driver.fake_cuda_on_capture(None)
    for thread in threads:
        thread.join()


def synchronize(device):
    with device.activate():
        return driver.cuCtxSynchronize()[0]


def predict_labels(classifier):
    batches = FRAMES[:1], FRAMES[1:3], FRAMES[3:]
    return [result.label for batch in batches for result in classifier.predict(batch)]


@both_backends
@pytest.mark.parametrize("interruptions", [1, 1000])
def test_loading_survives_a_device_synchronization(
    model, device, on_capture, interruptions, caplog
):
    statuses = []
    on_capture(lambda: len(statuses) < interruptions and statuses.append(synchronize(device)))
    with dualview.load(**model, threshold=1, max_batch=2) as gpu:
        assert predict_labels(gpu) == LABELS
    assert statuses and all(statuses)
    assert ("without a CUDA graph" in caplog.text) == (interruptions > 1)


@both_backends
def test_inference_and_device_synchronization_can_overlap(model, device):
    statuses, done = set(), threading.Event()

    def synchronize_repeatedly():
        while not done.wait(0.001):
            statuses.add(int(synchronize(device)))

    with dualview.load(**model, threshold=1, max_batch=2) as gpu:
        thread = threading.Thread(target=synchronize_repeatedly)
        thread.start()
        try:
            while not statuses:
                assert predict_labels(gpu) == LABELS
        finally:
            done.set()
            thread.join()
    assert statuses == {0}


def test_closing_a_classifier_does_not_invalidate_a_capture(model, stream, on_capture, fake_driver):
    other = dualview.load(**model, max_batch=1)
    runs = []
    on_capture(other.close)
    capture(stream, lambda: runs.append(None))
    assert len(runs) == 2  # the warm-up, and one attempt


@both_backends
def test_destroying_a_graph_does_not_corrupt_other_graphs(model):
    metrics = time_model(FRAMES[:1], 0, **model, max_batch=1)  # destroys one graph per stage
    assert len(metrics["stage_ms"]) == 6
    with dualview.load(**model, threshold=1, max_batch=2) as gpu:
        dualview.load(**model, max_batch=1).close()
        gc.collect()
        assert predict_labels(gpu) == LABELS


def test_no_graph_is_captured_after_loading(model, fake_driver):
    with dualview.load(**model, threshold=1, max_batch=4) as gpu:
        graphs = fake_driver.fake_cuda_graphs()
        for count in range(1, 16):
            gpu.predict((FRAMES * 2)[:count])
        assert fake_driver.fake_cuda_graphs() == graphs
