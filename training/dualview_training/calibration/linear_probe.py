"""Fits a logistic regression head to the embeddings of a frozen encoder."""

import torch
from torch import Tensor
from torch.nn import functional

from dualview.models.layers import Head

L2_PENALTY = 1e-4  # on the squared weights, for centred embeddings with a mean squared norm of 1
MAX_ITERATIONS = 300


@torch.enable_grad()
def fit_linear_probe(embeddings: Tensor, labels: Tensor, log_priors: Tensor) -> Head:
    """Return the head that minimises the regularised cross-entropy.

    Args:
        embeddings: The training rows, (N, D).
        labels: Their class ids, (N,).
        log_priors: Added to the logits during the fit only, (C,), as in `compute_loss_terms`.
    """
    mean = embeddings.mean(0)
    scale = (embeddings - mean).square().sum(1).mean().sqrt().clamp_min(1e-6)
    features = (embeddings - mean) / scale
    head = Head(features.shape[1], len(log_priors)).to(features.device)
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(head(features) + log_priors, labels)
        loss = loss + L2_PENALTY * head.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    head.zero_grad()
    head.weight.data /= scale
    head.bias.data -= head.weight.data @ mean
    return head
