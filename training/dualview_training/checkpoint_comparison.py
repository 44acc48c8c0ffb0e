"""Compares top-1 accuracy and the unknown rate before and after `dv-train --from`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from dualview.datasets import Sample
from dualview.models.checkpoints import load_checkpoint
from dualview.models.network import DualViewNet
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.calibration.head_fitting import sample_recorded_classes
from dualview_training.calibration.negatives import embed_negatives
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.validation import decide_labels, predict_samples
from dualview_training.initial_state import InitialState

log = logging.getLogger(__name__)
MAX_NEW_IMAGES = 500  # a larger set is subsampled


class EvaluationSet(NamedTuple):
    name: str
    expected_labels: Sequence[str | None]  # None where the correct prediction is unknown
    embeddings: list[Tensor]  # for each view


def log_comparison(
    network: DualViewNet, initial: InitialState, device: torch.device, worker_count: int
) -> None:
    """Log the metrics of the parent checkpoint and the retrained `network` on the same inputs."""
    assert initial.parent_checkpoint is not None
    parent = load_checkpoint(initial.parent_checkpoint)
    sets_after = embed_evaluation_sets(network, initial, device, worker_count)
    if not initial.is_encoder_frozen:
        sets_before = embed_evaluation_sets(parent, initial, device, worker_count)
    else:
        if parent.spec.open_set:
            recorded_values = initial.history.calibration.values
            simulated = sample_recorded_classes(parent, recorded_values, sets_after[0].embeddings)
            sets_after.append(EvaluationSet("simulated images of old classes", *simulated))
        sets_before = sets_after
    log.info("before -> after:")
    for before, after in zip(sets_before, sets_after, strict=True):
        rates = zip(compute_rates(parent, before), compute_rates(network, after), strict=True)
        top1, unknown = (f"{old:.1%} -> {new:.1%}" for old, new in rates)
        accuracy = "" if after.expected_labels[0] is None else f"top-1 {top1}, "
        image_count = len(after.expected_labels)
        log.info("  %s (%d): %sunknown %s", after.name, image_count, accuracy, unknown)


def embed_evaluation_sets(
    network: DualViewNet, initial: InitialState, device: torch.device, worker_count: int
) -> list[EvaluationSet]:
    """Embed the validation, new training and negative images. Leaves `network` on the CPU."""
    model = TrainingForward(network.to(device), device, Augmentation.create_identity())

    def embed_samples(name: str, samples: Sequence[Sample]) -> EvaluationSet:
        # The loader needs labels that `network` has, and the embeddings do not depend on them.
        relabeled = [replace(sample, label=network.spec.labels[0]) for sample in samples]
        embeddings = predict_samples(model, relabeled, worker_count).embeddings
        return EvaluationSet(name, [sample.label for sample in samples], embeddings)

    stride = 1 + len(initial.history.additions) // (MAX_NEW_IMAGES + 1)
    samples_by_name = {
        "validation images": initial.splits.val,
        "new training images": initial.history.additions[::stride],
    }
    sets = [embed_samples(name, samples) for name, samples in samples_by_name.items() if samples]
    negatives = embed_negatives(model)
    network.cpu()
    return [*sets, EvaluationSet("blank and noise images", [None] * len(negatives[0]), negatives)]


def compute_rates(network: DualViewNet, data: EvaluationSet) -> tuple[float, float]:
    """Return top-1 accuracy and the unknown rate."""
    predicted_labels, decisions = decide_labels(network, data.embeddings)
    pairs = zip(predicted_labels, data.expected_labels, strict=True)
    correct_count = sum(predicted == expected for predicted, expected in pairs)
    return correct_count / len(predicted_labels), float((~decisions.accepted).mean())
