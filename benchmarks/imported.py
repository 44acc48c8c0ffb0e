"""Measure a timm model without fine-tuning: agreement with timm, and localisation."""

import numpy as np
import timm
import torch
from PIL import Image

import dualview
from benchmarks.tables import format_status, publish_table
from benchmarks.workspace import Workspace
from dualview.default_model import ensure_default_bundle
from dualview.evaluation.metrics import compute_metrics
from dualview.evaluation.sample_results import evaluate_samples
from dualview.formats.lookup import DEFAULT_MODEL


@torch.no_grad()
def compare_with_timm(workspace: Workspace) -> None:
    samples = workspace.list_test_samples()
    paths = [sample.path for sample in samples]
    model = timm.create_model(DEFAULT_MODEL, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    expected_ids = [
        int(model(transform(Image.open(path).convert("RGB"))[None]).argmax()) for path in paths
    ]
    with dualview.load(ensure_default_bundle(), threshold=0) as classifier:
        actual_ids = [result.class_id for result in classifier.stream(paths)]
    with dualview.load(ensure_default_bundle(), threshold=1, framing="whole") as classifier:
        box_iou = compute_metrics(evaluate_samples(classifier, samples))["box_iou"]
    agreement = float(np.mean(np.array(actual_ids) == expected_ids))
    rows = [
        [
            "Top-1 agreement with timm's pipeline, from files",
            f"{agreement:.1%}",
            f"93% {format_status(agreement >= 0.93)}",
        ],
        [
            "Box IoU, `--threshold 1 --framing whole`",
            f"{box_iou:.3f}",
            f"0.60 {format_status(box_iou >= 0.6)}",
        ],
    ]
    note = f"The default ViT-S, {len(samples)} test images."
    publish_table("imported", ["Metric", "Result", "Target"], rows, note)
