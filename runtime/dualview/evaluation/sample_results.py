"""Inference over a data set, with the per-sample results that the metrics are computed from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from dualview.arrays import Box, Floats, softmax
from dualview.classifier import Classifier
from dualview.datasets import Sample, read_dataset
from dualview.errors import DataError, SourceError
from dualview.evaluation.selection import select_split
from dualview.imaging.boxes import compute_iou
from dualview.imaging.images import find_images
from dualview.results import Inspection
from dualview.streaming.sources.stills import read_stills

log = logging.getLogger(__name__)
BATCH_SIZE = 8


@dataclass(frozen=True, slots=True)
class SampleResult:
    """The predictions for one sample.

    Attributes:
        predictions: The top-1 label by mode: `global`, `local`, `fused` (both views) and `gated`
            (as deployed). A single-view model has only `global` and `gated`.
        unknown: Whether the `gated` prediction was rejected.
        roi: The global view's box, in image pixels.
        box: The local view's box, in image pixels.
        box_iou: The IoU of `box` with the annotated box, if both exist.
    """

    sample: Sample
    predictions: dict[str, str]
    confidence: float
    global_confidence: float
    fused_confidence: float
    global_distance: float
    local_distance: float
    escalated: bool
    unknown: bool
    forward_pass_count: int
    roi: Box
    box: Box | None
    attention: Floats | None
    box_iou: float | None

    @property
    def predicted_label(self) -> str | None:
        return None if self.unknown else self.predictions["gated"]

    def is_correct(self, mode: str = "gated") -> bool:
        is_rejected = self.unknown and mode == "gated"
        return self.predictions[mode] == self.sample.label and not is_rejected


def select_samples(data: Path, split: str) -> list[Sample]:
    return select_split(read_dataset(data), split, data)[1]


def warn_about_unknown_labels(samples: Sequence[Sample], labels: Sequence[str]) -> None:
    """Log the sample labels that are not among the model's `labels`."""
    sample_labels = {sample.label for sample in samples}
    unknown = sorted(sample_labels - set(labels))
    if unknown:
        listed = ", ".join(map(repr, unknown[:5])) + (", ..." if len(unknown) > 5 else "")
        log.warning(
            "%d of %d classes are not in the model (its first is %r) and count as incorrect: %s",
            *(len(unknown), len(sample_labels), labels[0], listed),
        )


def evaluate_samples(classifier: Classifier, samples: Sequence[Sample]) -> list[SampleResult]:
    """Classify `samples`. Unreadable images are logged and omitted.

    Raises:
        DataError: No image can be read.
    """
    results = []
    frames = read_stills(sample.path for sample in samples)
    progress = tqdm(frames, "evaluating", len(samples), disable=None, leave=False)
    pairs = zip(samples, progress, strict=True)
    while batch := list(islice(pairs, BATCH_SIZE)):
        readable = []
        for sample, frame in batch:
            if isinstance(frame, SourceError):
                log.error("%s", frame)
            else:
                readable.append((sample, sample.apply_crop(frame.image)))
        inspections = classifier.inspect([image for _, image in readable])
        for (sample, image), inspection in zip(readable, inspections, strict=True):
            results.append(
                build_sample_result(classifier, sample, image.shape[1], image.shape[0], inspection)
            )
    if not results:
        raise DataError("none of the images can be read")
    return results


def list_others(directory: Path) -> list[Path]:
    if paths := list(find_images(directory)):
        return paths
    raise DataError(f"--others {directory} has no images")


def evaluate_others(classifier: Classifier, paths: Sequence[Path]) -> list[SampleResult]:
    """Classify out-of-distribution images, as samples with an empty label.

    Raises:
        DataError: No image can be read.
    """
    try:
        return evaluate_samples(classifier, [Sample(path, "") for path in paths])
    except DataError:
        raise DataError("none of the images in --others can be read") from None


def build_sample_result(
    classifier: Classifier, sample: Sample, width: int, height: int, inspection: Inspection
) -> SampleResult:
    views = {"global": softmax(inspection.global_logits)}
    if inspection.local_logits is not None:
        views |= {"local": inspection.local_logits, "fused": inspection.fused()}
    predictions = {name: classifier.labels[int(scores.argmax())] for name, scores in views.items()}
    box_iou = None
    if sample.box and inspection.box:
        x0, y0, x1, y1 = sample.box  # some annotations extend beyond the image
        box_iou = compute_iou(
            (max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)), inspection.box
        )
    return SampleResult(
        sample=sample,
        predictions={**predictions, "gated": inspection.result.top[0].label},
        confidence=inspection.result.confidence,
        global_confidence=float(views["global"].max()),
        fused_confidence=float(inspection.fused().max()),
        global_distance=0 if classifier.closed_set else float(inspection.global_distance or 0),
        local_distance=0 if classifier.closed_set else float(inspection.local_distance or 0),
        escalated=inspection.result.views == 2,
        unknown=inspection.result.label is None,
        forward_pass_count=inspection.result.looks,
        roi=classifier.spec.compute_global_box(width, height),
        box=inspection.box,
        attention=inspection.attention,
        box_iou=box_iou,
    )
