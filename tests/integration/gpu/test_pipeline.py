"""The GPU backends through the public API, compared with the CPU."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import dualview
from dualview.diagnostics.self_test import BUNDLE
from dualview.diagnostics.timing import time_model
from dualview.formats.lookup import DEFAULT_MODEL
from dualview.imaging.frames import GpuPixels, describe_frame
from dualview.imaging.yuv import YuvImage
from dualview_testing import tiny
from dualview_testing.support import encode_nv12, write_video

LABELS = list(tiny.COLORS)
FRAMES = [tiny.draw_shape(LABELS[n % 3], n, 60 + 37 * n, 400 - 11 * n) for n in range(23)]


def predict_on_cpu(model, frames, **options):
    with dualview.load(model["model"], device="cpu", **options) as reference:
        return reference.predict(frames)


def assert_results_match(actual, expected, min_fraction=0.85):
    """Compare results. FP16 can shift a box by one cell, or change an escalation, in a few."""
    pairs = list(zip(actual, expected, strict=True))
    matches = [
        (a.class_id, a.box) == (b.class_id, b.box) and abs(a.confidence - b.confidence) < 0.03
        for a, b in pairs
    ]
    assert np.mean(matches) >= min_fraction


@pytest.mark.parametrize("max_batch", [1, 3, 8])
def test_mixed_frame_sizes_match_the_cpu(model, max_batch):
    threshold = (
        float(np.median([r.confidence for r in predict_on_cpu(model, FRAMES, threshold=0)])) + 1e-4
    )
    with dualview.load(**model, threshold=threshold, max_batch=max_batch) as gpu:
        results = gpu.predict(FRAMES)
        assert gpu.info.device.startswith("cuda:0")
        assert_results_match([gpu(frame) for frame in FRAMES], results)
    assert {result.views for result in results} == {1, 2}
    assert [result.label for result in results] == [LABELS[n % 3] for n in range(len(FRAMES))]
    assert_results_match(results, predict_on_cpu(model, FRAMES, threshold=threshold))


def test_separate_local_encoder_matches_the_cpu(model):
    """Its input is smaller than the global view's, and is normalised differently."""
    path = tiny.SEPARATE_CHECKPOINT if model["backend"] == "torch" else tiny.SEPARATE_BUNDLE
    model = model | {"model": path}
    with dualview.load(**model, threshold=1, max_batch=3) as gpu:
        results = gpu.predict(FRAMES[:7])
    assert_results_match(results, predict_on_cpu(model, FRAMES[:7], threshold=1))


def test_restricted_classes_match_the_cpu(model):
    options = {"classes": ["blue", "red"], "threshold": 1, "closed_set": True, "max_batch": 3}
    with dualview.load(**model, **options) as gpu:
        results = gpu.predict(FRAMES[:7])
    assert {each.label for result in results for each in result.top} == {"blue", "red"}
    assert_results_match(results, predict_on_cpu(model, FRAMES[:7], **options))


@pytest.mark.skipif("DUALVIEW_FAKE_CUDA" in os.environ, reason="PyTorch needs a real GPU")
def test_real_images_match_the_cpu(real_data):
    paths = sorted(real_data.glob("cub40/images/*/*.jpg"))[::40]
    images = [cv2.imread(str(path)) for path in paths]
    model = {"model": os.environ.get("DUALVIEW_TEST_MODEL", DEFAULT_MODEL)}
    expected = predict_on_cpu(model, images, threshold=1)
    with dualview.load(**model, device="cuda", threshold=1) as gpu:
        assert_results_match(gpu.predict(images), expected)
        assert_results_match([gpu(image) for image in images], expected)


def test_inspection_logits_and_attention_match_the_cpu(model):
    with (
        dualview.load(**model, max_batch=4) as gpu,
        dualview.load(model["model"], device="cpu") as cpu,
    ):
        pairs = list(zip(gpu.inspect(FRAMES[:6]), cpu.inspect(FRAMES[:6]), strict=True))
    for name in ("global_logits", "local_logits", "attention"):
        close = [np.allclose(getattr(a, name), getattr(b, name), 0.05, 0.03) for a, b in pairs]
        assert sum(close) >= 5


