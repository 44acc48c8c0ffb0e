"""The optimisation loop."""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from dualview.errors import DataError, ModelError
from dualview.formats.checkpoint import Scalar
from dualview.formats.spec import View
from dualview.models.network import DualViewNet
from dualview_training.augmentation.policy import AugmentationPolicy
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.config import LOCAL_BACKBONE_LR, MAX_GRADIENT_NORM, TrainingConfig
from dualview_training.data.loader import (
    Batch,
    BatchDataset,
    SampleKey,
    build_epoch_keys,
    load_batches,
)
from dualview_training.data.splits import Splits
from dualview_training.engine.distributed import DistributedContext
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.resume import restore_state, save_state
from dualview_training.engine.tensorboard_writer import TensorBoardWriter
from dualview_training.engine.validation import predict_samples
from dualview_training.objectives.losses import compute_loss_terms

log = logging.getLogger(__name__)
STATE_FILE = "state.safetensors"
LOCAL_STATE_FILE = "local-state.safetensors"  # of a local encoder's fine-tuning
PRETRAINED_PREFIXES = ("encoder.", "local_encoder.", "global_tokens.")
LOCAL_PREFIXES = ("local_encoder.", "local_head.")
DEFAULT_POLICY = AugmentationPolicy(Augmentation(), is_crop_sensitive=False)


