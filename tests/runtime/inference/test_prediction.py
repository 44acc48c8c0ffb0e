"""When a prediction is rejected and its label is None."""

import numpy as np
import pytest

import dualview
from dualview.diagnostics.self_test import BUNDLE
from dualview_testing import tiny

CHECKERBOARD = np.kron(np.indices((12, 16)).sum(0) % 2 * 255, np.ones((8, 8))).astype(np.uint8)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_out_of_distribution_input_has_no_label(backend):
    frames = [tiny.draw_shape("red", 0), CHECKERBOARD]
    with dualview.load(BUNDLE, backend=backend) as classifier:
        known, other = classifier.predict(frames)
    assert (known.label, other.label, other.class_id) == ("red", None, None)
    assert len(other.top) == 3 and other.confidence == other.top[0].confidence
    with dualview.load(BUNDLE, backend=backend, closed_set=True) as classifier:
        assert classifier(CHECKERBOARD).label in tiny.COLORS


def test_a_model_without_ood_detection_always_returns_a_label(classifier):
    assert classifier(CHECKERBOARD).label in tiny.COLORS


def test_min_confidence_applies_to_single_frames():
    frame = tiny.draw_shape("red", 0)
    with dualview.load(tiny.BUNDLE, device="cpu", min_confidence=1) as classifier:
        assert classifier(frame).label is classifier.predict([frame])[0].label is None
        assert classifier.predict_boxes(frame, [(0, 0, 99, 99)])[0].label is None
        assert next(classifier.stream(dualview.SAMPLE_PHOTO)).label is None
        assert classifier(frame, min_confidence=0).label == "red"
        with pytest.raises(ValueError, match="min_confidence is 2"):
            classifier(frame, min_confidence=2)
