"""Trains a network that has an encoder for each view: first the global view, then the local view.

The global view is fine-tuned alone. The local encoder stays frozen under a linear probe, unless
validation shows that it is then less accurate than the global view.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from dualview_training.augmentation.transforms import Augmentation
from dualview_training.calibration.calibration_data import CalibrationData
from dualview_training.calibration.linear_probe import fit_linear_probe
from dualview_training.data.loader import SampleKey
from dualview_training.engine.distributed import DistributedContext, broadcast_from_rank_zero
from dualview_training.engine.trainer import LOCAL_PREFIXES, Trainer, compute_log_priors
from dualview_training.engine.validation import predict_keys, recompute_logits

log = logging.getLogger(__name__)
GRAYSCALE_STRIDE = 4  # the probe also gets a grayscale copy of one image in this many


def train_separate_views(
    create_trainer: Callable[..., Trainer],
    data: CalibrationData,
    context: DistributedContext,
    run_directory: Path,
    resume: bool,
) -> CalibrationData:
    """Train `data.model.network` in place, and return the calibration data of its final weights.

    Args:
        create_trainer: Returns a trainer for its `view` argument.
        data: The run's model and splits, with no outputs computed yet.
        context: This process's device and rank. Rank 0 alone fits the probe and validates.
        run_directory: The directory for the resume states and the TensorBoard logs.
        resume: Whether to continue from the states in `run_directory`.
    """
    network = data.model.network
    log.info("training the global view")
    create_trainer(view="global").fit(run_directory, resume)
    global_recall, frozen_recall = broadcast_from_rank_zero(context, lambda: fit_local_head(data))
    log.info(
        "validation mean recall: global view %.1f%%, frozen local view %.1f%%",
        *(100 * global_recall, 100 * frozen_recall),
    )
    if frozen_recall >= global_recall:
        return data
    log.info("fine-tuning the local view")
    frozen_weights = {
        name: tensor.to("cpu", copy=True)
        for name, tensor in network.state_dict().items()
        if name.startswith(LOCAL_PREFIXES)
    }
    create_trainer(view="local").fit(run_directory, resume)
    if not context.is_rank_zero:
        return data
    tuned_data = CalibrationData(data.model, data.splits, data.worker_count)
    tuned_recall = measure_recalls(tuned_data)[1]
    log.info("validation mean recall: fine-tuned local view %.1f%%", 100 * tuned_recall)
    if tuned_recall > frozen_recall:
        return tuned_data
    log.info("keeping the frozen local view")
    network.load_state_dict(network.state_dict() | frozen_weights)
    return data


def fit_local_head(data: CalibrationData) -> list[float]:
    """Fit the local head to the frozen encoder, and return each view's validation mean recall."""
    log.info("fitting the local view's head to the crops of the global view")
    device = data.model.device
    rows = [(data.training.embeddings[1], data.training.labels)]
    if data.model.augmentation.grayscale:
        rows.append(embed_grayscale_copies(data))
    embeddings, labels = (torch.cat(column).to(device) for column in zip(*rows, strict=True))
    head = fit_linear_probe(embeddings, labels, compute_log_priors(data.splits).to(device))
    data.model.network.local_head.load_state_dict(head.state_dict())
    return measure_recalls(data)


def embed_grayscale_copies(data: CalibrationData) -> tuple[Tensor, Tensor]:
    """Return the local embeddings and the class ids of a subset of the training images, in grey."""
    augmentation = replace(
        Augmentation.create_identity(),
        grayscale=1,
        excluded_labels=data.model.augmentation.excluded_labels,
    )
    samples = data.splits.train[::GRAYSCALE_STRIDE]
    keys: list[SampleKey] = [(0, index) for index in range(len(samples))]
    outputs = predict_keys(data.model, samples, keys, augmentation, data.worker_count)
    return outputs.embeddings[1], outputs.labels


def measure_recalls(data: CalibrationData) -> list[float]:
    outputs = recompute_logits(data.model.network, data.validation)
    return [outputs.select_view(index).compute_mean_recall() for index in (0, 1)]
