"""Every use of a private PyTorch or timm API. Any release may change one, so each has a test."""

from pathlib import Path
from typing import Any

import torch
from timm.models._hub import load_model_config_from_path
from torch import Tensor


def clear_cublas_workspaces() -> None:
    torch._C._cuda_clearCublasWorkspaces()


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def add_position_embeddings(encoder: Any, patches: Tensor) -> Tensor:
    """Prepend a timm ViT's prefix tokens to `patches`, and add its position embeddings."""
    tokens: Tensor = encoder._pos_embed(patches)
    return tokens


def read_timm_config(directory: Path) -> tuple[str, dict[str, Any]]:
    """Return the architecture name and arguments in a timm directory's config.json."""
    _, name, arguments = load_model_config_from_path(directory)
    return name, arguments
