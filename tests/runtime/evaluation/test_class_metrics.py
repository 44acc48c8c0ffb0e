"""Per-class metrics and their warnings."""

from dualview.evaluation.class_metrics import (
    build_confusion_matrix,
    compute_class_metrics,
    describe_weaknesses,
)


def test_zero_recall_class_is_reported_despite_high_top1():
    metrics = compute_class_metrics([*"gggggggg", *"dd"], [*"gggggggg", "g", None])
    assert [metrics[k] for k in ("top1", "mean_recall", "majority_baseline")] == [0.8, 0.5, 0.8]
    assert [row["precision"] for row in metrics["per_class"].values()] == [None, 8 / 9]
    assert build_confusion_matrix(metrics) == (["d", "g", None], {"d": [0, 1, 1], "g": [0, 8, 0]})
    chance_warning, recall_warning = describe_weaknesses(metrics)
    assert (
        "close to chance level" in chance_warning
        and recall_warning == "Low-recall classes: d (0 of 2 correct)."
    )
    assert not describe_weaknesses(compute_class_metrics("ab", "ab"))
