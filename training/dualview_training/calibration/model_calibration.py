"""Runs the calibration steps after training: OOD detector, biases, temperatures and threshold."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from dualview.models.network import DualViewNet
from dualview_training.calibration.bias_correction import correct_class_bias
from dualview_training.calibration.calibration_data import (
    CalibrationData,
    predict_training_set,
    select_training_subset,
)
from dualview_training.calibration.escalation_threshold import (
    fit_agreement_threshold,
    fit_budget_threshold,
    fit_expected_drop_threshold,
)
from dualview_training.calibration.head_fitting import fit_heads_and_detectors
from dualview_training.calibration.negatives import embed_negatives
from dualview_training.calibration.ood import LimitData, fit_ood_detector
from dualview_training.calibration.temperature_scaling import apply_temperature_scaling
from dualview_training.data.calibration_record import CalibrationRecord, encode_class_counts
from dualview_training.data.incremental import History
from dualview_training.data.splits import Splits
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.metrics import compute_validation_metrics
from dualview_training.engine.trainer import compute_log_priors
from dualview_training.engine.validation import ViewOutputs, recompute_logits

log = logging.getLogger(__name__)


def calibrate_model(
    data: CalibrationData,
    history: History,
    *,
    is_encoder_frozen: bool,
    max_escalation: float | None,
) -> tuple[dict[str, float], dict[str, Any] | None]:
    """Calibrate `data.model.network` in place, and move it to the CPU.

    Args:
        data: The trained network with the run's augmentation, and its outputs for the splits.
        history: The splits' relation to the parent checkpoint, and its calibration.
        is_encoder_frozen: If true, the heads are fitted here, and the parent's temperatures stay.
        max_escalation: The maximum fraction of validation images to escalate, or None.

    Returns:
        The values to store in `training.figures`, and the validation metrics. The metrics are None
        if more of the parent's validation images are missing than this run has.
    """
    model = data.model
    splits = data.splits
    network = model.network
    record = history.calibration
    log.info("fitting the temperatures, the escalation threshold and the OOD detector")
    validation = recompute_logits(network, data.validation) if splits.val else None
    is_representative = len(splits.val) >= record.missing_count
    if max_escalation not in (None, 0, 1) and not is_representative:
        log.warning(
            "--max-escalation is not applied: the threshold was fitted on %d validation images, "
            "and this run has %d; dv-run --max-escalation limits the rate at run time",
            *(record.validation_count, len(splits.val)),
        )
        max_escalation = None
    limit_data = collect_limit_data(model, splits, history, validation)
    if validation is None or is_encoder_frozen:
        values = update_heads(model, splits, history, limit_data, data.worker_count)
        if max_escalation is not None and network.spec.dual_view:
            threshold = (
                fit_budget_threshold(network, validation, max_escalation)
                if validation
                else max_escalation
            )
            network.spec = network.spec.copy_with(threshold=threshold)
    else:
        training = data.training
        network.cpu()
        counts = Counter(sample.label for sample in splits.train)
        values = encode_class_counts(counts[label] for label in network.spec.labels)
        values |= fit_ood_detector(network, training, limit_data)
        if is_representative:
            values["balance"] = correct_class_bias(network, validation, compute_log_priors(splits))
        corrected = recompute_logits(network, validation)
        values |= calibrate_confidence(network, corrected, max_escalation, record)
    metrics = None
    if validation and is_representative:
        metrics = compute_validation_metrics(network, validation)
        values |= {name: value for name, value in metrics.items() if isinstance(value, float)}
    parent_values = {name: value for name, value in record.values.items() if name != "threshold"}
    return parent_values | values, metrics


def calibrate_confidence(
    network: DualViewNet,
    validation: ViewOutputs,
    max_escalation: float | None,
    record: CalibrationRecord,
) -> dict[str, float]:
    """Apply temperature scaling, set the escalation threshold, and return the temperatures.

    The fitted values are combined with those in `record`, except a threshold for `max_escalation`.
    """
    temperatures = apply_temperature_scaling(network, validation, record)
    if not network.spec.dual_view:
        threshold = 0.0
    elif max_escalation is None:
        scaled = [x / t for x, t in zip(validation.logits, temperatures.values(), strict=True)]
        fused = replace(validation, logits=scaled).fuse_probabilities()
        fit = fit_expected_drop_threshold if network.local_encoder else fit_agreement_threshold
        fitted = fit(scaled[0].softmax(1), fused)
        threshold = record.combine_estimates("threshold", [(fitted, validation.image_count)])
    else:
        threshold = fit_budget_threshold(network, validation, max_escalation)
    network.spec = network.spec.copy_with(threshold=threshold)
    return temperatures


def collect_limit_data(
    model: TrainingForward, splits: Splits, history: History, validation: ViewOutputs | None
) -> LimitData:
    limit_data = LimitData(None, None, embed_negatives(model), history.calibration)
    if validation is None:
        return limit_data
    is_recovered = torch.tensor([sample in history.validated_on for sample in splits.val])
    recovered, new = (
        validation.select_images(mask) if mask.any() else None
        for mask in (is_recovered, ~is_recovered)
    )
    return replace(limit_data, recovered_validation=recovered, new_validation=new)


def update_heads(
    model: TrainingForward,
    splits: Splits,
    history: History,
    limit_data: LimitData,
    worker_count: int,
) -> dict[str, float]:
    """Fit the heads and OOD detectors of a frozen encoder, and return the values to record."""
    samples = list(dict.fromkeys([*history.additions, *select_training_subset(splits.train)]))
    training = predict_training_set(model, samples, worker_count)
    model.network.cpu()
    is_new = torch.tensor([sample not in history.trained_on for sample in samples])
    # The encoder is unchanged, so the recorded limit still represents all its validation images.
    record = replace(limit_data.record, recovered_count=0)
    limit_data = replace(limit_data, recovered_validation=None, record=record)
    return fit_heads_and_detectors(model.network, training, is_new, limit_data)
