"""Incremental learning with a frozen encoder: fits only the heads and the OOD detectors.

The checkpoint's OOD detectors store a mean embedding for each old class and a shared covariance,
which remain valid while the encoder is frozen. Embeddings sampled from those Gaussians replace the
old classes' images (feature replay).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from dualview.formats.spec import View
from dualview.models.layers import Head
from dualview.models.network import DualViewNet, get_embedding_width
from dualview_training.calibration.ood import (
    ClassStatistics,
    LimitData,
    build_distance,
    compute_class_statistics,
    compute_min_limit,
    recover_class_statistics,
)
from dualview_training.data.calibration_record import encode_class_counts
from dualview_training.engine.validation import ViewOutputs

REPLAY_SAMPLES_PER_CLASS = 200
MAX_REPLAY_SAMPLES = 40_000
REPLAY_WEIGHT = 20  # an old class's replayed embeddings weigh as much as this many of its images
L2_PENALTY = 0.05  # on the distance from the initial weights
MAX_ITERATIONS = 100


def fit_heads_and_detectors(
    network: DualViewNet, training: ViewOutputs, is_new: Tensor, limit_data: LimitData
) -> dict[str, float]:
    """Fit the heads to `training` and to replayed embeddings, and update the OOD detectors.

    Args:
        network: The parent's network, with heads that are extended to any new classes.
        training: The outputs for the training images.
        is_new: A mask of the images that the parent was not trained on. Only these update the
            class statistics, which already include the others.
        limit_data: The data for the OOD limits.

    Returns:
        The image count of each class and the OOD limit of each view, for `training.figures`.
    """
    record = limit_data.record
    class_count = len(network.spec.labels)
    old_count = len(record.class_image_counts)
    image_counts = training.count_images(class_count)
    is_old_class = torch.arange(class_count) < old_count
    real_fractions = image_counts / (image_counts + REPLAY_WEIGHT * is_old_class)
    added = training.select_images(is_new)
    added_counts = added.count_images(class_count)
    recorded_counts = torch.tensor(record.class_image_counts)
    total_counts = added_counts + functional.pad(recorded_counts, (0, class_count - old_count))
    values = encode_class_counts(total_counts.tolist())
    for index, (view, head) in enumerate(zip(network.spec.views, network.heads, strict=True)):
        embeddings = training.embeddings[index]
        observed = compute_class_statistics(embeddings, training.labels, class_count)
        if not network.spec.open_set:
            statistics = estimate_statistics_from_head(head.weight.data[:old_count], observed)
            fit_head_with_replay(head, statistics, embeddings, training.labels, real_fractions)
            continue
        statistics, limit = read_class_statistics(network, view, record.values)
        is_probe = view == "local" and network.local_encoder is not None
        replayed = remove_isotropic_variance(statistics) if is_probe else statistics
        fit_head_with_replay(head, replayed, embeddings, training.labels, real_fractions)
        # A new class has no recorded mean, and no added image either if all its images were
        # trained on under other labels.
        means = torch.cat([statistics.means, observed.means[old_count:]])
        statistics = statistics._replace(means=means)
        if added.image_count:
            update = compute_class_statistics(added.embeddings[index], added.labels, class_count)
            merged = merge_class_statistics(statistics, update, added_counts, total_counts)
            limit *= measure_contraction(statistics, merged, old_count, limit_data.negatives[index])
            statistics = merged
        key = f"distance_limit_{view}"
        if limit_data.new_validation:
            updated_data = replace(limit_data, record=replace(record, values={key: limit}))
            limit = max(limit, updated_data.fit_limit(statistics, view))
        network.distances[f"{view}_view"] = build_distance(statistics, limit)
        values[key] = limit
    return values


def remove_isotropic_variance(statistics: ClassStatistics) -> ClassStatistics:
    """Undo the regularisation of the covariance, approximately.

    A frozen encoder's classes can be closer than that added variance. Replayed embeddings would
    then miss an old class's own region, and a new class would take it.
    """
    covariance = statistics.covariance
    variance = 0.999 * torch.linalg.eigvalsh(covariance)[0]  # keeps it positive definite
    return statistics._replace(covariance=covariance - variance * torch.eye(len(covariance)))


def merge_class_statistics(
    recorded: ClassStatistics, update: ClassStatistics, added_counts: Tensor, total_counts: Tensor
) -> ClassStatistics:
    """Return the mean of `recorded` and `update`, each weighted by its number of images."""
    means = recorded.means.lerp(update.means, (added_counts / total_counts.clamp_min(1))[:, None])
    weight = added_counts.sum() / total_counts.sum()
    return ClassStatistics(means, recorded.covariance.lerp(update.covariance, weight))


def measure_contraction(
    before: ClassStatistics, after: ClassStatistics, old_count: int, negatives: Tensor
) -> float:
    """Return the factor, at most 1, by which the `negatives`' distances to old classes shrank.

    New images widen the covariance, which shortens every distance. Scaling the limit by this
    factor keeps the rejection rate from falling with each incremental run.
    """
    distances_before, distances_after = (
        build_distance(ClassStatistics(s.means[:old_count], s.covariance))(negatives)
        for s in (before, after)
    )
    return min(float((distances_after / distances_before).median()), 1)


def fit_head_with_replay(
    head: Head,
    recorded: ClassStatistics,
    embeddings: Tensor,
    labels: Tensor,
    real_fractions: Tensor,
) -> None:
    """Fit `head` to `embeddings` and to embeddings sampled from `recorded`.

    `embeddings` get `real_fractions`, (C,), of each class's weight. A replayed embedding's target
    is the head's current output (knowledge distillation), which preserves the temperature, and so
    keeps the escalation threshold valid.
    """
    class_count = len(real_fractions)
    old_count = len(recorded.means)
    mean_norm = float(embeddings.norm(dim=1).mean())
    replayed, replayed_labels = sample_embeddings(recorded, mean_norm, seed=0)
    soft_targets = head(replayed).detach()[:, :old_count].softmax(1)
    hard_targets = functional.one_hot(labels, class_count).float()
    real_weights = compute_row_weights(real_fractions, labels)
    replayed_weights = compute_row_weights(1 - real_fractions, replayed_labels)
    fit_head(
        head,
        torch.cat([embeddings, replayed]),
        torch.cat([hard_targets, functional.pad(soft_targets, (0, class_count - old_count))]),
        torch.cat([real_weights, replayed_weights]),
    )


def sample_recorded_classes(
    network: DualViewNet, recorded_values: Mapping[str, float], real_embeddings: Sequence[Tensor]
) -> tuple[list[str], list[Tensor]]:
    """Return labels and each view's embeddings, sampled from `network`'s class statistics.

    The embeddings have the mean norm of that view's `real_embeddings`.
    """
    embeddings = []
    for view, rows in zip(network.spec.views, real_embeddings, strict=True):
        statistics = read_class_statistics(network, view, recorded_values)[0]
        sampled, class_ids = sample_embeddings(statistics, float(rows.norm(dim=1).mean()), seed=1)
        embeddings.append(sampled)
    return [network.spec.labels[class_id] for class_id in class_ids], embeddings


def read_class_statistics(
    network: DualViewNet, view: View, recorded_values: Mapping[str, float]
) -> tuple[ClassStatistics, float]:
    """Return the class statistics and the limit of a view's OOD detector."""
    width = get_embedding_width(network.get_encoder(view))
    limit = recorded_values.get(f"distance_limit_{view}", compute_min_limit(width))
    return recover_class_statistics(network.distances[f"{view}_view"], limit), limit


