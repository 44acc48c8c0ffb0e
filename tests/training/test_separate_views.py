"""Training with `--local-backbone`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import dualview
from dualview.formats.artifact import read_index
from dualview.formats.checkpoint import CheckpointConfig
from dualview.imaging.images import read_image
from dualview.models.checkpoints import load_checkpoint
from dualview_testing import tiny
from dualview_testing.support import run_command
from dualview_training import separate_views
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.data.splits import prepare_splits
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.trainer import Trainer
from dualview_training.engine.validation import predict_samples

pytestmark = [pytest.mark.usefixtures("fast_calibration"), pytest.mark.slow]


@pytest.fixture
def pretrained_local():
    return tiny.write_local_backbone(Path("local")).state_dict()


@pytest.fixture
def train(shapes, backbone, pretrained_local):
    def run_training(*options):
        network = "--backbone", backbone, "--global-size", 64, "--local-backbone", "local"
        recipe = "--size", 42, "--batch-size", 8, "--lr", 1e-3, "--epochs", 2, "--device", "cpu"
        return run_command("train", shapes, *network, *recipe, *options)

    return run_training


def is_local_encoder_pretrained(checkpoint, pretrained_local):
    weights = load_checkpoint(Path(checkpoint)).local_encoder.state_dict()
    return all(torch.equal(tensor, pretrained_local[name]) for name, tensor in weights.items())


def script_recalls(monkeypatch, *recalls):
    """Replace the validation results that the choice of the local encoder depends on."""
    remaining = iter(recalls)
    monkeypatch.setattr(separate_views, "measure_recalls", lambda data: next(remaining))


def test_frozen_local_view_trains_exports_and_evaluates(train, shapes, pretrained_local):
    assert train("--epochs", 10).exit_code == 0
    assert is_local_encoder_pretrained("dv-checkpoint", pretrained_local)
    assert not list(Path("dv-checkpoint-run").glob("*.safetensors"))
    assert run_command("export", "--int8", "--no-engines").exit_code == 0
    manifest = json.loads(Path("dv-bundle/manifest.json").read_text())
    assert manifest["quantized_share"] > 0.5
    metrics = json.loads(run_command("eval", shapes, "--json", "--threshold", 1).stdout)
    assert (metrics["images"], metrics["top1"]) == (6, 1)


def test_training_and_inference_preprocess_each_view_identically(shapes):
    samples = prepare_splits(shapes, 0).val
    network = load_checkpoint(tiny.SEPARATE_CHECKPOINT)
    model = TrainingForward(network, torch.device("cpu"), Augmentation.create_identity())
    global_logits, local_logits = predict_samples(model, samples, 0).logits
    with dualview.load(tiny.SEPARATE_BUNDLE, backend="onnxruntime") as classifier:
        inspections = classifier.inspect([read_image(s.path) for s in samples], color="rgb")
    np.testing.assert_allclose([i.global_logits for i in inspections], global_logits, atol=1e-3)
    np.testing.assert_allclose([i.local_logits for i in inspections], local_logits, atol=1e-3)


@pytest.mark.parametrize(("tuned_recall", "is_frozen"), [(0.8, False), (0.7, True)])
def test_local_encoder_is_fine_tuned_only_if_validation_improves(
    train, pretrained_local, monkeypatch, tuned_recall, is_frozen
):
    script_recalls(monkeypatch, [0.9, 0.7], [0.9, tuned_recall])
    assert "fine-tuning the local view" in train().stderr
    assert is_local_encoder_pretrained("dv-checkpoint", pretrained_local) == is_frozen


def test_run_interrupted_in_the_local_stage_resumes_to_the_same_weights(train, monkeypatch):
    script_recalls(monkeypatch, [0.9, 0.7], [0.9, 0.8], [0.9, 0.7], [0.9, 0.7], [0.9, 0.8])
    assert train("--out", "whole").exit_code == 0
    with monkeypatch.context() as patch:

        def interrupt_local_stage(trainer, *_):
            if trainer.view == "local":
                raise KeyboardInterrupt

        patch.setattr(Trainer, "log_epoch", interrupt_local_stage)
        assert train("--out", "resumed").exit_code != 0
    log = train("--out", "resumed", "--resume").stderr
    assert log.count("epoch 2/2") == 1 and "epoch 1/2" not in log
    whole, resumed = (read_index(CheckpointConfig, Path(name)) for name in ("whole", "resumed"))
    assert whole.files == resumed.files


@pytest.mark.parametrize("has_old_images", [True, False])
def test_from_adds_a_class_on_both_paths(shapes, backbone, pretrained_local, has_old_images):
    shutil.copytree(shapes, "old", ignore=shutil.ignore_patterns("red"))
    shutil.copytree(shapes / "red", "new/red")
    network = "--backbone", backbone, "--global-size", 64, "--local-backbone", "local", "--size", 42
    recipe = "--batch-size", 8, "--lr", 1e-3, "--epochs", 6, "--device", "cpu"
    assert run_command("train", "old", *network, *recipe, "--out", "parent").exit_code == 0
    if not has_old_images:
        shutil.rmtree("old")
    result = run_command("train", "new", "--from", "parent", *recipe)
    assert ("the encoder is frozen" not in result.stderr) == has_old_images
    with dualview.load("dv-checkpoint", device="cpu", threshold=1, closed_set=True) as classifier:
        results = classifier.predict([tiny.draw_shape(label, 7) for label in tiny.COLORS])
    assert [result.label for result in results] == list(tiny.COLORS)