def test_pinned_strided_and_gpu_frames_mix_in_one_batch(model, stream):
    frame = FRAMES[4]
    pinned = stream.device.allocate_pinned(frame.shape, np.uint8)
    pinned[:] = frame
    padded = stream.to_device(np.pad(frame, ((0, 0), (0, 9), (0, 0))))
    interface = padded.__cuda_array_interface__ | {"shape": frame.shape}
    pitched = SimpleNamespace(
        __cuda_array_interface__=interface | {"strides": (padded.shape[1] * 3, 3, 1)}
    )
    strided = np.ascontiguousarray(frame[..., ::-1])[..., ::-1]
    with dualview.load(**model, threshold=1, max_batch=6) as gpu:
        results = gpu.predict([frame, pinned, strided, stream.to_device(frame), pitched, frame])
    assert_results_match(results, predict_on_cpu(model, [frame] * 6, threshold=1), min_fraction=1)


@pytest.mark.parametrize("stream_source", ["argument", "interface"])
def test_a_gpu_frame_is_read_after_the_callers_stream(model, stream, stream_source):
    frame = stream.to_device(tiny.draw_shape("red", 0))
    next_frame = stream.device.allocate_pinned(frame.shape, np.uint8)
    next_frame[:] = tiny.draw_shape("green", 0)
    with dualview.load(**model, max_batch=1) as gpu:
        stream.upload(frame.address, next_frame)
        if stream_source == "argument":
            assert gpu(frame, cuda_stream=stream.handle).label == "green"
        else:
            interface = frame.__cuda_array_interface__ | {"stream": stream.handle}
            assert gpu(SimpleNamespace(__cuda_array_interface__=interface)).label == "green"


@pytest.mark.skipif("DUALVIEW_FAKE_CUDA" in os.environ, reason="these need a real GPU")
@pytest.mark.parametrize("library", ["torch", "cupy", "pycuda"])
def test_frames_from_other_libraries(model, library):
    module, frame = pytest.importorskip(library), tiny.draw_shape("blue", 0)
    if library == "pycuda":
        pytest.importorskip("pycuda.autoprimaryctx")
        array = pytest.importorskip("pycuda.gpuarray").to_gpu(frame)
    else:
        array = module.asarray(frame, **({"device": "cuda"} if library == "torch" else {}))
    with dualview.load(**model, max_batch=1) as gpu:
        assert gpu(array).label == "blue"


class DLPackOnly:
    """Exposes only the DLPack protocol of `array`."""

    def __init__(self, array, device=None):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = (lambda: device) if device else array.__dlpack_device__


def test_dlpack_frames_stay_on_the_gpu(model, stream):
    padded = np.pad(FRAMES[4], ((0, 0), (3, 9), (0, 0)))
    if "DUALVIEW_FAKE_CUDA" in os.environ:  # the fake driver's device memory is host memory
        memory = (ctypes.c_uint8 * padded.size).from_address(stream.to_device(padded).address)
        frame = DLPackOnly(np.ctypeslib.as_array(memory).reshape(padded.shape)[:, 3:-9], (2, 0))
    else:
        frame = DLPackOnly(pytest.importorskip("torch").asarray(padded, device="cuda")[:, 3:-9])
    assert isinstance(describe_frame(frame).pixels, GpuPixels)
    with dualview.load(**model, threshold=1, max_batch=1) as gpu:
        assert_results_match([gpu(frame)], [gpu(FRAMES[4])], min_fraction=1)


def test_nv12_frames_use_their_matrix_range_and_chroma_row(model, stream):
    frame = encode_nv12(tiny.draw_shape("green", 0, 128, 88), "bt709", True, padding_rows=8)
    color = dualview.Nv12("bt709", full_range=True, height=88, chroma_row=96)
    with dualview.load(model["model"], device="cpu", threshold=1) as cpu:
        expected = cpu(frame, color=color)
    with dualview.load(**model, threshold=1, max_batch=2) as gpu:
        assert_results_match(
            gpu.predict([frame, stream.to_device(frame)], color=color),
            [expected] * 2,
            min_fraction=1,
        )
    assert expected.label == "green"


@pytest.mark.parametrize("every_frame", [False, True])
def test_video_frames_are_not_converted_on_the_host(model, monkeypatch, every_frame):
    video = write_video("a.mp4", ["red", "red", "green", "green", "blue", "blue"])
    with dualview.load(model["model"], device="cpu", threshold=1) as cpu:
        expected = list(cpu.stream(video, every_frame=every_frame))
    monkeypatch.delattr(YuvImage, "convert_region")
    with dualview.load(**model, threshold=1, max_batch=2) as gpu:
        assert_results_match(gpu.stream(video, every_frame=every_frame), expected, min_fraction=0.8)


