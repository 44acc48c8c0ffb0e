"""Fits the OOD detectors and the escalation threshold of an imported classifier."""

import logging
from pathlib import Path

from dualview.errors import DataError
from dualview.models.devices import select_device
from dualview.models.network import DualViewNet
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.calibration.calibration_data import CalibrationData
from dualview_training.calibration.escalation_threshold import fit_agreement_threshold
from dualview_training.calibration.negatives import embed_negatives
from dualview_training.calibration.ood import LimitData, fit_ood_detector
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.data.splits import prepare_splits
from dualview_training.engine.forward import TrainingForward

log = logging.getLogger(__name__)
# Lower than after `dv-train`: an imported model separates foreign objects less well. An image is
# unknown only if both views reject it, so far fewer than 3% are.
ACCEPTED_QUANTILE = 0.97


def calibrate_imported_model(network: DualViewNet, data: Path, device_name: str | None) -> None:
    """Calibrate `network` in place on the data set `data`, without changing a weight or a label.

    The detectors model the classes of `data`, so its labels need not match the network's, which
    are often only numbers. The threshold needs no labels.

    Raises:
        BackendError: `device_name` cannot be used.
        DataError: `data` cannot be read, or is too small to hold out validation images.
    """
    splits = prepare_splits(data, seed=0)
    if not splits.val:
        raise DataError(f"{data} has one image per class; --fit-unknown needs more")
    log.info(
        "fitting the OOD detector and the threshold to %d classes: %d training and %d validation "
        "images",
        *(len(splits.labels), len(splits.train), len(splits.val)),
    )
    model_labels = network.spec.labels
    network.spec = network.spec.copy_with(labels=tuple(splits.labels))
    device = select_device(device_name)
    model = TrainingForward(network.to(device), device, Augmentation())
    outputs = CalibrationData(model, splits, worker_count=0)
    validation = outputs.validation
    limit_data = LimitData(
        None, validation, embed_negatives(model), CalibrationRecord(), ACCEPTED_QUANTILE
    )
    fit_ood_detector(network, outputs.training, limit_data)
    global_probabilities = validation.logits[0].softmax(1)
    threshold = fit_agreement_threshold(global_probabilities, validation.fuse_probabilities())
    network.spec = network.spec.copy_with(labels=model_labels, threshold=threshold)
    network.cpu()
    log.info("threshold %.2f", threshold)
