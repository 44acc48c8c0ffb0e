"""Frame formats, batching and thread safety of `Classifier`."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import dualview
from dualview_testing import tiny

FRAME = tiny.draw_shape("red", 0)


def test_color_order_is_explicit(classifier):
    planar = cv2.cvtColor(FRAME, cv2.COLOR_BGR2YUV_I420)
    nv12 = np.vstack([planar[:96], planar[96:].reshape(2, -1).T.reshape(48, 128)])
    bgra, expected = cv2.cvtColor(FRAME, cv2.COLOR_BGR2BGRA), classifier(FRAME).top
    assert expected[0].label == classifier(nv12, color="nv12").label == "red"
    assert classifier(FRAME[..., ::-1], color="rgb").top == classifier(bgra).top == expected
    assert classifier(FRAME, color="rgb").label == "blue"
    assert classifier(FRAME[..., 0]).top == classifier(FRAME[..., [0, 0, 0]]).top
    assert classifier(FRAME[..., :1]).top == classifier(FRAME[..., 0]).top


@pytest.mark.parametrize(
    ("frame", "color", "message"),
    [
        (FRAME / 255, "bgr", "must be uint8, from 0 to 255, not float64"),
        (FRAME.transpose(2, 0, 1), "bgr", r"\(H, W, 3\).*not \(3, 96, 128\)"),
        (FRAME[None], "bgr", "must have the shape"),
        (FRAME[:0], "bgr", "must have the shape"),
        (FRAME[:95, :, 0], "nv12", "H and W even"),
        (FRAME, "yuv", "must be one of"),
        (None, "bgr", "NumPy array.*not NoneType"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), "bgr", "limit"),
    ],
)
def test_an_invalid_frame_error_states_the_expected_format(classifier, frame, color, message):
    with pytest.raises(dualview.FrameError, match=message):
        classifier(frame, color=color)


@pytest.mark.parametrize(
    ("strides", "message"), [(None, "runs on the CPU"), ((4, 1, 16), "contiguous")]
)
def test_unusable_gpu_frames_are_rejected(classifier, strides, message):
    interface = {"shape": (4, 4, 3), "typestr": "|u1", "data": (1, False), "strides": strides}
    with pytest.raises(dualview.FrameError, match=message):
        classifier(SimpleNamespace(__cuda_array_interface__=interface))


def test_predict_takes_any_count_and_sizes_and_results_stay_valid(classifier):
    labels = [*tiny.COLORS] * 5
    frames = [tiny.draw_shape(label, n, 40 + 50 * n, 300) for n, label in enumerate(labels)]
    results = classifier.predict(frames)
    assert classifier.predict([]) == [] and classifier(FRAME[:1, :1]).views in (1, 2)
    assert [result.label for result in results] == labels
    with pytest.raises(dualview.FrameError, match="list of frames"):
        classifier.predict(FRAME)


def test_an_iterator_may_refill_one_buffer(classifier):
    def frames(buffer=FRAME.copy()):  # noqa: B008
        for label in tiny.COLORS:
            buffer[:] = tiny.draw_shape(label, 0)
            yield buffer

    assert [result.label for result in classifier.predict(frames())] == list(tiny.COLORS)


def test_threads_share_a_classifier(classifier):
    labels = [*tiny.COLORS] * 30
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: classifier(tiny.draw_shape(n, 0)).label, labels)) == labels
    classifier.close()
    with pytest.raises(dualview.DualViewError, match="closed"):
        classifier(FRAME)


@pytest.mark.parametrize(
    ("bundle", "view"), [("bundle-v1", (411, 11, 592, 192)), ("bundle-v2", (410, 10, 590, 190))]
)
def test_center_framing_keeps_boxes_in_source_pixels(bundle, view):
    with dualview.load(
        tiny.GOLDEN / bundle, device="cpu", framing="center", threshold=1
    ) as classifier:
        assert classifier.spec.compute_global_box(1000, 200) == view
        x0, _, x1, _ = classifier(tiny.draw_shape("red", 0, 1000, 200)).box
    assert view[0] <= x0 < x1 <= view[2]
