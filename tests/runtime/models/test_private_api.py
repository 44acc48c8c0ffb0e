from pathlib import Path

import pytest
import torch

from dualview.models import private_api
from dualview_testing import tiny


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of PyTorch")
def test_cublas_workspaces_can_be_cleared(monkeypatch):
    calls = []
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: calls.append(1))
    private_api.clear_cublas_workspaces()  # `setattr` above fails if the name is removed
    assert calls


def test_bfloat16_support_matches_cpuinfo():
    assert private_api.cpu_has_bfloat16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())


def test_timm_config_and_position_embeddings_are_accessible():
    model = tiny.write_timm_directory(Path("tiny"))
    name, arguments = private_api.read_timm_config(Path("tiny"))
    assert name == "vit_tiny_patch16_224" and arguments.items() >= tiny.TINY.items()
    tokens = private_api.add_position_embeddings(model, torch.zeros(1, 64, 32))
    assert torch.equal(tokens[:, 1:], model.pos_embed[:, 1:])
    assert torch.equal(tokens[:, :1], model.pos_embed[:, :1] + model.cls_token)
