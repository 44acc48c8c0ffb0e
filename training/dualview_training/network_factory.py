"""Creates the untrained network that a `TrainingConfig` describes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dualview.errors import ModelError
from dualview.formats.checkpoint import EncoderArchitecture, PruningStages
from dualview.formats.spec import View
from dualview.imaging.region import RegionRule
from dualview.models.backbones import (
    BICUBIC_SHARPNESS,
    build_model_spec,
    get_patch_size,
    load_pretrained_encoder,
)
from dualview.models.network import DualViewNet
from dualview_training.config import (
    GLOBAL_SIZE_FRACTION,
    LOCAL_WEIGHT,
    SEPARATE_GLOBAL_SIZE,
    TrainingConfig,
)

TRAINED_REGION_RULE = RegionRule(threshold=1400)  # crops more tightly than the object's best box


def create_classifier(config: TrainingConfig, labels: Sequence[str]) -> DualViewNet:
    """Return a network with pretrained encoders and zero-initialised heads for `labels`.

    Raises:
        ModelError: A backbone cannot be loaded, or `config.size` or `config.global_size` is
            invalid for it.
    """
    if config.local_backbone:
        return create_separate_classifier(config, config.local_backbone, labels)
    encoder, architecture = load_pretrained_encoder(config.backbone, config.size)
    encoder.reset_classifier(0)
    spec = build_model_spec(encoder, config.backbone, labels)
    if config.single_view:
        return DualViewNet(encoder, architecture, spec.copy_with(dual_view=False))
    overrides = {
        "enhancement": config.enhancement,
        "filtering": select_pruning_stages(config, encoder, "global"),
        "local_filtering": select_pruning_stages(config, encoder, "local"),
    }
    patch_size = config.size // spec.grid
    global_size = config.global_size or patch_size * round(GLOBAL_SIZE_FRACTION * spec.grid)
    if global_size % patch_size or global_size > config.size:
        raise ModelError(
            f"--global-size {global_size} must be a multiple of {config.backbone}'s patch size, "
            f"{patch_size}, and at most --size, {config.size}"
        )
    spec = spec.copy_with(
        region=TRAINED_REGION_RULE, local_weight=LOCAL_WEIGHT, grid=global_size // patch_size
    )
    spec = spec.copy_with(global_size=global_size if global_size < config.size else None)
    network = DualViewNet(encoder, architecture.model_copy(update=overrides), spec)
    if network.global_tokens:
        network.global_tokens.initialize_from_encoder(encoder)
    return network


def create_separate_classifier(
    config: TrainingConfig, local_backbone: str, labels: Sequence[str]
) -> DualViewNet:
    """Return a network with an encoder for each view.

    The local view is not pruned: a frozen encoder loses more accuracy by it than by a smaller size.
    """
    patch_size = get_patch_size(config.backbone)
    global_size = config.global_size or patch_size * round(SEPARATE_GLOBAL_SIZE / patch_size)
    encoder, architecture = load_pretrained_encoder(config.backbone, global_size, "--global-size")
    local_encoder, local_architecture = load_pretrained_encoder(local_backbone, config.size)
    encoder.reset_classifier(0)
    local_encoder.reset_classifier(0)
    global_spec = build_model_spec(encoder, config.backbone, labels)
    local_input = build_model_spec(local_encoder, local_backbone, labels).input
    spec = global_spec.copy_with(
        name=f"{global_spec.name} + {Path(local_backbone).name}",
        input=replace(local_input, sharpness=BICUBIC_SHARPNESS),  # a frozen encoder cannot adapt
        global_input=global_spec.input,
        region=TRAINED_REGION_RULE,
        local_weight=LOCAL_WEIGHT,
    )
    overrides = {
        "enhancement": False,
        "filtering": select_pruning_stages(config, encoder, "global"),
        "local_encoder": EncoderArchitecture(
            timm_name=local_architecture.timm_name, timm_args=local_architecture.timm_args
        ),
    }
    return DualViewNet(encoder, architecture.model_copy(update=overrides), spec, local_encoder)


def select_pruning_stages(config: TrainingConfig, encoder: Any, view: View) -> PruningStages:
    """The local view is pruned later and less, because most of a crop is the object."""
    depth = len(encoder.blocks)
    if not config.filtering or depth < 3:
        return ()
    if view == "global":
        return (depth // 3, 0.6), (2 * depth // 3, 0.3)
    return (depth // 2, 0.7), (3 * depth // 4, 0.4)
