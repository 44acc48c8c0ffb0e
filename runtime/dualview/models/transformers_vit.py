"""Loads a Hugging Face `transformers` ViT directory as the equivalent timm model."""

import json
import re
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_state_dict
from torch import Tensor

from dualview.errors import ModelError
from dualview.formats.checkpoint import Scalar

TIMM_NAME = "vit_base_patch16_224"  # any standard ViT: config.json overrides its dimensions
WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"
KEY_REPLACEMENTS = {
    r"^vit\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer\.": "blocks.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"^layernorm": "norm",
    r"^classifier": "head",
}


def is_transformers_directory(directory: Path) -> bool:
    config = read_json(directory / "config.json")
    return "model_type" in config and "architecture" not in config


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def read_timm_arguments(directory: Path) -> dict[str, Scalar]:
    """Return the architecture in the directory's config.json, as `timm.create_model` arguments.

    Raises:
        ModelError: The model is not a ViT with GELU activations.
    """
    config = read_json(directory / "config.json")
    model_type = config["model_type"]
    activation = config.get("hidden_act", "gelu")
    if (model_type, activation) != ("vit", "gelu"):
        raise ModelError(
            f"{directory} is a transformers model of type {model_type!r} with {activation!r}, "
            "and only 'vit' with 'gelu' is supported. For DeiT and DINOv2, pass a timm name, "
            "such as vit_small_patch14_dinov2.lvd142m"
        )
    return {
        "img_size": config["image_size"],
        "patch_size": config["patch_size"],
        "embed_dim": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": config["intermediate_size"] / config["hidden_size"],
        "qkv_bias": config.get("qkv_bias", True),
    }


def load_transformers_vit(directory: Path, arguments: dict[str, Any]) -> Any:
    """Return a timm ViT, built with `arguments`, with the directory's weights and labels.

    Raises:
        ModelError: The directory has no weights file.
    """
    path = next((directory / name for name in WEIGHT_FILES if (directory / name).is_file()), None)
    if path is None:
        raise ModelError(f"{directory} has no {' or '.join(WEIGHT_FILES)}")
    weights = convert_state_dict(load_state_dict(str(path), weights_only=True))
    class_count = len(weights.get("head.bias", ()))
    preprocessing = read_json(directory / "preprocessor_config.json")
    is_normalized = preprocessing.get("do_normalize", True)
    pretrained_config = {
        "state_dict": weights,
        "num_classes": class_count,
        "mean": preprocessing.get("image_mean", [0.5] * 3) if is_normalized else [0.0] * 3,
        "std": preprocessing.get("image_std", [0.5] * 3) if is_normalized else [1.0] * 3,
        "crop_pct": 1.0,
        "crop_mode": "squash",
        "classifier": "head",
    }
    encoder: Any = timm.create_model(
        TIMM_NAME,
        pretrained=True,
        pretrained_cfg=pretrained_config,
        num_classes=class_count,
        **arguments,
    )
    encoder.pretrained_cfg["label_names"] = read_json(directory / "config.json").get("id2label")
    return encoder


def convert_state_dict(transformers_weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys to timm's, and concatenate each block's query, key and value."""
    weights = {}
    for name, tensor in transformers_weights.items():
        for pattern, replacement in KEY_REPLACEMENTS.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(("pooler.", "embeddings.mask_token")):
            weights[name] = tensor
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return weights
