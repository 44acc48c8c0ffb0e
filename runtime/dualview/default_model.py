"""Selection of the model to use when none is specified."""

import logging
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from dualview.errors import MissingExtraError, ModelError
from dualview.formats.bundle import Manifest
from dualview.formats.lookup import (
    DEFAULT_MODEL,
    LOCAL_BUNDLE,
    LOCAL_CHECKPOINT,
    find_source_checkpoint,
)
from dualview.system.cache import get_cache_directory

log = logging.getLogger(__name__)
EXPORT_COMMAND = "dv-export"
EXPORT_EXTRA_MODULES = ("torch", "timm", "onnx", "onnxscript", "safetensors", "huggingface_hub")
STDERR_DESCRIPTOR = 2  # `sys.stderr` may have been replaced by an object without a descriptor
NO_MODEL_MESSAGE = (
    f"no model was found. Copy a bundle from a workstation to ./{LOCAL_BUNDLE}, "
    "or export the default one"
)


def resolve_default_model(backend: str) -> str:
    """Return `./dv-bundle`, else `./dv-checkpoint`, else the default pretrained model.

    A PyTorch `backend` prefers the checkpoint, and loads the pretrained model without an export.

    Raises:
        ModelError: The pretrained model must be exported, and cannot be.
    """
    has_checkpoint = Path(LOCAL_CHECKPOINT).exists()
    uses_torch = backend.startswith("torch")
    if not uses_torch and Path(LOCAL_BUNDLE).exists():
        if has_checkpoint and not find_source_checkpoint(LOCAL_BUNDLE):
            log.warning("%s was not made from %s; run dv-export", LOCAL_BUNDLE, LOCAL_CHECKPOINT)
        return LOCAL_BUNDLE
    if has_checkpoint:
        return LOCAL_CHECKPOINT
    if uses_torch:
        return LOCAL_BUNDLE if Path(LOCAL_BUNDLE).exists() else DEFAULT_MODEL
    return str(ensure_default_bundle())


def ensure_default_bundle() -> Path:
    """Return the cached bundle of `DEFAULT_MODEL`, exporting it first if it is absent.

    A file lock makes concurrent callers wait for a single export.

    Raises:
        ModelError: The `export` extra is not installed, or the export failed.
    """
    bundle_directory = get_cache_directory("bundles") / DEFAULT_MODEL
    with FileLock(f"{bundle_directory}.lock"):
        if not Manifest.exists_in(bundle_directory):
            export_default_model(bundle_directory)
    return bundle_directory


def export_default_model(output_directory: Path) -> None:
    """Run `dv-export` as a subprocess, so that this process does not import torch."""
    try:
        executable = find_export_executable()
    except MissingExtraError as error:
        raise ModelError(f"{NO_MODEL_MESSAGE}: {error}") from error
    log.info("exporting %s to %s; this is done once", DEFAULT_MODEL, output_directory)
    # The caller's stdin and stdout may carry frames and results.
    exit_status = subprocess.call(
        [executable, "--model", DEFAULT_MODEL, "--out", str(output_directory), "--no-engines"],
        stdin=subprocess.DEVNULL,
        stdout=STDERR_DESCRIPTOR,
    )
    if exit_status:
        raise ModelError(
            f"{NO_MODEL_MESSAGE}: {EXPORT_COMMAND} --model {DEFAULT_MODEL} exited with status "
            f"{exit_status}; its error is on stderr"
        )


def find_export_executable() -> str:
    """Return this Python environment's `dv-export`. The one on `PATH` may belong to another.

    Raises:
        MissingExtraError: The command or a module of the `export` extra is not installed.
    """
    for module in EXPORT_EXTRA_MODULES:
        if find_spec(module) is None:
            raise MissingExtraError("exporting", module, "export")
    script_directories = (
        sysconfig.get_path("scripts"),
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),  # pip --user
    )
    executable = shutil.which(EXPORT_COMMAND, path=os.pathsep.join(script_directories))
    if executable is None:
        raise MissingExtraError("exporting", f"the {EXPORT_COMMAND} command", "export")
    return executable
