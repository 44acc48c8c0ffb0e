"""A tiny ViT and its synthetic data set. Run this module to regenerate the self-test bundle."""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np

GOLDEN = Path(__file__).parents[2] / "tests" / "golden"
CHECKPOINT, BUNDLE = GOLDEN / "checkpoint-v2", GOLDEN / "bundle-v2"
SEPARATE_CHECKPOINT, SEPARATE_BUNDLE = GOLDEN / "checkpoint-v4", GOLDEN / "bundle-v4"
COLORS = {"blue": (220, 90, 40), "green": (60, 200, 60), "red": (40, 40, 220)}  # BGR
TINY = {"img_size": 64, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
PREPROCESSING = {"input_size": [3, 64, 64], "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.25, 0.3]}


def draw_shape(label, seed, width=128, height=96):
    """Return a BGR frame of noise with one disc of the label's colour."""
    rng = np.random.default_rng(seed)
    frame = rng.integers(90, 150, (height, width, 3), np.uint8)
    radius = max(1, int(min(width, height) * rng.uniform(0.15, 0.3)))
    center = [int(side * rng.uniform(0.25, 0.75)) for side in (width, height)]
    return cv2.circle(frame, center, radius, COLORS[label], -1)


def write_shapes(directory, images_per_class, seed=0):
    """Write a data set with one subdirectory per class, and return `directory`."""
    for class_id, label in enumerate(COLORS):
        (directory / label).mkdir(parents=True)
        for index in range(images_per_class):
            frame = draw_shape(label, [seed, class_id, index])
            cv2.imwrite(str(directory / label / f"{index:03}.png"), frame)
    return directory


def write_timm_directory(
    directory,
    architecture="vit_tiny_patch16_224",
    edit=None,
    preprocessing=PREPROCESSING,
    **arguments,
):
    """Save a timm classifier with random weights in `directory`, and return the model.

    `edit(model)` may modify the weights before they are saved. `arguments` override `TINY`.
    """
    import timm
    import torch
    from safetensors.torch import save_file

    arguments = TINY | arguments
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=3, **arguments).eval()
    with torch.no_grad():
        for parameter in model.parameters():  # timm's zero and one initialisers would hide bugs
            parameter += 0.1 * torch.randn_like(parameter)
        if edit:
            edit(model)
    directory.mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), directory / "model.safetensors")
    config = {
        "architecture": architecture,
        "num_classes": 3,
        "label_names": list(COLORS),
        "model_args": arguments,
        "pretrained_cfg": {**preprocessing, "crop_pct": 0.9, "classifier": "head"},
    }
    (directory / "config.json").write_text(json.dumps(config))
    return model


def write_local_backbone(directory, edit=None):
    """Save a DINOv2 that differs from the tiny ViT in width, patch size, size and normalisation."""
    return write_timm_directory(
        directory,
        "vit_small_patch14_reg4_dinov2",
        edit,
        {"input_size": [3, 42, 42], "mean": [0.3, 0.6, 0.5], "std": [0.4, 0.2, 0.25]},
        img_size=42,
        patch_size=7,
        embed_dim=24,
    )


def train_tiny(directory):
    """Train the tiny ViT, and return the checkpoint directory and the data set directory."""
    from dualview.models.checkpoints import load_checkpoint, save_checkpoint
    from dualview_training.config import TrainingConfig
    from dualview_training.pipeline import train

    write_timm_directory(directory / "tiny")
    data_directory = write_shapes(directory / "shapes", 60)
    checkpoint_directory = directory / "checkpoint"
    train(
        data_directory,
        checkpoint_directory,
        TrainingConfig(str(directory / "tiny"), 64, epochs=8, batch_size=16, backbone_lr=1e-3),
    )
    # Saving again drops the training record, which contains this temporary path.
    save_checkpoint(load_checkpoint(checkpoint_directory), checkpoint_directory)
    return checkpoint_directory, data_directory


def write_self_test_results():
    import dualview
    from dualview.diagnostics import self_test

    with dualview.load(self_test.BUNDLE, backend="onnxruntime", **self_test.SETTINGS) as classifier:
        expected_results = [
            {"class_id": result.class_id, "box": result.box, "confidence": result.confidence}
            for result in self_test.classify_frames(classifier)
        ]
    self_test.EXPECTED_RESULTS_PATH.write_text(json.dumps(expected_results) + "\n")


if __name__ == "__main__":
    from dualview.diagnostics import self_test
    from dualview_export.pipeline import export_bundle

    with tempfile.TemporaryDirectory() as temporary_directory:
        export_bundle(str(train_tiny(Path(temporary_directory))[0]), self_test.BUNDLE)
    write_self_test_results()
