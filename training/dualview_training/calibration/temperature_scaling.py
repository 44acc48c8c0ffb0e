"""Temperature scaling of the heads, so that their confidence matches their accuracy."""

import torch
from torch import Tensor
from torch.nn import functional

from dualview.models.network import DualViewNet
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.engine.validation import ViewOutputs


def apply_temperature_scaling(
    network: DualViewNet, validation: ViewOutputs, record: CalibrationRecord
) -> dict[str, float]:
    """Fit a temperature for each view, and fold it into that view's head.

    Each fitted value is combined with the one in `record`.

    Returns:
        The temperatures, keyed by `temperature_<view>`, in the order of the views.
    """
    temperatures = {}
    for view, head, logits in zip(
        network.spec.views, network.heads, validation.logits, strict=True
    ):
        key = f"temperature_{view}"
        fitted = fit_temperature(logits, validation.labels, validation.image_count)
        temperatures[key] = record.combine_estimates(key, [(fitted, validation.image_count)])
        for parameter in head.parameters():
            parameter.data /= temperatures[key]
    return temperatures


def fit_temperature(logits: Tensor, labels: Tensor, image_count: int) -> float:
    """Return the temperature that minimises the label-smoothed cross-entropy.

    The smoothing is equivalent to one more misclassified image among `image_count`. Without it, a
    small set with no errors would drive the temperature to zero.
    """
    candidates = torch.logspace(-1.5, 1, 126).tolist()
    smoothing = 1 / (image_count + 2)
    losses = [
        functional.cross_entropy(logits / t, labels, label_smoothing=smoothing) for t in candidates
    ]
    return float(candidates[int(torch.stack(losses).argmin())])
