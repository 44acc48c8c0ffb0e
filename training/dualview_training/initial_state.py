"""The initial state of a run: its splits, and a pretrained backbone or a parent checkpoint."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dualview.datasets import Level
from dualview.errors import ModelError
from dualview.formats.artifact import read_index
from dualview.formats.checkpoint import WEIGHTS, CheckpointConfig
from dualview.formats.lookup import is_bundle
from dualview.models.checkpoints import load_checkpoint
from dualview.models.network import DualViewNet
from dualview_training.calibration.head_initialization import add_classes, reset_calibration
from dualview_training.config import AUGMENTATION_FIELDS, TrainingConfig
from dualview_training.data.incremental import History, prepare_incremental_data
from dualview_training.data.splits import Splits, prepare_splits
from dualview_training.network_factory import create_classifier


@dataclass(frozen=True)
class InitialState:
    """The data and settings of a run. The defaults describe a run without `--from`."""

    splits: Splits
    config: TrainingConfig
    parent_checkpoint: Path | None = None
    parent_config: CheckpointConfig | None = None
    is_encoder_frozen: bool = False
    history: History = field(default_factory=History)

    @property
    def old_class_count(self) -> int:
        return len(self.parent_config.spec.labels) if self.parent_config else 0

    def build_network(self) -> DualViewNet:
        """Return the network to train, with a head output for each label of `splits`."""
        if self.parent_checkpoint is None:
            return create_classifier(self.config, self.splits.labels)
        network = load_checkpoint(self.parent_checkpoint)
        if not self.is_encoder_frozen:
            reset_calibration(network, self.history.calibration.values)
        add_classes(network, self.splits.labels)
        return network


def prepare_initial_state(
    data: Path,
    config: TrainingConfig,
    parent_checkpoint: Path | None,
    level: Level | None,
    group: str | None,
    detections: Path | None = None,
) -> InitialState:
    """Read and split the data set, and merge in the parent checkpoint's data and settings.

    The arguments are those of `pipeline.train`.

    Raises:
        DataError: The data set cannot be read or trained on.
        ModelError: `parent_checkpoint` is not a checkpoint.
    """
    if parent_checkpoint is None:
        return InitialState(prepare_splits(data, config.seed, level, group, detections), config)
    if is_bundle(str(parent_checkpoint)):
        raise ModelError(
            f"{parent_checkpoint} is a bundle; pass --from the checkpoint that it was exported from"
        )
    if not CheckpointConfig.exists_in(parent_checkpoint):
        raise ModelError(
            f"{parent_checkpoint} is not a checkpoint that dv-train saved; "
            "pass a pretrained model with --backbone"
        )
    parent_config = read_index(CheckpointConfig, parent_checkpoint)
    incremental = prepare_incremental_data(
        data, config.seed, level, group, parent_config, detections
    )
    return InitialState(
        incremental.splits,
        inherit_config(config, parent_config),
        parent_checkpoint,
        parent_config,
        incremental.is_encoder_frozen,
        incremental.history,
    )


def inherit_config(config: TrainingConfig, parent: CheckpointConfig) -> TrainingConfig:
    """Return `config` with the parent's architecture, and its augmentation where that is unset."""
    parent_fields = parent.training.recipe if parent.training else {}
    inherited: dict[str, Any] = {
        name: parent_fields[name]
        for name in AUGMENTATION_FIELDS
        if name in parent_fields and getattr(config, name) is None
    }
    global_input = parent.spec.global_input
    local_encoder = parent.architecture.local_encoder
    return replace(
        config,
        backbone=parent.architecture.timm_name if local_encoder else parent.spec.name,
        local_backbone=local_encoder.timm_name if local_encoder else None,
        size=parent.spec.input.size,
        global_size=global_input.size if global_input else parent.spec.global_size,
        single_view=not parent.spec.dual_view,
        filtering=bool(parent.architecture.filtering),
        enhancement=parent.architecture.enhancement,
        parent=parent.files[WEIGHTS].sha256,
        **inherited,
    )