@pytest.mark.skipif("DUALVIEW_FAKE_CUDA" in os.environ, reason="PyTorch needs a real GPU")
def test_the_compiled_backend_matches_the_cpu():
    model = {"model": tiny.CHECKPOINT}
    with dualview.load(**model, backend="torch-compile", threshold=1, max_batch=1) as gpu:
        assert gpu.info.backend == "torch-compile"
        assert_results_match(gpu.predict(FRAMES), predict_on_cpu(model, FRAMES, threshold=1))


def test_a_frame_on_another_device_is_rejected(model):
    with (
        dualview.load(**model, max_batch=1) as gpu,
        pytest.raises(dualview.FrameError, match="cuda:0"),
    ):
        gpu(SimpleNamespace(__cuda_array_interface__=FRAMES[0].__array_interface__))


def test_the_classifier_is_thread_safe(model):
    with dualview.load(**model, threshold=1, max_batch=6) as gpu, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda f: gpu(f).box, FRAMES)) == [gpu(f).box for f in FRAMES]
        pool.submit(gpu.close).result()


def test_a_frame_that_needs_the_whole_arena_overwrites_no_other(model):
    large = np.broadcast_to(np.array(tiny.COLORS["red"], np.uint8), (5000, 6000, 3))
    with dualview.load(**model, threshold=1, max_batch=2) as gpu:
        results = gpu.predict([*FRAMES[:3], large, *FRAMES[3:5], large, FRAMES[0]])
    assert_results_match(
        results[:3] + results[4:6], predict_on_cpu(model, FRAMES[:5], threshold=1), min_fraction=0.8
    )
    assert [result.label for result in results[3::3]] == ["red", "red"]
    assert results[-1].label == "blue"


def test_new_frame_sizes_allocate_and_capture_nothing(model, fake_driver):
    blocks = fake_driver.fake_cuda_live_blocks()
    with dualview.load(**model, threshold=1, max_batch=6) as gpu:
        gpu(FRAMES[0])
        before = fake_driver.fake_cuda_allocations(), fake_driver.fake_cuda_graphs()
        for frame in FRAMES:
            gpu(frame)
        assert (fake_driver.fake_cuda_allocations(), fake_driver.fake_cuda_graphs()) == before
    assert fake_driver.fake_cuda_live_blocks() == blocks


@pytest.mark.parametrize(("status", "message"), [(2, "out of memory"), (700, "ILLEGAL_ADDRESS")])
def test_a_cuda_error_is_raised_and_leaves_no_stale_result(model, fake_driver, status, message):
    with dualview.load(**model, max_batch=1) as gpu:
        assert gpu(tiny.draw_shape("red", 0)).label == "red"
        fake_driver.fake_cuda_fail_with(status)
        with pytest.raises(dualview.BackendError, match=message):
            gpu(tiny.draw_shape("green", 0))
        with pytest.raises(dualview.BackendError, match=message):
            next(gpu.stream(dualview.SAMPLE_PHOTO))
        with pytest.raises(dualview.BackendError, match=message):
            dualview.load(**model)
        fake_driver.fake_cuda_fail_with(0)
        assert gpu(tiny.draw_shape("blue", 0)).label == "blue"


def test_each_stage_is_timed(model):
    metrics = time_model(FRAMES[:2], 0, **model, max_batch=4)
    assert len(metrics["stage_ms"]) == 6 and min(metrics["stage_ms"].values()) > 0
    assert metrics["gpu_memory_mb"] > 256


def test_boxes_and_search_upload_each_frame_once(engines, fake_driver):
    checkerboard = np.kron(np.indices((9, 16)).sum(0) % 2 * 255, np.ones((120, 120)))
    frame = np.dstack([checkerboard.astype(np.uint8)] * 3)
    boxes = [(110 * n, 60 * n, 110 * n + 128, 60 * n + 96) for n in range(16)]
    with_shapes = frame.copy()
    for index, (x0, y0, x1, y1) in enumerate(boxes):
        with_shapes[y0:y1, x0:x1] = tiny.draw_shape(LABELS[index % 3], index)
    with dualview.load(BUNDLE, device="cuda", max_batch=6) as gpu:
        before = fake_driver.fake_cuda_uploaded_kib()
        results = [*gpu.predict_boxes(with_shapes, boxes), gpu(frame)]
        uploaded = fake_driver.fake_cuda_uploaded_kib() - before
    with dualview.load(BUNDLE, device="cpu") as cpu:
        assert_results_match(results, [*cpu.predict_boxes(with_shapes, boxes), cpu(frame)])
    assert results[-1].looks > 10
    assert uploaded == pytest.approx(2 * frame.nbytes / 1024, rel=0.01)
