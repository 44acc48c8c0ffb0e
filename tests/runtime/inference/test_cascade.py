"""Escalation and the fusion of the two views."""

import numpy as np
import pytest

import dualview
from dualview.inference.backends.base import BackendInfo, InferenceConfig
from dualview.inference.backends.host import HostBackend
from dualview_testing import tiny

FRAME = tiny.draw_shape("red", 0)


def run_fixed_cascade(classifier, threshold, global_logits, local_logits=(0, 0, 0)):
    """Run networks that return fixed logits. Return the results and the local batch sizes."""
    local_batches = []

    def run(view, pixels):
        if view == "local":
            local_batches.append(len(pixels))
            return [np.float32([local_logits] * len(pixels))]
        return [np.float32(global_logits), np.ones((len(pixels), 8, 8), np.float32)]

    config = InferenceConfig(classifier.spec.copy_with(threshold=threshold))
    backend = HostBackend(run, config, BackendInfo("fixed", "cpu", "fp32"))
    return dualview.Classifier("fixed", backend).predict(
        [FRAME] * len(global_logits)
    ), local_batches


@pytest.mark.parametrize(
    ("bundle", "averaged"), [("bundle-v1", [0.6, 0.3, 0.1]), ("bundle-v2", [0.68, 0.22, 0.1])]
)
def test_only_low_confidence_frames_escalate_and_the_views_are_fused(bundle, averaged):
    classifier = dualview.load(tiny.GOLDEN / bundle, device="cpu")
    logits = np.log([[0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.1, 0.1, 0.8]])
    results, local_batches = run_fixed_cascade(classifier, 0.6, logits, np.log([0.1, 0.8, 0.1]))
    assert local_batches == [1]
    assert [(r.label, r.views, r.box) for r in results] == [
        ("blue", 1, None),
        ("green", 2, (0, 0, 128, 96)),
        ("red", 1, None),
    ]
    assert [c.confidence for c in results[1].top] == pytest.approx(averaged)


def test_inspection_fusion_matches_the_cascade():
    with dualview.load(tiny.BUNDLE, device="cpu", threshold=1) as classifier:
        (inspection,) = classifier.inspect([np.full((50, 50, 3), 120, np.uint8)])
    assert [c.confidence for c in inspection.result.top] == pytest.approx(
        sorted(inspection.fused())[::-1]
    )


@pytest.mark.parametrize(
    ("threshold", "logits", "views"),
    [(1, [999, 0, 0], 2), (0, [0, 0, 0], 1), (0.5, [0, 0, -999], 1)],
)
def test_escalation_threshold_boundaries(classifier, threshold, logits, views):
    assert run_fixed_cascade(classifier, threshold, [logits])[0][0].views == views


@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_non_finite_logits_raise(classifier, non_finite):
    with pytest.raises(dualview.BackendError, match="not finite"):
        run_fixed_cascade(classifier, 0, [[0, non_finite, 0]])
