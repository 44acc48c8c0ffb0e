"""Loading `transformers` directories, and timm weights saved as PyTorch pickles."""

import json
import re
from argparse import Namespace
from fractions import Fraction
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.utils import CheckpointSaver

import dualview
from dualview.errors import ModelError
from dualview.models.backbones import import_classifier
from dualview_testing import tiny
from dualview_training.config import TrainingConfig
from dualview_training.network_factory import create_classifier

PIXELS = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
CONFIG = {"model_type": "vit", "image_size": 64, "patch_size": 8, "hidden_size": 32}
CONFIG |= {"num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 128}
LAYER_NAMES = {  # as transformers 5.27 saves them
    "norm1": "layernorm_before",
    "attn.proj": "attention.output.dense",
    "norm2": "layernorm_after",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
}


def write_transformers_directory(directory, model):
    weights = {
        "vit.embeddings.cls_token": model.cls_token,
        "vit.embeddings.position_embeddings": model.pos_embed,
    }
    modules = {"vit.embeddings.patch_embeddings.projection": model.patch_embed.proj}
    modules |= {"vit.layernorm": model.norm, "classifier": model.head}
    for block_index, block in enumerate(model.blocks):
        layer = f"vit.encoder.layer.{block_index}"
        modules |= {f"{layer}.{new}": block.get_submodule(old) for old, new in LAYER_NAMES.items()}
        for parameter_name, qkv in block.attn.qkv.named_parameters():
            for part, tensor in zip(("query", "key", "value"), qkv.chunk(3), strict=True):
                weights[f"{layer}.attention.attention.{part}.{parameter_name}"] = tensor
    for name, module in modules.items():
        weights |= dict(module.named_parameters(name))
    directory.mkdir()
    save_file(
        {name: x.detach().clone() for name, x in weights.items()}, directory / "model.safetensors"
    )
    labels = {"id2label": {"2": "c", "0": "a", "1": "b"}}
    (directory / "config.json").write_text(json.dumps(CONFIG | labels))
    (directory / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3]}')


@pytest.fixture
def model():
    return tiny.write_timm_directory(Path("timm"))


def test_transformers_vit_gives_the_same_logits(model):
    write_transformers_directory(Path("hf"), model)
    network = import_classifier("hf")
    torch.testing.assert_close(network.forward_global(PIXELS).logits, model(PIXELS))
    assert (network.spec.labels, network.spec.input.mean) == (("a", "b", "c"), (0.1, 0.2, 0.3))
    assert create_classifier(TrainingConfig("hf", 96), "ab").spec.input.size == 96
    with dualview.load("hf", device="cpu") as classifier:
        assert classifier(tiny.draw_shape("red", 0)).label in "abc"
    Path("hf/config.json").write_text('{"model_type": "swin"}')
    with pytest.raises(ModelError, match="transformers model of type 'swin'"):
        import_classifier("hf")


@pytest.mark.parametrize("name", ["pytorch_model.bin", "best.pth"])
def test_pickled_tensors_load_and_pickled_objects_are_rejected(model, name):
    Path("timm/model.safetensors").unlink()
    torch.save(model.state_dict(), f"timm/{name}")
    torch.testing.assert_close(
        import_classifier("timm").forward_global(PIXELS).logits, model(PIXELS)
    )
    torch.save({"state_dict": model.state_dict(), "best": Fraction(1, 2)}, f"timm/{name}")
    with pytest.raises(ModelError, match=r"never unpickled.*torch\.save"):
        import_classifier("timm")


def test_conversion_hint_for_a_single_weights_file_works():
    model = timm.create_model("test_vit", num_classes=2)
    torch.save(model.state_dict(), "FILE")
    with pytest.raises(ModelError, match="names no architecture") as error_info:
        import_classifier("FILE")
    (program,) = re.findall("in Python: (.*)", str(error_info.value))
    exec(program.replace("ARCHITECTURE", "test_vit"), {"timm": timm, "N": 2})
    torch.testing.assert_close(import_classifier("DIRECTORY").global_head.weight, model.head.weight)


def test_checkpoint_of_timm_train_script_loads_with_its_arguments():
    model = tiny.write_timm_directory(Path("timm"), global_pool="avg")
    options = Namespace(model="vit_tiny_patch16_224.augreg_in21k", model_kwargs=tiny.TINY, gp="avg")
    options.__dict__.update(mean=[0.4], std=[0.1, 0.2, 0.3], crop_pct=0.95, img_size=None)
    optimizer = torch.optim.AdamW(model.parameters())
    CheckpointSaver(model, optimizer, options, checkpoint_dir=".").save_checkpoint(0, metric=1.0)
    network = import_classifier("model_best.pth.tar")
    torch.testing.assert_close(network.forward_global(PIXELS).logits, model(PIXELS))
    assert (network.spec.input.mean, network.spec.input.std) == ((0.4,) * 3, (0.1, 0.2, 0.3))
    assert (network.spec.center_fraction, network.spec.labels) == (0.95, ("0", "1", "2"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"arch": "test_vit", "metric": Fraction(1, 2)}, "never unpickled"),
        ({"arch": "hf-hub:owner/name"}, "names no architecture"),
        ({"arch": "resnet18"}, "Use a ViT"),
        (
            {"arch": "test_vit", "args": Namespace(model_kwargs={"checkpoint_path": "other"})},
            "unsupported model arguments: checkpoint_path",
        ),
    ],
)
def test_unsafe_or_unsupported_timm_checkpoint_is_rejected(contents, message):
    torch.save(contents, "last.pth.tar")
    with pytest.raises(ModelError, match=message):
        import_classifier("last.pth.tar")