class Trainer:
    """Fine-tunes a network in place with AdamW.

    Args:
        network: The network, which is moved to `context.device`.
        splits: The training and validation samples.
        config: The hyperparameters.
        context: This process's device and rank.
        worker_count: The number of data loader processes.
        policy: The augmentation, and the default learning rate of the backbone.
        view: The view to train, if each has its own encoder. The other is frozen.

    Raises:
        DataError: The batch size is smaller than the number of processes.
    """

    def __init__(
        self,
        network: DualViewNet,
        splits: Splits,
        config: TrainingConfig,
        context: DistributedContext,
        worker_count: int,
        policy: AugmentationPolicy = DEFAULT_POLICY,
        view: View | None = None,
    ) -> None:
        self.view = view
        if view:
            freeze_other_view(network, view)
        self.network = network.to(context.device)
        self.splits = splits
        self.config = config
        self.context = context
        self.worker_count = worker_count
        requested_batch_size = config.select_batch_size(len(splits.train))
        if requested_batch_size < context.world_size:
            raise DataError(
                f"the batch size, {requested_batch_size}, is smaller than the number of "
                f"processes, {context.world_size}"
            )
        self.batch_size = requested_batch_size // context.world_size * context.world_size
        self.steps_per_epoch = len(splits.train) // self.batch_size
        self.epoch_count = config.select_epoch_count(self.steps_per_epoch)
        self.model = TrainingForward(network, context.device, policy.augmentation, view == "global")
        self.parallel_model = (
            DistributedDataParallel(self.model) if context.world_size > 1 else self.model
        )
        backbone_lr = LOCAL_BACKBONE_LR if view == "local" else policy.select_backbone_lr(config)
        self.optimizer = create_optimizer(network, config, backbone_lr)
        self.log_priors = compute_log_priors(splits).to(context.device)

    def fit(self, run_directory: Path, resume: bool) -> None:
        """Train for all remaining epochs. Rank 0 saves the state and validates after each.

        Args:
            run_directory: The directory for the resume state and the TensorBoard logs.
            resume: Whether to continue from the state in `run_directory`, if there is one.

        Raises:
            ModelError: The loss is not finite, or the state cannot be restored or written.
        """
        is_local = self.view == "local"
        state_path = run_directory / (LOCAL_STATE_FILE if is_local else STATE_FILE)
        settings = self.build_resume_settings()
        completed_epochs = 0
        if resume and state_path.exists():
            completed_epochs = restore_state(state_path, self.network, self.optimizer, settings)
        batches = self.iterate_batches(completed_epochs)
        step = completed_epochs * self.steps_per_epoch
        log_directory = run_directory / "local" if is_local else run_directory
        writer = TensorBoardWriter(log_directory, step + 1) if self.context.is_rank_zero else None
        total_steps = self.epoch_count * self.steps_per_epoch
        disable = None if self.context.is_rank_zero else True  # None: show it only on a terminal
        with tqdm(None, "training", total_steps, initial=step, disable=disable) as progress:
            for epoch in range(completed_epochs + 1, self.epoch_count + 1):
                start_time = time.perf_counter()
                step_losses = []
                self.model.train()
                for batch in islice(batches, self.steps_per_epoch):
                    step_losses.append(self.train_step(batch, step))
                    step += 1
                    progress.update()
                metrics = self.summarize_epoch(step_losses, epoch, start_time)
                if writer:
                    metadata = {**settings, "epochs_done": epoch}
                    save_state(state_path, self.network, self.optimizer, metadata)
                    self.log_epoch(metrics | self.validate_network(), epoch, writer)

    def iterate_batches(self, first_epoch: int) -> Iterator[Batch]:
        """Return this process's batches from the 0-based `first_epoch` to the end of the run.

        One loader serves all epochs, so that its workers keep prefetching between them.
        """

        def generate_keys() -> Iterator[list[SampleKey]]:
            image_count = len(self.splits.train)
            for epoch in range(first_epoch, self.epoch_count):
                for keys in build_epoch_keys(image_count, self.batch_size, self.config.seed, epoch):
                    yield keys[self.context.rank :: self.context.world_size]

        dataset = BatchDataset(
            self.splits.train, self.model.loader_spec, self.config.seed, self.model.augmentation
        )
        return load_batches(dataset, generate_keys(), self.worker_count)

    def train_step(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Take one optimiser step, at the learning rate of `step`, and return the loss terms."""
        factor = self.config.compute_lr_factor(step, self.epoch_count * self.steps_per_epoch)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
        labels = batch.labels.to(self.context.device)
        # The frames stay on the host: DDP moves inputs only when it is given device ids.
        global_view, local_view = self.parallel_model(batch)
        terms = compute_loss_terms(global_view, local_view, labels, self.config, self.log_priors)
        self.optimizer.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        return {name: term.detach() for name, term in terms.items()}

    def summarize_epoch(
        self, step_losses: list[dict[str, Tensor]], epoch: int, start_time: float
    ) -> dict[str, float]:
        """Return the mean of each loss term and the throughput, keyed by TensorBoard tag."""
        losses = {
            name: torch.stack([terms[name] for terms in step_losses]).mean()
            for name in step_losses[0]
        }
        if not all(loss.isfinite() for loss in losses.values()):
            raise ModelError(f"the loss is not finite in epoch {epoch}; try a lower --lr")
        throughput = len(step_losses) * self.batch_size / (time.perf_counter() - start_time)
        return {**{f"loss/{name}": float(x) for name, x in losses.items()}, "images/s": throughput}

    def validate_network(self) -> dict[str, float]:
        """Return the validation metrics of the fused views, keyed by TensorBoard tag."""
        outputs = predict_samples(self.model, self.splits.val, self.worker_count)
        return {"val/top1": outputs.compute_top1(), "val/recall": outputs.compute_mean_recall()}

    def log_epoch(self, metrics: dict[str, float], epoch: int, writer: TensorBoardWriter) -> None:
        writer.add_scalars(metrics, epoch * self.steps_per_epoch)
        summary = "  ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        log.info("epoch %d/%d  %s", epoch, self.epoch_count, summary)

    def build_resume_settings(self) -> dict[str, Scalar]:
        """Return the settings that a resumed run must match. The keys are stored in the state."""
        listing = repr([(sample.path.name, sample.label) for sample in self.splits.train])
        digest = hashlib.sha256(listing.encode()).hexdigest()[:12]
        return {**asdict(self.config), "the list of training images": digest}


def freeze_other_view(network: DualViewNet, view: View) -> None:
    """Enable gradients for the encoder and the head of `view` only."""
    prefixes = LOCAL_PREFIXES if view == "local" else ("encoder.", "global_head.")
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(name.startswith(prefixes))


def compute_log_priors(splits: Splits) -> Tensor:
    """Return the log of each class's training image count relative to the mean count, (C,)."""
    counts = Counter(sample.label for sample in splits.train)
    image_counts = torch.tensor([float(counts[label]) for label in splits.labels])
    return (image_counts / image_counts.mean()).log()


def create_optimizer(
    network: DualViewNet, config: TrainingConfig, backbone_lr: float
) -> torch.optim.AdamW:
    """Return AdamW with a `peak_lr` in each parameter group, for the schedule to scale."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        lr = backbone_lr if name.startswith(PRETRAINED_PREFIXES) else config.head_lr
        has_decay = name.endswith("weight") and parameter.ndim > 1
        groups.setdefault((lr, config.weight_decay if has_decay else 0), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "peak_lr": lr, "weight_decay": decay}
            for (lr, decay), parameters in groups.items()
        ],
        fused=True,
    )
