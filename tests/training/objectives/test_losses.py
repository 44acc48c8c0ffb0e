import math

import pytest
import torch

from dualview.models.network import GlobalOutput, LocalOutput
from dualview_training.config import TrainingConfig
from dualview_training.objectives.losses import compute_distillation_loss, compute_loss_terms


@pytest.mark.parametrize("seed", range(5))
def test_each_term_matches_a_reference_implementation(seed):
    torch.manual_seed(seed)
    batch_size, labels = 6, torch.randint(3, (6,))
    global_view = GlobalOutput(torch.randn(batch_size, 3), torch.randn(batch_size, 4), None)
    local_view = LocalOutput(torch.randn(batch_size, 3), torch.randn(batch_size, 4))

    def compute_cross_entropy(logits):
        rows = zip(logits.tolist(), labels.tolist(), strict=True)
        return (
            sum(math.log(sum(map(math.exp, row))) - row[label] for row, label in rows) / batch_size
        )

    stacked = list(
        zip([*global_view.embedding, *local_view.embedding], [*labels, *labels], strict=True)
    )
    pair_loss_sum = 0
    for a, label_a in stacked:
        for b, label_b in stacked:
            cosine = float(a @ b / (a.norm() * b.norm()))
            pair_loss_sum += 1 - cosine if label_a == label_b else max(cosine - 0.4, 0)
    embedding_pairs = zip(global_view.embedding, local_view.embedding, strict=True)
    mean_distance = (
        sum(1 - float(a @ b / (a.norm() * b.norm())) for a, b in embedding_pairs) / batch_size
    )
    assert {
        name: float(term)
        for name, term in compute_loss_terms(
            global_view, local_view, labels, TrainingConfig()
        ).items()
    } == pytest.approx(
        {
            "global": 0.5 * compute_cross_entropy(global_view.logits),
            "local": 0.5 * compute_cross_entropy(local_view.logits),
            "contrastive": pair_loss_sum / (2 * batch_size) ** 2,
            "distillation": 4 * mean_distance,
        },
        rel=1e-5,
    )


def test_distillation_gradient_reaches_only_the_global_view():
    global_view, local_view = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
    compute_distillation_loss(global_view, local_view).backward()
    assert global_view.grad.any() and local_view.grad is None


def test_logit_adjustment_makes_uniform_logits_optimal_for_uninformative_inputs():
    logits = torch.zeros(1, 2, requires_grad=True)
    view = GlobalOutput(logits.expand(10, 2), None, None)
    priors = torch.tensor([9.0, 1]).log()
    compute_loss_terms(view, None, torch.tensor([0] * 9 + [1]), TrainingConfig(), priors)[
        "global"
    ].backward()
    assert logits.grad.abs().max() < 1e-6
