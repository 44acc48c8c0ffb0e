"""Fits the confidence threshold below which an image is escalated to the local view."""

from bisect import bisect_left

import numpy as np
import torch
from torch import Tensor

from dualview.inference.decision import DecisionRule, ViewScores
from dualview.models.network import DualViewNet
from dualview_training.engine.validation import ViewOutputs, score_views

MAX_DISAGREEMENT_RATE = 0.005  # so the threshold costs at most half a point of accuracy
MAX_EXPECTED_DROP = 0.0025  # of top-1 accuracy, with separate encoders
KERNEL_STD = 0.08  # in units of confidence
MIN_THRESHOLD = 0.5  # an easy validation set has no samples at lower confidences
MAX_BUDGET_THRESHOLD = 1 - 1e-6  # a threshold of 1 always escalates


def fit_agreement_threshold(global_probabilities: Tensor, fused_probabilities: Tensor) -> float:
    """Return the lowest threshold at which the cascade agrees with always running both views.

    They may disagree on `MAX_DISAGREEMENT_RATE` of the rows.
    """
    confidences, class_ids = global_probabilities.max(1)
    is_disagreeing = class_ids != fused_probabilities.argmax(1)
    return find_lowest_threshold(confidences, is_disagreeing.float(), MAX_DISAGREEMENT_RATE)


def fit_expected_drop_threshold(global_probabilities: Tensor, fused_probabilities: Tensor) -> float:
    """Return the lowest threshold that is expected to cost at most `MAX_EXPECTED_DROP` of top-1.

    Separate encoders often disagree on a near tie, where escalating gains almost nothing. So a
    disagreement costs the difference between the fused probabilities of the two answers.
    """
    confidences, class_ids = global_probabilities.max(1)
    drops = fused_probabilities.amax(1) - fused_probabilities.gather(1, class_ids[:, None])[:, 0]
    return find_lowest_threshold(confidences, drops, MAX_EXPECTED_DROP)


def find_lowest_threshold(confidences: Tensor, costs: Tensor, max_mean_cost: float) -> float:
    """Return the lowest threshold at which the rows that are not escalated are within the budget.

    Each row's cost is smoothed with a Gaussian kernel around its confidence, so that no single
    image of a small set dominates.
    """
    candidates = torch.linspace(MIN_THRESHOLD, 1, 101)
    total_costs = torch.special.ndtr((confidences - candidates[:, None]) / KERNEL_STD) @ costs
    acceptable = candidates[total_costs <= max_mean_cost * len(confidences)]
    return round(float(acceptable[0]), 3) if len(acceptable) else 1.0


def fit_budget_threshold(network: DualViewNet, validation: ViewOutputs, max_rate: float) -> float:
    """Apply `find_budget_threshold` to the scores that `network`'s current heads give."""
    global_scores = score_views(network, validation.embeddings)[0]
    return find_budget_threshold(global_scores, validation.image_count, max_rate)


def find_budget_threshold(global_scores: ViewScores, image_count: int, max_rate: float) -> float:
    """Return the highest threshold at which the decision rule escalates at most `max_rate`.

    That holds for all rows, and for the first `image_count`, which are not augmented. The result
    is 0 if escalation by distance alone exceeds `max_rate`.
    """
    if max_rate in (0, 1):
        return max_rate
    confidences = global_scores.probabilities.max(1)

    def exceeds_budget(threshold: float) -> bool:
        escalated = DecisionRule(threshold).should_escalate(confidences, global_scores.distances)
        return bool(max(escalated.mean(), escalated[:image_count].mean()) > max_rate)

    # Midpoints, so that a backend's rounding moves no image across the threshold.
    edges = np.unique(np.append(confidences, 0))
    candidates = [0.0, *np.minimum((edges[:-1] + edges[1:]) / 2, MAX_BUDGET_THRESHOLD).tolist()]
    return float(candidates[bisect_left(candidates, True, key=exceeds_budget) - 1])
