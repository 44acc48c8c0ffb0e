"""Helpers for tests of `dv-eval` and its metrics."""

from pathlib import Path

from dualview.datasets import Sample
from dualview.evaluation.sample_results import SampleResult
from dualview_testing import tiny
from dualview_testing.support import run_command


def create_sample_result(
    label, prediction, confidence=0.9, global_prediction=None, global_confidence=0.9, unknown=False
):
    return SampleResult(
        sample=Sample(Path(f"{label}{prediction}{global_prediction}.jpg"), label),
        predictions={
            "global": global_prediction or prediction,
            "fused": prediction,
            "gated": prediction,
        },
        confidence=confidence,
        global_confidence=global_confidence,
        fused_confidence=confidence,
        global_distance=0,
        local_distance=0,
        escalated=global_prediction is not None,
        unknown=unknown,
        forward_pass_count=1,
        roi=(0, 0, 1, 1),
        box=None,
        attention=None,
        box_iou=None,
    )


def run_dv_eval(data, *options):
    return run_command("eval", data, "--model", tiny.BUNDLE, "--device", "cpu", *options)
