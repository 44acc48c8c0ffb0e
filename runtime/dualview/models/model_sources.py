"""Resolves a model name or a directory to the source that pretrained weights are loaded from."""

from functools import partial
from pathlib import Path
from typing import Any

import timm
from timm.models import load_model_config_from_hf

from dualview.errors import ModelError
from dualview.formats.checkpoint import CheckpointConfig, Scalar
from dualview.formats.lookup import WEIGHT_SUFFIXES
from dualview.models.hub import load_cached_or_download
from dualview.models.private_api import read_timm_config
from dualview.models.timm_checkpoint import CONVERSION_HINT, read_architecture
from dualview.models.transformers_vit import (
    TIMM_NAME,
    is_transformers_directory,
    read_timm_arguments,
)

IGNORED_ARGUMENTS = ("num_classes", "dynamic_img_size", "strict_img_size")
TRANSFORMERS_PREFIX = "transformers:"
CHECKPOINT_PREFIX = "timm-checkpoint:"


def resolve_source(name: str) -> tuple[str, str, dict[str, Scalar]]:
    """Return the source of the weights, the timm architecture name and its arguments.

    The source is a name for `timm.create_model`, or one of this module's prefixes and a path.

    Args:
        name: A timm model name, `hf-hub:OWNER/NAME`, a timm or `transformers` directory, or a
            checkpoint file of timm's `train.py`.

    Raises:
        ModelError: `name` is none of those.
    """
    path = Path(name.removeprefix("local-dir:"))
    if path.is_file() and path.suffix == ".safetensors":
        raise ModelError(f"{path} is a single file that names no architecture. {CONVERSION_HINT}")
    if is_transformers_directory(path):
        return f"{TRANSFORMERS_PREFIX}{path}", TIMM_NAME, read_timm_arguments(path)
    if path.is_file():
        source = f"{CHECKPOINT_PREFIX}{path}"
        timm_name, arguments = read_architecture(path)
    elif path.is_dir():
        validate_timm_directory(path)
        source = f"local-dir:{path}"
        timm_name, arguments = read_timm_config(path)
    elif name.lower().startswith(("hf-hub:", "hf_hub:")):
        repository = name.partition(":")[2]
        source = f"hf-hub:{repository}"
        timm_name, arguments = read_hub_config(repository)
    elif timm.is_model(name):
        source = name
        timm_name = name.partition(".")[0]
        arguments = {}
    else:
        raise ModelError(f"{name} is neither a directory nor the name of a timm model")
    architecture_arguments = {
        key: value[0] if isinstance(value, list) and len(set(value)) == 1 else value
        for key, value in arguments.items()
        if key not in IGNORED_ARGUMENTS and not key.endswith("_rate")
    }
    return source, timm_name, architecture_arguments


def validate_timm_directory(directory: Path) -> None:
    if CheckpointConfig.exists_in(directory):
        raise ModelError(f"{directory} is a checkpoint; continue training it with --from")
    if not any(path.name.endswith(WEIGHT_SUFFIXES) for path in directory.iterdir()):
        raise ModelError(f"{directory} has no weights: no .safetensors, .bin or .pth file")
    if not (directory / "config.json").is_file():
        raise ModelError(
            f"{directory} has no config.json to name its architecture. {CONVERSION_HINT}"
        )


def read_hub_config(repository: str) -> tuple[str, dict[str, Any]]:
    """Return the timm architecture name and arguments of a Hugging Face Hub repository."""
    read_config = partial(load_model_config_from_hf, repository)
    try:
        _, timm_name, arguments = load_cached_or_download(read_config, repository)
    except KeyError as error:
        raise ModelError(
            f"{repository} is not a timm model. If it is a transformers ViT, download it and pass "
            f"the directory: hf download {repository} --local-dir DIRECTORY"
        ) from error
    return timm_name, arguments


def get_hub_repository(source: str) -> str | None:
    """Return the Hub repository that has the weights of `source`, or None if there is none."""
    scheme, _, location = source.partition(":")
    if location:
        return location if scheme == "hf-hub" else None
    return getattr(timm.get_pretrained_cfg(source), "hf_hub_id", None)
