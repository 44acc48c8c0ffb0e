"""Post-hoc logit adjustment of the heads' biases, for imbalanced classes."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from dualview.models.network import DualViewNet
from dualview_training.calibration.temperature_scaling import fit_temperature
from dualview_training.engine.validation import ViewOutputs

MIN_IMBALANCE_RATIO = 2  # of the largest class to the smallest
SHIFT_CANDIDATES = [step / 10 for step in range(21)]  # multiples of the log priors


def correct_class_bias(network: DualViewNet, validation: ViewOutputs, log_priors: Tensor) -> float:
    """Subtract a multiple of `log_priors` from the heads' biases, and return that multiple.

    A network overfits the few images of a rare class, and assigns new ones to a common class.
    """
    labels = validation.labels
    temperatures = [fit_temperature(x, labels, validation.image_count) for x in validation.logits]
    row_counts = torch.bincount(labels)
    # Half the weight is per class and half per image, to balance mean recall against top-1.
    weights = 1 / (row_counts.count_nonzero() * row_counts[labels]) + 1 / len(labels)

    def compute_loss(shift: float) -> float:
        shifted = [
            (logits - shift * log_priors) / temperature
            for logits, temperature in zip(validation.logits, temperatures, strict=True)
        ]
        fused = replace(validation, logits=shifted).fuse_probabilities().clamp_min(1e-9)
        return float(functional.nll_loss(fused.log(), labels, reduction="none") @ weights)

    is_balanced = log_priors.max() - log_priors.min() < math.log(MIN_IMBALANCE_RATIO)
    shift = 0.0 if is_balanced else min(SHIFT_CANDIDATES, key=compute_loss)
    for head in network.heads:
        head.bias.data -= shift * log_priors
    return shift
