import numpy as np
import pytest
import torch

from dualview.inference.decision import ViewScores
from dualview_training.calibration.escalation_threshold import (
    find_budget_threshold,
    fit_agreement_threshold,
    fit_expected_drop_threshold,
)


def sample_probabilities(image_count, seed):
    """Return the global view's and the fused probabilities, for correlated views."""
    torch.manual_seed(seed)
    logits = 2 * torch.randn(image_count, 10)
    logits[:, 0] += 5
    global_view, local_view = ((logits + torch.randn(image_count, 10)).softmax(1) for _ in range(2))
    return global_view, (global_view + local_view) / 2


def test_threshold_is_stable_with_100_images_and_preserves_predictions():
    global_view, fused = sample_probabilities(50_000, 99)
    confidence, class_ids = global_view.max(1)
    thresholds = [fit_agreement_threshold(*sample_probabilities(100, seed)) for seed in range(30)]
    disagreement_rates = [
        ((class_ids != fused.argmax(1)) & (confidence >= t)).float().mean() for t in thresholds
    ]
    assert (
        np.std(thresholds) < 0.1 and np.mean(disagreement_rates) < 0.012 and max(thresholds) < 0.95
    )


@pytest.mark.parametrize("max_rate", [0.01, 0.2, 0.99])
def test_budget_threshold_escalates_the_requested_fraction(max_rate):
    scores = ViewScores(sample_probabilities(200, 0)[0].numpy(), np.zeros(200, np.float32))
    threshold = find_budget_threshold(scores, 200, max_rate)
    assert (scores.probabilities.max(1) < threshold).sum() == int(max_rate * 200)


def test_expected_drop_threshold_ignores_near_ties_but_not_corrections():
    global_view = torch.tensor([[0.8, 0.2]] * 10 + [[1.0, 0.0]] * 90)
    near_ties, corrections = global_view.clone(), global_view.clone()
    near_ties[:10], corrections[:10] = torch.tensor([0.495, 0.505]), torch.tensor([0.2, 0.8])
    assert fit_agreement_threshold(global_view, near_ties) > 0.8
    assert fit_expected_drop_threshold(global_view, near_ties) == 0.5
    assert fit_expected_drop_threshold(global_view, corrections) > 0.8
