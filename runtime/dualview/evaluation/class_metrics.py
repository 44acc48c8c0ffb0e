"""Per-class metrics and the confusion matrix, shared by evaluation and training."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

LOW_RECALL_THRESHOLD = 0.7
MAX_LISTED_NAMES = 8
CHANCE_MARGIN = 0.15  # minimum mean recall above chance; capped at the chance level itself


def compute_class_metrics(
    labels: Sequence[str], predictions: Sequence[str | None]
) -> dict[str, Any]:
    """Compute accuracy, per-class recall and precision, and the confusion counts.

    Args:
        labels: The ground-truth label of each sample.
        predictions: The predicted labels. None is unknown: it is incorrect, but does not lower any
            class's precision.

    Returns:
        The `dv-eval --json` fields `top1`, `mean_recall`, `majority_baseline`, `per_class` and
            `confusion`.
    """
    pair_counts = Counter(zip(labels, predictions, strict=True))
    label_counts = Counter(labels)
    prediction_counts = Counter(predictions)
    per_class = {
        label: {
            "images": count,
            "recall": pair_counts[label, label] / count,
            "precision": pair_counts[label, label] / prediction_counts[label]
            if prediction_counts[label]
            else None,
        }
        for label, count in sorted(label_counts.items())
    }
    return {
        "top1": sum(pair_counts[label, label] for label in label_counts) / len(labels),
        "mean_recall": fmean(
            pair_counts[label, label] / count for label, count in label_counts.items()
        ),
        "majority_baseline": max(label_counts.values()) / len(labels),
        "per_class": per_class,
        "confusion": [
            {"label": label, "answer": prediction, "images": count}
            for (label, prediction), count in pair_counts.most_common()
        ],
    }


def sort_classes_by_recall(metrics: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    return sorted(metrics["per_class"].items(), key=lambda item: item[1]["recall"])


def build_confusion_matrix(
    metrics: dict[str, Any],
) -> tuple[list[str | None], dict[str, list[int]]]:
    """Return the predicted label of each column, and a row of counts for each true label.

    The first columns are the true labels in row order, so the diagonal counts correct predictions.
    """
    counts = {(pair["label"], pair["answer"]): pair["images"] for pair in metrics["confusion"]}
    labels = list(metrics["per_class"])
    extra_columns = {prediction for _, prediction in counts} - set(labels)
    predictions = labels + sorted(
        extra_columns, key=lambda prediction: (prediction is None, prediction)
    )
    return predictions, {
        label: [counts.get((label, column), 0) for column in predictions] for label in labels
    }


def describe_weaknesses(metrics: dict[str, Any]) -> list[str]:
    """Return warnings that top-1 accuracy can mask: chance-level recall and low-recall classes."""
    warnings = []
    chance_level = 1 / len(metrics["per_class"])
    if chance_level < 1 and metrics["mean_recall"] < chance_level + min(
        chance_level, CHANCE_MARGIN
    ):
        warnings.append(
            f"The model is close to chance level: its mean recall is "
            f"{metrics['mean_recall']:.0%}, and chance level is {chance_level:.0%}."
        )
    low_recall_classes = [
        f"{label} ({round(row['recall'] * row['images'])} of {row['images']} correct)"
        for label, row in sort_classes_by_recall(metrics)
        if row["recall"] < LOW_RECALL_THRESHOLD
    ]
    if low_recall_classes:
        warnings.append(f"Low-recall classes: {format_name_list(low_recall_classes)}.")
    return warnings


def format_name_list(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )
