"""Loads the checkpoint file that timm's `train.py` saves, such as `model_best.pth.tar`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import clean_state_dict

from dualview.errors import ModelError

CONVERSION_HINT = (
    "Convert the weights to a timm directory, in Python: timm.models.save_for_hf(timm.create_model("
    "'ARCHITECTURE', num_classes=N, checkpoint_path='FILE'), 'DIRECTORY', safe_serialization=True)"
)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the file's contents, read by the weights-only loader.

    Raises:
        ModelError: The file does not name a timm architecture in `arch`.
    """
    with torch.serialization.safe_globals([Namespace]):  # the command line, in `args`
        contents = torch.load(path, "cpu", weights_only=True)
    if not isinstance(contents, dict) or not timm.is_model(str(contents.get("arch"))):
        raise ModelError(f"{path} is a single file that names no architecture. {CONVERSION_HINT}")
    return contents


def read_architecture(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the timm architecture name, and the arguments that training created it with."""
    checkpoint = read_checkpoint(path)
    options = vars(checkpoint.get("args", Namespace()))
    arguments = dict(options.get("model_kwargs") or {})
    if options.get("gp"):
        arguments["global_pool"] = options["gp"]
    if size := (options.get("input_size") or [options.get("img_size")])[-1]:
        arguments["img_size"] = size
    return checkpoint["arch"].partition(".")[0], arguments


def load_timm_checkpoint(path: Path, arguments: dict[str, Any]) -> Any:
    """Return the model, built with `arguments`. As in timm, EMA weights are preferred."""
    checkpoint = read_checkpoint(path)
    weights = clean_state_dict(checkpoint.get("state_dict_ema") or checkpoint["state_dict"])
    class_count = len(weights.get("head.weight", ()))
    options = vars(checkpoint.get("args", Namespace()))
    overlay = {"state_dict": weights, "num_classes": class_count, "label_names": None}
    for name in ("mean", "std"):
        if values := options.get(name):
            overlay[name] = tuple(values) * (3 // len(values))  # one value applies to each channel
    if options.get("crop_pct"):
        overlay["crop_pct"] = options["crop_pct"]
    return timm.create_model(
        checkpoint["arch"],
        pretrained=True,
        pretrained_cfg_overlay=overlay,
        num_classes=class_count,
        **arguments,
    )
