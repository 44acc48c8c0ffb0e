"""Runs the network on samples without gradients, for validation and calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dualview.datasets import Sample
from dualview.inference.decision import DecisionRule, Decisions, ViewScores
from dualview.models.network import DualViewNet
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.data.loader import BatchDataset, SampleKey, load_batches
from dualview_training.engine.forward import TrainingForward

BATCH_SIZE = 16


@dataclass(frozen=True)
class ViewOutputs:
    """Each view's outputs: `image_count` unaugmented rows, then as many per augmented pass."""

    image_count: int
    logits: list[Tensor]  # for each view: rows, C
    embeddings: list[Tensor]  # for each view: rows, D
    labels: Tensor  # the class id of each row
    local_weight: float  # of the local view in the fused probabilities

    def select_images(self, mask: Tensor) -> "ViewOutputs":
        """Return the rows of the images where `mask` is true, with their augmented copies."""
        rows = mask.repeat(len(self.labels) // self.image_count)
        return ViewOutputs(
            int(mask.sum()),
            [view[rows] for view in self.logits],
            [view[rows] for view in self.embeddings],
            self.labels[rows],
            self.local_weight,
        )

    def select_view(self, index: int) -> "ViewOutputs":
        return replace(self, logits=[self.logits[index]], embeddings=[self.embeddings[index]])

    def count_images(self, class_count: int) -> Tensor:
        return torch.bincount(self.labels[: self.image_count], minlength=class_count).double()

    def fuse_probabilities(self) -> Tensor:
        global_view, local_view = (self.logits[index].softmax(1).numpy() for index in (0, -1))
        rule = DecisionRule(local_weight=self.local_weight)
        return torch.from_numpy(rule.fuse_probabilities(global_view, local_view))

    def compute_top1(self) -> float:
        return float((self.fuse_probabilities().argmax(1) == self.labels).float().mean())

    def compute_mean_recall(self) -> float:
        is_correct = (self.fuse_probabilities().argmax(1) == self.labels).float()
        row_counts = torch.bincount(self.labels)
        return float((torch.bincount(self.labels, is_correct) / row_counts)[row_counts > 0].mean())


@torch.no_grad()
def recompute_logits(network: DualViewNet, outputs: ViewOutputs) -> ViewOutputs:
    """Return `outputs` with the logits that `network`'s current heads give for its embeddings."""
    pairs = zip(network.heads, outputs.embeddings, strict=True)
    return replace(
        outputs, logits=[head(rows.to(head.weight.device)).cpu() for head, rows in pairs]
    )


@torch.no_grad()
def score_views(network: DualViewNet, embeddings: Sequence[Tensor]) -> list[ViewScores]:
    """Return the outputs that the deployed graphs give for each view's `embeddings`."""
    scores = []
    for view, rows in zip(network.spec.views, embeddings, strict=True):
        probabilities = network.get_submodule(f"{view}_head")(rows).softmax(1)
        distances = (
            network.distances[f"{view}_view"](rows)
            if network.spec.open_set
            else torch.zeros(len(rows))
        )
        scores.append(ViewScores(probabilities.numpy(), distances.numpy()))
    return scores


def decide_labels(
    network: DualViewNet, embeddings: Sequence[Tensor]
) -> tuple[list[str | None], Decisions]:
    """Return each row's label as deployed, or None for unknown, and the rule's decisions."""
    scores = score_views(network, embeddings)
    class_ids, decisions = DecisionRule.from_spec(network.spec).decide_batch(scores[0], scores[-1])
    rows = zip(class_ids, decisions.accepted, strict=True)
    return [network.spec.labels[index] if accepted else None for index, accepted in rows], decisions


def predict_samples(
    model: TrainingForward, samples: Sequence[Sample], worker_count: int, pass_count: int = 1
) -> ViewOutputs:
    """Run one unaugmented pass over `samples`, then `pass_count - 1` augmented passes."""
    augmentation = model.augmentation.copy_for_calibration()
    epochs = [None, *range(pass_count - 1)] if augmentation.is_enabled() else [None]
    keys: list[SampleKey] = [(epoch, index) for epoch in epochs for index in range(len(samples))]
    return predict_keys(model, samples, keys, augmentation, worker_count)


@torch.no_grad()
def predict_keys(
    model: TrainingForward,
    samples: Sequence[Sample],
    keys: list[SampleKey],
    augmentation: Augmentation,
    worker_count: int,
) -> ViewOutputs:
    """Return one row for each of `keys`, which must be whole passes over `samples`."""
    dataset = BatchDataset(samples, model.loader_spec, 0, augmentation)
    model.eval()
    logits = []
    embeddings = []
    labels = []
    for batch in load_batches(dataset, split_into_batches(keys), worker_count):
        outputs = [output for output in model(batch) if output is not None]
        logits.append([output.logits.cpu() for output in outputs])
        embeddings.append([output.embedding.float().cpu() for output in outputs])
        labels.append(batch.labels.clone())
    return ViewOutputs(
        image_count=len(samples),
        logits=[torch.cat(view) for view in zip(*logits, strict=True)],
        embeddings=[torch.cat(view) for view in zip(*embeddings, strict=True)],
        labels=torch.cat(labels),
        local_weight=model.network.spec.local_weight,
    )


@torch.no_grad()
def embed_global_views(
    model: TrainingForward, samples: Sequence[Sample], augmentation: Augmentation, worker_count: int
) -> Tensor:
    """Return the global view's embeddings, (N, D), computed in the training precision."""
    spec = model.network.spec.copy_with(dual_view=False)  # so that the loader omits the frames
    keys: list[SampleKey] = [(0, index) for index in range(len(samples))]
    embeddings = []
    for batch in load_batches(
        BatchDataset(samples, spec, 0, augmentation), split_into_batches(keys), worker_count
    ):
        with torch.autocast(model.device.type, torch.bfloat16, model.mixed_precision):
            output = model.network.forward_global(model.normalize_views(batch.views, "global"))
        embeddings.append(output.embedding.float().cpu())
    return torch.cat(embeddings)


def split_into_batches(keys: list[SampleKey]) -> list[list[SampleKey]]:
    return [keys[start : start + BATCH_SIZE] for start in range(0, len(keys), BATCH_SIZE)]
