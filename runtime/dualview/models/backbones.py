"""Builds timm encoders, and wraps pretrained classifiers as dual-view networks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.layers import Attention
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import Block, VisionTransformer

from dualview.errors import ModelError, get_first_line
from dualview.formats.checkpoint import Architecture, EncoderArchitecture
from dualview.formats.spec import ModelSpec
from dualview.imaging.resample import InputFormat
from dualview.models.hub import load_cached_or_download
from dualview.models.model_sources import (
    CHECKPOINT_PREFIX,
    TRANSFORMERS_PREFIX,
    get_hub_repository,
    resolve_source,
)
from dualview.models.network import DualViewNet
from dualview.models.timm_checkpoint import load_timm_checkpoint
from dualview.models.transformers_vit import load_transformers_vit
from dualview_plugins.layout import MAX_GRID

# A config file may only define the architecture: other timm arguments name files to load.
ALLOWED_TIMM_ARGUMENTS = frozenset(
    {"img_size", "patch_size", "embed_dim", "depth", "num_heads", "mlp_ratio", "init_values"}
    | {"reg_tokens", "no_embed_class", "global_pool", "fc_norm", "pre_norm", "final_norm"}
    | {"qkv_bias", "proj_bias", "qk_norm", "scale_attn_norm", "scale_mlp_norm", "class_token"}
    | {"act_layer", "norm_layer", "pos_embed", "in_chans"}
)
BICUBIC_SHARPNESS = 0.06  # approximates the bicubic resampling that timm's models were trained with
UNSAFE_PICKLE_MESSAGE = (
    "the weights are corrupt or contain Python objects, which are never unpickled. In the "
    "environment that created the model, save only its tensors: "
    "torch.save(model.state_dict(), 'model.pth')"
)


def import_classifier(name: str) -> DualViewNet:
    """Wrap a pretrained classifier as a dual-view network, without training.

    Both views use the classifier's head, so each gives the same logits as timm.

    Args:
        name: A name or a path that `resolve_source` accepts.

    Raises:
        ModelError: The model cannot be loaded, is not supported, or has no classification head.
    """
    encoder, architecture = load_pretrained_encoder(name, None)
    if not encoder.num_classes:
        raise ModelError(f"{name} has no classifier; train one with: dv-train --backbone {name}")
    spec = build_model_spec(encoder, name, get_pretrained_labels(encoder))
    spec = spec.copy_with(framing="center", input=replace(spec.input, sharpness=BICUBIC_SHARPNESS))
    timm_heads = [encoder.head, *([encoder.head_dist] if hasattr(encoder, "head_dist") else [])]
    encoder.reset_classifier(0)
    network = DualViewNet(encoder, architecture, spec)
    with torch.no_grad():
        for head in network.heads:
            head.weight.copy_(torch.cat([h.weight for h in timm_heads], 1) / len(timm_heads))
            head.bias.copy_(torch.stack([h.bias for h in timm_heads]).mean(0))
    return network.eval()


def build_encoder(architecture: EncoderArchitecture) -> Any:
    """Build a timm encoder on the meta device, without weights, a head or a download.

    Raises:
        ModelError: The architecture or one of its arguments is not supported.
    """
    name = architecture.timm_name
    if not timm.is_model(name):
        raise ModelError(f"timm {timm.__version__} has no model {name!r}")
    if unsupported := architecture.timm_args.keys() - ALLOWED_TIMM_ARGUMENTS:
        raise ModelError(f"{name}: unsupported model arguments: {', '.join(sorted(unsupported))}")
    arguments: dict[str, Any] = architecture.timm_args
    with torch.device("meta"):
        encoder: Any = timm.create_model(name, **arguments)
    if reason := find_incompatibility(encoder):
        raise ModelError(f"{name} is not supported: {reason}. Use a ViT, DeiT or DINOv2")
    encoder.reset_classifier(0)
    return encoder


def find_incompatibility(encoder: Any) -> str | None:
    """Return the reason that `DualViewNet` cannot use `encoder`, or None if it can."""
    if type(encoder) not in (VisionTransformer, VisionTransformerDistilled):
        return f"it is a {type(encoder).__name__}"
    if encoder.cls_token is None or encoder.global_pool not in ("token", "avg"):
        return (
            "it must have a class token and a global_pool of 'token' or 'avg' "
            f"(its global_pool is {encoder.global_pool!r})"
        )
    if type(encoder.patch_embed).__name__ != "PatchEmbed":
        return "it has a convolutional stem"
    for block in encoder.blocks:
        if type(block) is not Block or type(block.attn) is not Attention:
            return f"it has non-standard transformer blocks ({type(block).__name__})"
        if getattr(block.attn, "gate", None) is not None:
            return "its attention is gated"
    row_count, column_count = encoder.patch_embed.grid_size
    channel_count = encoder.patch_embed.proj.in_channels
    if row_count != column_count or row_count > MAX_GRID or channel_count != 3:
        return (
            f"its input has {row_count} x {column_count} patches and {channel_count} channels, "
            f"and must be square RGB of at most {MAX_GRID} patches per side"
        )
    return None


def load_pretrained_encoder(
    name: str, size: int | None, size_option: str = "--size"
) -> tuple[Any, Architecture]:
    """Return a pretrained timm model, with its head, and the architecture that rebuilds it.

    Args:
        name: A name or a path that `resolve_source` accepts.
        size: The side of the input in pixels, or None for the pretrained size.
        size_option: The option that set `size`, for the error message.

    Raises:
        ModelError: The model cannot be loaded or is not supported, or `size` is not a multiple
            of its patch size.
    """
    with report_loading_errors(name):
        source, timm_name, arguments = resolve_source(name)
        if size is not None:
            arguments["img_size"] = size
        architecture = Architecture(timm_name=timm_name, timm_args=arguments)
        # Building the encoder first rejects an unsupported model before any weights are downloaded.
        patch_size = build_encoder(architecture).patch_embed.patch_size[0]
        if size is not None and size % patch_size:
            raise ModelError(
                f"{size_option} {size} is not a multiple of {name}'s patch size, {patch_size}"
            )
        overrides: dict[str, Any] = {} if size is None else {"img_size": size}
        create_model = partial(timm.create_model, source, pretrained=True, **overrides)
        if source.startswith(TRANSFORMERS_PREFIX):
            directory = Path(source.removeprefix(TRANSFORMERS_PREFIX))
            encoder = load_transformers_vit(directory, arguments)
        elif source.startswith(CHECKPOINT_PREFIX):
            encoder = load_timm_checkpoint(Path(source.removeprefix(CHECKPOINT_PREFIX)), arguments)
        else:
            encoder = load_cached_or_download(create_model, get_hub_repository(source))
    # A pretrained tag can change these arguments, and a checkpoint is rebuilt without the tag.
    arguments |= {"img_size": encoder.patch_embed.img_size[0], "global_pool": encoder.global_pool}
    return encoder, Architecture(timm_name=timm_name, timm_args=arguments)


def get_patch_size(name: str) -> int:
    """Return the patch side of the model `name` in pixels, without loading its weights."""
    with report_loading_errors(name):
        _, timm_name, arguments = resolve_source(name)
        encoder = build_encoder(EncoderArchitecture(timm_name=timm_name, timm_args=arguments))
    return int(encoder.patch_embed.patch_size[0])


@contextmanager
def report_loading_errors(name: str) -> Iterator[None]:
    """Convert every exception in the context to a `ModelError` that names the model."""
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # timm, the Hub client and its HTTP client have no common base error
        reason = UNSAFE_PICKLE_MESSAGE if "weights_only" in str(error) else get_first_line(error)
        raise ModelError(f"{name} cannot be loaded: {reason}") from error


def build_model_spec(encoder: Any, name: str, labels: Sequence[str]) -> ModelSpec:
    """Return a `ModelSpec` with the input size and preprocessing of a pretrained `encoder`."""
    config = encoder.pretrained_cfg
    return ModelSpec(
        name=Path(name).name,
        labels=tuple(labels),
        input=InputFormat(
            encoder.patch_embed.img_size[0], tuple(config["mean"]), tuple(config["std"])
        ),
        grid=encoder.patch_embed.grid_size[0],
        center_fraction=min(config.get("crop_pct") or 0.875, 1.0),
        center_square=config.get("crop_mode", "center") == "center",
    )


def get_pretrained_labels(encoder: Any) -> list[str]:
    """Return the labels in the model's config, else ImageNet's, else the class ids as strings."""
    class_ids = range(encoder.num_classes)
    if names := encoder.pretrained_cfg.get("label_names"):
        names_by_id = names if isinstance(names, dict) else {str(i): n for i, n in enumerate(names)}
        descriptions = encoder.pretrained_cfg.get("label_descriptions") or {}
        ordered_names = [names_by_id.get(str(class_id), str(class_id)) for class_id in class_ids]
        return [str(descriptions.get(name, name)) for name in ordered_names]
    if subset := infer_imagenet_subset(encoder):
        info = ImageNetInfo(subset)
        return [info.index_to_description(class_id).split(",")[0] for class_id in class_ids]
    return [str(class_id) for class_id in class_ids]
