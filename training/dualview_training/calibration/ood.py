"""Fits the out-of-distribution (OOD) detector of each view.

Its score is the Mahalanobis distance from the L2-normalised embedding to the nearest class mean,
with one covariance for all classes (Mahalanobis++; Müller and Hein, ICML 2025). The limit is the
distance above which an input is OOD. It is folded into the detector, whose threshold is then 1.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dualview.formats.spec import View
from dualview.models.layers import MahalanobisDistance
from dualview.models.network import DualViewNet
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.engine.validation import ViewOutputs

SHRINKAGE = 0.1  # of the covariance towards a multiple of the identity
# Near-identical training images underestimate the variance in deployment, so the total
# within-class variance and the limit have lower bounds.
MIN_VARIANCE = 0.2
MIN_LIMIT_RATIO = 1.5  # relative to the typical distance within a Gaussian class
ACCEPTED_QUANTILE = 0.99  # of the validation distances
SMALL_SET_MARGIN = 3  # the limit is multiplied by 1 + SMALL_SET_MARGIN / validation image count
NEGATIVE_QUANTILE = 0.1
MAX_NEGATIVE_RATIO = 0.75  # caps the enlarged limit, relative to that quantile of the negatives
MAX_LIMIT_GROWTH = 1.5  # the maximum limit for new validation images, relative to the recorded one


class ClassStatistics(NamedTuple):
    """The class means and the shared covariance of L2-normalised embeddings."""

    means: Tensor  # classes, embedding dimension
    covariance: Tensor  # embedding dimension, embedding dimension


@dataclass(frozen=True)
class LimitData:
    """The data that an OOD limit is fitted to."""

    recovered_validation: ViewOutputs | None  # images that the parent checkpoint was calibrated on
    new_validation: ViewOutputs | None  # the other validation images
    negatives: list[Tensor]  # each view's embeddings of synthetic blank and noise images
    record: CalibrationRecord  # the parent checkpoint's limits and image counts, if there is one
    quantile: float = ACCEPTED_QUANTILE

    def fit_limit(self, statistics: ClassStatistics, view: View) -> float:
        """Return the geometric mean of the recorded limit and each validation set's limit.

        The weights are image counts. The recorded limit has the weight of the parent checkpoint's
        validation images that are no longer available.

        One quantile over all images would let a few outliers among the new ones set the limit.
        """
        key = f"distance_limit_{view}"
        view_index = 0 if view == "global" else 1
        distance = build_distance(statistics)
        negative_distances = distance(self.negatives[view_index])
        max_new_limit = MAX_LIMIT_GROWTH * self.record.values.get(key, math.inf)
        candidates = (self.recovered_validation, math.inf), (self.new_validation, max_new_limit)
        sets = [(outputs, max_limit) for outputs, max_limit in candidates if outputs]
        image_count = self.record.missing_count + sum(outputs.image_count for outputs, _ in sets)
        width = len(statistics.covariance)
        estimates = []
        for outputs, max_limit in sets:
            distances = distance(outputs.embeddings[view_index])
            limit = select_limit(distances, image_count, width, negative_distances, self.quantile)
            estimates.append((min(limit, max_limit), outputs.image_count))
        return self.record.combine_estimates(key, estimates)


def fit_ood_detector(
    network: DualViewNet, training: ViewOutputs, limit_data: LimitData
) -> dict[str, float]:
    """Give each view of `network` a detector that is fitted to the `training` embeddings.

    Returns:
        The limits, keyed by `distance_limit_<view>`.
    """
    limits = {}
    class_count = len(network.spec.labels)
    network.distances = nn.ModuleDict()
    for view, embeddings in zip(network.spec.views, training.embeddings, strict=True):
        statistics = compute_class_statistics(embeddings, training.labels, class_count)
        limit = limit_data.fit_limit(statistics, view)
        network.distances[f"{view}_view"] = build_distance(statistics, limit)
        limits[f"distance_limit_{view}"] = limit
    network.spec = network.spec.copy_with(open_set=True)
    return limits


def compute_class_statistics(
    embeddings: Tensor, labels: Tensor, class_count: int
) -> ClassStatistics:
    """Return the class means and the regularised covariance. An empty class has a zero mean."""
    normalized = functional.normalize(embeddings.double(), dim=1)
    width = normalized.shape[1]
    sums = torch.zeros(class_count, width, dtype=normalized.dtype).index_add(0, labels, normalized)
    means = sums / torch.bincount(labels, minlength=class_count).clamp_min(1)[:, None]
    residuals = normalized - means[labels]
    covariance = residuals.T @ residuals / len(normalized)
    variance = float(covariance.trace())
    isotropic_variance = SHRINKAGE * variance + max(0, MIN_VARIANCE - variance)
    return ClassStatistics(
        means, (1 - SHRINKAGE) * covariance + isotropic_variance / width * torch.eye(width)
    )


def build_distance(statistics: ClassStatistics, limit: float = 1) -> MahalanobisDistance:
    """Return a module that computes the distance to the nearest class mean, divided by `limit`."""
    class_count, width = statistics.means.shape
    whitening = torch.linalg.inv(torch.linalg.cholesky(statistics.covariance)).T / limit
    distance = MahalanobisDistance(width, class_count)
    origin = statistics.means.mean(0)
    distance.origin.data.copy_(origin)
    distance.whitening.data.copy_(whitening)
    distance.centres.data.copy_((statistics.means - origin) @ whitening)
    return distance


def recover_class_statistics(distance: nn.Module, limit: float) -> ClassStatistics:
    """Invert `build_distance`."""
    parameters = {name: tensor.double() for name, tensor in distance.state_dict().items()}
    inverse_whitening = torch.linalg.inv(parameters["whitening"])
    means = parameters["centres"] @ inverse_whitening + parameters["origin"]
    return ClassStatistics(means, inverse_whitening.T @ inverse_whitening / limit**2)


def compute_min_limit(width: int) -> float:
    return MIN_LIMIT_RATIO * math.sqrt(width)  # the root is a Gaussian class's typical distance


def select_limit(
    validation_distances: Tensor,
    image_count: float,
    width: int,
    negative_distances: Tensor,
    quantile: float = ACCEPTED_QUANTILE,
) -> float:
    """Return a limit that accepts `validation_distances`, with a margin for a small `image_count`.

    The margin is capped below most `negative_distances`, so that blank frames stay rejected.
    `width` is the embedding dimension.
    """
    limit = max(float(validation_distances.quantile(quantile)), compute_min_limit(width))
    max_limit = MAX_NEGATIVE_RATIO * float(negative_distances.quantile(NEGATIVE_QUANTILE))
    return max(limit, min(limit * (1 + SMALL_SET_MARGIN / image_count), max_limit))
