"""Accuracy and escalation rate as functions of the escalation threshold."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dualview.evaluation.sample_results import SampleResult
from dualview.inference.decision import DecisionRule, Decisions, TopScores

TABLE_THRESHOLDS = 0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0
ACCURACY_TOLERANCE = 0.005


class OperatingPoint(NamedTuple):
    threshold: float
    top1: float
    escalation_rate: float


def replay_decisions(
    results: Sequence[SampleResult], thresholds: Iterable[float], min_confidence: float
) -> Iterator[tuple[float, Decisions]]:
    """Yield each of `thresholds` with the decisions that the rule makes on `results` at it.

    Only the global and local views of the whole image are used. The small-object search is not
    replayed.
    """
    global_view = TopScores(
        *np.array([(result.global_confidence, result.global_distance) for result in results]).T
    )
    both_views = TopScores(
        *np.array([(result.fused_confidence, result.local_distance) for result in results]).T
    )
    for threshold in thresholds:
        rule = DecisionRule(threshold, min_confidence=min_confidence)
        yield threshold, rule.decide_top(global_view, both_views)


def sweep_thresholds(
    results: Sequence[SampleResult], thresholds: Iterable[float], min_confidence: float = 0.0
) -> list[OperatingPoint]:
    """Return the accuracy and the escalation rate at each of `thresholds`."""
    is_global_correct = np.array([result.is_correct("global") for result in results])
    is_fused_correct = np.array([result.is_correct("fused") for result in results])
    points = []
    for threshold, decisions in replay_decisions(results, thresholds, min_confidence):
        escalated, _, accepted = decisions
        is_correct = accepted & np.where(escalated, is_fused_correct, is_global_correct)
        points.append(OperatingPoint(threshold, float(is_correct.mean()), float(escalated.mean())))
    return points


def sweep_labeled_rates(
    results: Sequence[SampleResult], thresholds: Iterable[float], min_confidence: float
) -> list[float]:
    """Return the fraction of `results` that get a label at each of `thresholds`."""
    replayed = replay_decisions(results, thresholds, min_confidence)
    return [float(decisions.accepted.mean()) for _, decisions in replayed]


def suggest_operating_point(points: Sequence[OperatingPoint]) -> OperatingPoint:
    """Return the point with the lowest escalation rate within `ACCURACY_TOLERANCE` of the best."""
    best_top1 = max(point.top1 for point in points)
    candidates = [point for point in points if point.top1 >= best_top1 - ACCURACY_TOLERANCE]
    return min(candidates, key=lambda point: point.escalation_rate)
