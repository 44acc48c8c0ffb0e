"""Prevent an export from overwriting the bundle of a different model."""

import hashlib
import os
from pathlib import Path

from dualview.errors import ModelError
from dualview.formats.artifact import read_index
from dualview.formats.bundle import Manifest
from dualview.formats.checkpoint import WEIGHTS, CheckpointConfig
from dualview.formats.lookup import DEFAULT_MODEL, LOCAL_CHECKPOINT


def compute_origin_hash(model: str, output_directory: Path) -> str:
    """Return the SHA-256 of a timm name, or of the model's path relative to `output_directory`.

    The manifest stores a hash so that a shared bundle does not disclose local paths.
    """
    path = Path(model)
    origin = os.path.relpath(path.resolve(), output_directory.resolve()) if path.exists() else model
    return hashlib.sha256(os.fsencode(origin)).hexdigest()


def check_overwrite_allowed(model: str, output_directory: Path) -> None:
    """Check that exporting `model` to `output_directory` does not need `--overwrite`.

    A bundle of the same model, or of the default ImageNet model, may always be replaced.

    Raises:
        ModelError: The directory contains an unreadable bundle, or another model's.
    """
    if not Manifest.exists_in(output_directory):
        return
    try:
        existing = read_index(Manifest, output_directory)
    except ModelError as error:
        raise ModelError(f"{error}; to replace it, pass --overwrite") from error
    is_default_model = existing.checkpoint_sha256 is None and existing.spec.name == DEFAULT_MODEL
    if not (is_default_model or is_same_model(model, output_directory, existing)):
        raise ModelError(
            f"{output_directory} contains the bundle of a model other than {model}; pass a "
            "different --out, or --overwrite. To build that bundle's engines, pass "
            f"--model {output_directory}"
        )


def is_same_model(model: str, output_directory: Path, existing: Manifest) -> bool:
    """Return whether `existing` was exported from `model`.

    A checkpoint that was retrained at the same path counts as the same model.
    """
    if existing.origin == compute_origin_hash(model, output_directory):
        return True
    path = Path(model)
    if not CheckpointConfig.exists_in(path):
        return existing.checkpoint_sha256 is None and existing.spec.name == path.name
    if existing.checkpoint_sha256 == read_index(CheckpointConfig, path).files[WEIGHTS].sha256:
        return True
    is_default_checkpoint = path.resolve() == Path(LOCAL_CHECKPOINT).resolve()
    return existing.origin is None and is_default_checkpoint
