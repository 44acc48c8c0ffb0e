"""The data set, and the cached checkpoints, bundles and predictions that the benchmarks share."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import dualview
from benchmarks.commands import run_dv_command
from dualview.arrays import Pixels
from dualview.datasets import Sample
from dualview.evaluation.sample_results import evaluate_samples, select_samples
from dualview.formats.artifact import read_index
from dualview.formats.checkpoint import CheckpointConfig
from dualview.formats.spec import Framing
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview.streaming.sources.source_frame import SourceFrame
from dualview.streaming.sources.stills import read_stills
from dualview_training.presets import VIT_TINY

BACKBONES = {
    "ti": VIT_TINY,
    "s": "vit_small_patch16_224.augreg_in21k_ft_in1k",
    "b": "vit_base_patch16_224.augreg_in21k",
    "dino-b": "vit_base_patch14_reg4_dinov2.lvd142m",
}
# The `dv-train` options of each model variant.
VARIANTS = {
    "dual": [],
    **{f"plain-{size}": ["--single-view", "--size", str(size)] for size in range(160, 449, 32)},
    "no-filtering": ["--no-filtering"],
    "no-enhancement": ["--no-enhancement"],
    "no-contrastive": ["--no-contrastive"],
    "no-distillation": ["--no-distillation"],
    "global-224": ["--global-size", "224"],
}
FRAMINGS: tuple[Framing, ...] = "whole", "center"


@dataclass(frozen=True)
class Workspace:
    """A data set, and the directory that caches everything derived from it.

    Each `ensure_*` method creates its artifact unless the path exists, and returns the path. The
    cache is never invalidated.
    """

    data: Path
    cache_directory: Path

    def ensure_checkpoint(self, backbone: str, variant: str, seed: int = 0) -> Path:
        """Train a model. `backbone` is a key of `BACKBONES`, and `variant` of `VARIANTS`."""
        options = "--backbone", BACKBONES[backbone], "--seed", seed, *VARIANTS[variant]
        return self.ensure_trained(f"{backbone}-{variant}-{seed}", *options)

    def ensure_trained(self, name: str, *options: object) -> Path:
        path = self.cache_directory / name
        if not path.exists():
            run_dv_command("train", self.data, "--out", path, "--resume", *options)
        return path

    def ensure_bundle(self, checkpoint: Path, precision: str) -> Path:
        """Export `checkpoint`, without building engines."""
        path = Path(f"{checkpoint}-{precision}")
        if not path.exists():
            options = "--model", checkpoint, f"--{precision}", "--out", path, "--no-engines"
            run_dv_command("export", *options)
        return path

    def ensure_dual_bundle(self, backbone: str, precision: str = "fp16") -> Path:
        """Train and export the default dual-view model."""
        return self.ensure_bundle(self.ensure_checkpoint(backbone, "dual"), precision)

    def ensure_padded_checkpoint(self, checkpoint: Path, class_count: int) -> Path:
        """Copy `checkpoint`, with dummy classes added up to `class_count`.

        The dummy classes are never predicted, so the escalation rate is unchanged.
        """
        path = Path(f"{checkpoint}-{class_count}-classes")
        if not path.exists():
            network = load_checkpoint(checkpoint)
            dummy_count = class_count - len(network.spec.labels)
            labels = (*network.spec.labels, *map(str, range(dummy_count)))
            network.spec = network.spec.copy_with(labels=labels)
            generator = torch.Generator().manual_seed(0)
            for head in (network.global_head, network.local_head):
                weights = 0.01 * torch.randn(dummy_count, head.weight.shape[1], generator=generator)
                head.weight.data = torch.cat([head.weight, weights])
                head.bias.data = torch.cat([head.bias, torch.full((dummy_count,), -20.0)])
            for name, parameter in network.distances.named_parameters():
                if name.endswith("centres"):
                    parameter.data = torch.cat([parameter, parameter[[0] * dummy_count]])
            save_checkpoint(network, path, read_index(CheckpointConfig, checkpoint).training)
        return path

    def list_test_samples(self) -> list[Sample]:
        return select_samples(self.data, "test")

    def read_images(self, count: int, split: str = "test") -> list[Pixels]:
        """Return up to `count` BGR images, evenly spaced over `split`."""
        samples = select_samples(self.data, split)
        indices = np.linspace(0, len(samples) - 1, min(count, len(samples))).astype(int)
        frames = read_stills(samples[index].path for index in indices)
        return [frame.image for frame in frames if isinstance(frame, SourceFrame)]

    def evaluate_model(self, model: Path, framing: Framing = "whole") -> dict[str, np.ndarray]:
        """Evaluate `model` closed-set on the test split, and cache the result.

        Returns:
            Arrays with one element per image. "gated" (the deployed cascade), "global", "local"
            and "fused" are True where that prediction is correct. "label" is the cascade's
            label, and "escalated" is True where it used the local view.
        """
        path = self.cache_directory / f"{model.name}.{framing}.json"
        if not path.exists():
            with dualview.load(model, framing=framing, closed_set=True) as classifier:
                results = evaluate_samples(classifier, self.list_test_samples())
            columns: dict[str, object] = {
                mode: [result.is_correct(mode) for result in results]
                for mode in results[0].predictions
            }
            columns["label"] = [result.predictions["gated"] for result in results]
            columns["escalated"] = [result.escalated for result in results]
            path.write_text(json.dumps(columns))
        return {name: np.array(column) for name, column in json.loads(path.read_text()).items()}
