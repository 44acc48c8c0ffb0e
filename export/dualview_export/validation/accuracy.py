"""Measure the accuracy that an exported cascade loses against the FP32 model."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from statistics import fmean

import numpy as np
from tqdm import tqdm

from dualview.arrays import softmax
from dualview.datasets import Sample
from dualview.datasets.labels import match_labels
from dualview.errors import DualViewError
from dualview.formats.bundle import AccuracyMetrics
from dualview.formats.spec import ModelSpec
from dualview.imaging.boxes import compute_iou
from dualview.imaging.frames import describe_frame
from dualview.inference.backends.base import Backend, BackendInfo, InferenceConfig
from dualview.inference.backends.host import HostBackend, RunNetwork
from dualview.inference.cascade import Cascade
from dualview.inference.decision import OOD_THRESHOLD, DecisionRule, TopScores
from dualview.inference.prediction import FrameRequest, Postprocessor, RoiRequest
from dualview.results import Inspection

SIGNIFICANCE_LEVEL = 0.05
# The scale of the sigmoid that replaces the OOD threshold, so that one borderline image cannot
# fail an export.
OOD_THRESHOLD_SOFTNESS = 0.04


class AccuracyError(DualViewError):
    """An export loses more accuracy than allowed."""


@dataclass(frozen=True)
class AccuracyValidator:
    """Compares a backend's predictions with stored reference predictions.

    Attributes:
        samples: The validation images. One whose label the model lacks counts as unlabelled.
        reference: The reference backend's inspection of each sample.
    """

    samples: Sequence[Sample]
    reference: Sequence[Inspection]

    @classmethod
    def from_reference(cls, backend: Backend, samples: Sequence[Sample]) -> "AccuracyValidator":
        """Run `backend` on `samples`, and store its predictions as the reference."""
        samples = match_labels(samples, backend.config.spec.labels)
        return cls(samples, inspect_samples(backend, samples))

    def measure_accuracy(self, backend: Backend) -> AccuracyMetrics:
        """Run `backend` on the samples, and compare its predictions with the reference."""
        actual = inspect_samples(backend, self.samples)
        return compute_accuracy_metrics(self.reference, actual, self.samples, backend.config.spec)


def create_host_backend(networks: RunNetwork, spec: ModelSpec, precision: str) -> Backend:
    """Wrap `networks` in a CPU backend. `precision` only labels the progress bar."""
    return HostBackend(networks, InferenceConfig(spec), BackendInfo("export", "cpu", precision))


def inspect_samples(backend: Backend, samples: Sequence[Sample]) -> list[Inspection]:
    """Run every view of the cascade on each sample, without searching."""
    cascade = Cascade(backend)
    spec = backend.config.spec
    postprocessor = Postprocessor(spec.labels, top_k=1, min_confidence=0)
    inspections = []
    for sample in tqdm(samples, f"running {backend.info.precision}", disable=None, leave=False):
        frame = describe_frame(sample.read_pixels(), "rgb")
        roi = RoiRequest(spec.compute_global_box(frame.width, frame.height))
        inspections += cascade.inspect([FrameRequest(frame, [roi])], postprocessor)
    return inspections


def compute_accuracy_metrics(
    reference: Sequence[Inspection],
    actual: Sequence[Inspection],
    samples: Sequence[Sample],
    spec: ModelSpec,
) -> AccuracyMetrics:
    """Compare `actual` with `reference`. Both have one inspection per element of `samples`."""
    labels = set(spec.labels)
    pairs = list(zip(reference, actual, strict=True))
    class_ids = [(old.result.top[0].class_id, new.result.top[0].class_id) for old, new in pairs]
    probability_drops = [
        inspection.fused()[old_id] - inspection.fused()[new_id]
        for inspection, (old_id, new_id) in zip(reference, class_ids, strict=True)
    ]
    correctness = [
        (old.result.label == sample.label, new.result.label == sample.label)
        for (old, new), sample in zip(pairs, samples, strict=True)
        if sample.label in labels
    ]
    ious = [compute_iou(old.box, new.box) for old, new in pairs if old.box and new.box]
    return AccuracyMetrics(
        images=len(pairs),
        changed_answers=fmean(old_id != new_id for old_id, new_id in class_ids),
        expected_drop=100 * fmean(probability_drops),
        labelled=len(correctness),
        top1_float=fmean(old for old, _ in correctness) if correctness else None,
        top1=fmean(new for _, new in correctness) if correctness else None,
        drop_p_value=compute_sign_test_p_value(
            regression_count=correctness.count((True, False)),
            improvement_count=correctness.count((False, True)),
        ),
        box_iou=fmean(ious) if ious else None,
        escalation_rate_float=fmean(inspection.result.views == 2 for inspection in reference),
        escalation_rate=fmean(inspection.result.views == 2 for inspection in actual),
        unknown_rate_float=compute_unknown_rate(reference, spec),
        unknown_rate=compute_unknown_rate(actual, spec),
    )


def compute_sign_test_p_value(regression_count: int, improvement_count: int) -> float:
    """Return the one-sided probability of at most `improvement_count` improvements by chance."""
    change_count = regression_count + improvement_count
    tail_count = sum(comb(change_count, count) for count in range(improvement_count + 1))
    return float(tail_count / 2**change_count)


def compute_unknown_rate(inspections: Sequence[Inspection], spec: ModelSpec) -> float | None:
    """Return the fraction that the decision rule rejects as OOD, using a soft threshold.

    Returns None for a model without OOD detection.
    """
    if not spec.open_set:
        return None
    global_scores = [
        (softmax(inspection.global_logits).max(), inspection.global_distance)
        for inspection in inspections
    ]
    fused_scores = [
        (inspection.fused().max(), inspection.local_distance or 0) for inspection in inspections
    ]
    decisions = DecisionRule.from_spec(spec).decide_top(
        TopScores(*np.array(global_scores).T), TopScores(*np.array(fused_scores).T)
    )
    excess = (decisions.distances - OOD_THRESHOLD) / (2 * OOD_THRESHOLD_SOFTNESS)
    return float(np.mean(1 + np.tanh(excess)) / 2)


def is_within_tolerance(metrics: AccuracyMetrics, max_drop: float) -> bool:
    """Return whether three measures are all at most `max_drop` percentage points.

    - The expected drop. A changed prediction costs the reference's probability of the old class
      minus that of the new class, so this needs no labels and few images.
    - The change in the unknown rate, in either direction.
    - The drop in labelled top-1, if it is statistically significant. In a small set, one image
      alone can exceed `max_drop`.
    """
    top1_drop = 100 * ((metrics.top1_float or 0) - (metrics.top1 or 0))
    has_significant_drop = top1_drop > max_drop and metrics.drop_p_value < SIGNIFICANCE_LEVEL
    unknown_change = 100 * abs((metrics.unknown_rate or 0) - (metrics.unknown_rate_float or 0))
    return max(metrics.expected_drop, unknown_change) <= max_drop and not has_significant_drop


def format_accuracy_metrics(metrics: AccuracyMetrics) -> str:
    """Format `metrics` as one line, with each rate as `reference -> exported`."""
    parts = [f"{metrics.images} images"]
    if metrics.top1 is not None:
        parts.append(f"top-1 {metrics.top1_float:.1%} -> {metrics.top1:.1%}")
    parts.append(f"{metrics.changed_answers:.1%} of predictions changed")
    parts.append(f"expected drop {metrics.expected_drop:.2f} points")
    if metrics.box_iou is not None:
        parts.append(f"box IoU {metrics.box_iou:.3f}")
        parts.append(
            f"escalated {metrics.escalation_rate_float:.1%} -> {metrics.escalation_rate:.1%}"
        )
    if metrics.unknown_rate is not None:
        parts.append(f"unknown {metrics.unknown_rate_float:.1%} -> {metrics.unknown_rate:.1%}")
    return ", ".join(parts)