def estimate_statistics_from_head(weights: Tensor, observed: ClassStatistics) -> ClassStatistics:
    """Estimate the class statistics of a checkpoint that has no OOD detector.

    A class's `weights` point approximately at its mean embedding. The covariance is `observed`'s.
    """
    directions = functional.normalize((weights - weights.mean(0)).double())
    norm = math.sqrt(max(1 - float(observed.covariance.trace()), 0.25))
    return ClassStatistics(norm * directions, observed.covariance)


def sample_embeddings(statistics: ClassStatistics, norm: float, seed: int) -> tuple[Tensor, Tensor]:
    """Return Gaussian samples of every class, scaled to `norm`, and their class ids."""
    class_count, width = statistics.means.shape
    samples_per_class = max(min(REPLAY_SAMPLES_PER_CLASS, MAX_REPLAY_SAMPLES // class_count), 1)
    labels = torch.arange(class_count).repeat(samples_per_class)
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(len(labels), width, generator=generator, dtype=torch.float64)
    points = statistics.means[labels] + noise @ torch.linalg.cholesky(statistics.covariance).T
    return norm * functional.normalize(points.float()), labels


def compute_row_weights(class_weights: Tensor, labels: Tensor) -> Tensor:
    """Divide each class's weight equally among its rows."""
    return (class_weights[labels] / torch.bincount(labels)[labels]).float()


def fit_head(head: Head, embeddings: Tensor, targets: Tensor, row_weights: Tensor) -> None:
    """Minimise the weighted cross-entropy with L-BFGS, regularised towards the current weights."""
    initial_weights = head.weight.detach().clone()
    # Scaled by the embeddings' mean square, so that it has the same effect for every backbone.
    penalty = L2_PENALTY * embeddings.square().sum(1).mean() / embeddings.shape[1]
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        losses = functional.cross_entropy(head(embeddings), targets, reduction="none")
        loss: Tensor = (
            losses @ row_weights + penalty * (head.weight - initial_weights).square().sum()
        )
        loss.backward()
        return loss

    optimizer.step(compute_loss)
