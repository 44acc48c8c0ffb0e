"""Identification of a model's format from its name or path, without importing torch."""

import json
import re
from contextlib import suppress
from pathlib import Path

from dualview.errors import ModelError
from dualview.formats.artifact import read_index
from dualview.formats.bundle import Manifest
from dualview.formats.checkpoint import WEIGHTS, CheckpointConfig

DEFAULT_MODEL = "vit_small_patch16_224.augreg_in21k_ft_in1k"
LOCAL_BUNDLE = "dv-bundle"
LOCAL_CHECKPOINT = "dv-checkpoint"
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pth", ".pth.tar")
CHECKPOINT_WEIGHTS_NAME = re.compile(r"model\.[0-9a-f]{12}\.safetensors")
TIMM_NAME = re.compile(r"[a-z0-9]+_[\w.-]+|resnet[\w.]+|(hf[-_]hub|local-dir):.+")


def is_bundle(name: str) -> bool:
    return (Path(name) / Manifest.FILENAME).exists()


def read_model_id(name: str) -> str:
    """Return `name`, with `@` and the start of the checksum if it is a bundle or a checkpoint."""
    for index_type in (Manifest, CheckpointConfig):
        with suppress(OSError, ValueError, LookupError, TypeError):  # `load` reports the cause
            if index_type.exists_in(Path(name)):
                index = json.loads((Path(name) / index_type.FILENAME).read_bytes())
                return f"{name}@{index['checksum'][:12]}"
    return name


def require_torch_model(name: str) -> None:
    """Reject a `name` that cannot be a checkpoint or a timm model, before torch is imported.

    Raises:
        ModelError: `name` is neither a timm name nor a path to weights, or its index is invalid.
    """
    path = Path(name)
    if not path.exists():
        if not TIMM_NAME.fullmatch(name):
            raise ModelError(
                f"{name} does not exist; run dv-export, or copy a bundle from a workstation"
            )
    elif CheckpointConfig.exists_in(path) or not has_foreign_weights(path):
        if not (path / CheckpointConfig.FILENAME).exists():
            raise ModelError(f"{name} is not a model: it has no manifest.json or config.json")
        read_index(CheckpointConfig, path)


def has_foreign_weights(path: Path) -> bool:
    """Return whether `path` has another library's weights. dualview's have a hash in the name."""
    names = [file.name for file in (path.iterdir() if path.is_dir() else [path])]
    return any(
        name.endswith(WEIGHT_SUFFIXES) and not CHECKPOINT_WEIGHTS_NAME.fullmatch(name)
        for name in names
    )


def find_source_checkpoint(model: str) -> CheckpointConfig | None:
    """Return the config of the checkpoint that `model` is or was exported from, or None.

    For a bundle, only `./dv-checkpoint` is considered.
    """
    with suppress(ModelError):
        if not is_bundle(model):
            return read_index(CheckpointConfig, Path(model))
        config = read_index(CheckpointConfig, Path(LOCAL_CHECKPOINT))
        if read_index(Manifest, Path(model)).checkpoint_sha256 == config.files[WEIGHTS].sha256:
            return config
    return None
