"""Prepares the heads of a parent checkpoint for incremental training."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dualview.models.network import DualViewNet


def add_classes(network: DualViewNet, labels: Sequence[str]) -> None:
    """Extend each head to `labels`, which must start with the network's own labels.

    A new class starts with the mean weights and bias of the old classes.
    """
    new_count = len(labels) - len(network.spec.labels)
    for head in network.heads:
        new_weights = head.weight.mean(0).repeat(new_count, 1)
        head.weight = nn.Parameter(torch.cat([head.weight, new_weights]))
        head.bias = nn.Parameter(torch.cat([head.bias, head.bias.mean().repeat(new_count)]))
    network.spec = network.spec.copy_with(labels=tuple(labels))


def reset_calibration(network: DualViewNet, recorded_values: Mapping[str, float]) -> None:
    """Undo temperature scaling and remove the OOD detectors, which are refitted after training."""
    for view, head in zip(network.spec.views, network.heads, strict=True):
        for parameter in head.parameters():
            parameter.data *= recorded_values.get(f"temperature_{view}", 1)
    network.distances = nn.ModuleDict()
    network.spec = network.spec.copy_with(open_set=False, framing="whole")


def imprint_weights(
    network: DualViewNet, old_class_count: int, embeddings: Tensor, labels: Tensor
) -> None:
    """Move each new class's weights towards its mean global embedding, to speed up convergence."""
    for head in [network.global_head] if network.local_encoder else network.heads:
        old_weights = head.weight[:old_class_count]
        norm = (old_weights - old_weights.mean(0)).norm(dim=1).mean()
        for class_id in range(old_class_count, len(network.spec.labels)):
            direction = embeddings[labels == class_id].mean(0) - embeddings.mean(0)
            head.weight.data[class_id] += norm * functional.normalize(direction, dim=0).to(norm)
