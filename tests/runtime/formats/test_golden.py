"""Checkpoints and bundles of every released format version must give pinned results."""

import shutil
from pathlib import Path

import pytest

import dualview
from dualview.formats.bundle import Manifest
from dualview.formats.checkpoint import CheckpointConfig
from dualview_testing import tiny


@pytest.fixture(params=[tiny.BUNDLE, tiny.CHECKPOINT], ids=["bundle", "checkpoint"])
def model(request):
    return Path(shutil.copytree(request.param, "model"))


@pytest.mark.parametrize(
    ("kind", "backend"), [("bundle", "auto"), ("bundle", "onnxruntime"), ("checkpoint", "torch")]
)
@pytest.mark.parametrize(
    ("version", "boxes", "confidences"),
    [
        (1, [(12, 30, 100, 96), (45, 43, 98, 96), (45, 46, 98, 86)], [0.963, 0.974, 0.970]),
        (2, [(0, 0, 128, 96), (52, 50, 93, 96), (52, 35, 93, 96)], [0.965, 0.964, 0.974]),
        (3, [(0, 0, 128, 96), (52, 50, 93, 96), (52, 35, 93, 96)], [0.959, 0.961, 0.972]),
        (4, [(46, 43, 82, 96), (45, 46, 98, 86), (8, 42, 40, 66)], [0.956, 0.956, 0.892]),
    ],
)
def test_golden_model_gives_pinned_results(kind, backend, version, boxes, confidences):
    model = tiny.GOLDEN / f"{kind}-v{version}"
    with dualview.load(model, backend=backend, device="cpu", threshold=1) as classifier:
        results = classifier.predict([tiny.draw_shape(label, 7) for label in tiny.COLORS])
    assert [(r.label, r.box) for r in results] == list(zip(tiny.COLORS, boxes, strict=True))
    assert [r.confidence for r in results] == pytest.approx(confidences, abs=0.002)


def test_every_format_version_has_a_golden_model():
    expected = {
        f"{schema.KIND}-v{version}"
        for schema in (Manifest, CheckpointConfig)
        for version in range(1, schema.VERSION + 1)
    }
    assert {path.name for path in tiny.GOLDEN.iterdir() if path.is_dir()} == expected
