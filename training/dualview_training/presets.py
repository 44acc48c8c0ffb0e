"""The named networks of `dv-train --preset`."""

from collections.abc import Mapping
from typing import Any

from dualview_training.config import TrainingConfig

VIT_TINY = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"backbone": VIT_TINY},
    "balanced": {},  # the defaults: ViT-S
}


def build_config(preset: str | None, options: Mapping[str, Any]) -> TrainingConfig:
    """Return the settings of `preset`, overridden by the `options` that the user gave."""
    fields = {**(PRESETS[preset] if preset else {}), **options}
    if fields.get("local_backbone"):
        fields.setdefault("backbone", VIT_TINY)
    return TrainingConfig(**fields)
