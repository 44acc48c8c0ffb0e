"""The paper's cross-entropy and contrastive losses (equations 12 to 14), and distillation."""

import torch
from torch import Tensor
from torch.nn import functional

from dualview.models.network import GlobalOutput, LocalOutput
from dualview_training.config import TrainingConfig
from dualview_training.objectives.all_gather import gather_batch

CONTRASTIVE_MARGIN = 0.4
DISTILLATION_WEIGHT = 4


def compute_contrastive_loss(
    embeddings: Tensor, labels: Tensor, margin: float = CONTRASTIVE_MARGIN
) -> Tensor:
    """Return the mean over all pairs of 1 - cos for equal labels, else max(cos - margin, 0)."""
    normalized = functional.normalize(embeddings.float(), dim=1)
    cosine = normalized @ normalized.T
    is_same_class = labels[:, None] == labels[None, :]
    return torch.where(is_same_class, 1 - cosine, (cosine - margin).clamp_min(0)).mean()


def compute_distillation_loss(global_view: Tensor, local_view: Tensor) -> Tensor:
    """Return the mean cosine distance of each global embedding from its detached local one."""
    return 1 - functional.cosine_similarity(global_view.float(), local_view.detach().float()).mean()


def compute_loss_terms(
    global_view: GlobalOutput,
    local_view: LocalOutput | None,
    labels: Tensor,
    config: TrainingConfig,
    log_priors: Tensor | float = 0,
) -> dict[str, Tensor]:
    """Return the weighted terms of the loss, which is their sum. The keys name TensorBoard tags.

    `log_priors`, (C,), is added to the logits in training only, so that the network does not learn
    to favour common classes (logit adjustment; Menon et al., ICLR 2021).
    """

    def compute_cross_entropy(logits: Tensor) -> Tensor:
        return functional.cross_entropy(logits + log_priors, labels)

    if local_view is None:
        return {"global": compute_cross_entropy(global_view.logits)}
    if config.local_backbone:  # the views share no weights, and are trained one after the other
        return {"local": compute_cross_entropy(local_view.logits)}
    terms = {
        "global": 0.5 * compute_cross_entropy(global_view.logits),
        "local": 0.5 * compute_cross_entropy(local_view.logits),
    }
    if config.contrastive:
        embeddings = torch.cat([global_view.embedding.float(), local_view.embedding.float()])
        terms["contrastive"] = compute_contrastive_loss(
            gather_batch(embeddings), gather_batch(labels.repeat(2))
        )
    if config.distillation:
        distance = compute_distillation_loss(global_view.embedding, local_view.embedding)
        terms["distillation"] = DISTILLATION_WEIGHT * distance
    return terms
