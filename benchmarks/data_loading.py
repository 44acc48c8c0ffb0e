"""Measure training throughput from files, relative to batches that are already in memory."""

import time
from collections.abc import Iterable
from itertools import islice

import torch

from benchmarks.tables import format_status, publish_table
from benchmarks.workspace import BACKBONES, Workspace
from dualview.models.devices import select_device
from dualview_training.config import TrainingConfig
from dualview_training.data.loader import Batch
from dualview_training.data.splits import prepare_splits
from dualview_training.engine.distributed import DistributedContext
from dualview_training.engine.trainer import Trainer
from dualview_training.network_factory import create_classifier
from dualview_training.pipeline import get_default_worker_count


def measure_data_loading(workspace: Workspace, backbone: str) -> None:
    config = TrainingConfig(BACKBONES[backbone])
    device = select_device(None)
    splits = prepare_splits(workspace.data, 0)
    network = create_classifier(config, splits.labels)
    trainer = Trainer(
        network, splits, config, DistributedContext(device), get_default_worker_count(device)
    )
    step_count = 100 if device.type == "cuda" else 8
    batches = trainer.iterate_batches(0)

    def measure_rate(source: Iterable[Batch]) -> float:
        """Return the training throughput in images per second."""
        started_at = time.perf_counter()
        losses = [trainer.train_step(batch, 0)["global"] for batch in source]
        torch.stack(losses).cpu()  # synchronises with the GPU
        return len(losses) * trainer.batch_size / (time.perf_counter() - started_at)

    cached_batches = list(islice(batches, 4))
    measure_rate(cached_batches)  # warm-up
    file_rate = measure_rate(islice(batches, step_count))
    memory_rate = measure_rate(cached_batches * (step_count // 4))
    row = [
        f"{file_rate:.1f}",
        f"{memory_rate:.1f}",
        f"{file_rate / memory_rate:.0%}",
        f"80% {format_status(file_rate >= 0.8 * memory_rate)}",
    ]
    header = ["From files, images/s", "From memory, images/s", "Ratio", "Target"]
    publish_table("loading", header, [row], f"ViT-{backbone.title()} on {device}.")
