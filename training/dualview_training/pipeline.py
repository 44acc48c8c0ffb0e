"""The stages of a training run, from the data set to the checkpoint."""

import logging
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from dualview.datasets import Level
from dualview.errors import ModelError, get_first_line
from dualview.formats.artifact import check_destination
from dualview.formats.checkpoint import CheckpointConfig, TrainingRecord
from dualview.models.checkpoints import save_checkpoint
from dualview.models.devices import select_device
from dualview.models.network import DualViewNet
from dualview.system.hardware import count_usable_cores
from dualview_training.augmentation.invariance_test import InvarianceTest
from dualview_training.augmentation.policy import AugmentationPolicy, log_policy, select_policy
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.calibration.calibration_data import CalibrationData
from dualview_training.calibration.head_initialization import imprint_weights
from dualview_training.calibration.model_calibration import calibrate_model
from dualview_training.checkpoint_comparison import log_comparison
from dualview_training.config import TrainingConfig
from dualview_training.data.dataset_summary import summarize_dataset
from dualview_training.engine.distributed import broadcast_from_rank_zero, join_process_group
from dualview_training.engine.forward import TrainingForward
from dualview_training.engine.log_file import LOG_FILE, PACKAGES, capture_log
from dualview_training.engine.metrics import log_recorded_metrics, log_validation_metrics
from dualview_training.engine.trainer import LOCAL_STATE_FILE, STATE_FILE, Trainer
from dualview_training.engine.validation import embed_global_views
from dualview_training.initial_state import InitialState, prepare_initial_state
from dualview_training.separate_views import train_separate_views

log = logging.getLogger(__name__)
MAX_DEFAULT_WORKERS = 12


def train(
    data: Path,
    output_directory: Path,
    config: TrainingConfig,
    *,
    parent_checkpoint: Path | None = None,
    level: Level | None = None,
    group: str | None = None,
    detections: Path | None = None,
    device: str | None = None,
    worker_count: int | None = None,
    max_escalation: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> None:
    """Train and calibrate a model, and save it as a checkpoint.

    Args:
        data: The data set, in any layout that `dualview.datasets` reads.
        output_directory: The checkpoint directory. The logs and the resume state go in a sibling
            directory with the suffix `-run`.
        config: The hyperparameters.
        parent_checkpoint: A checkpoint to continue training (`--from`).
        level: The depth of the nested directories that are the classes.
        group: A regular expression for the part of a path that identifies an object.
        detections: A file in MegaDetector's format, whose boxes crop the images.
        device: `cpu`, `cuda` or `cuda:N`. None selects a GPU if one is usable.
        worker_count: The number of data loader processes. None selects it for the device.
        max_escalation: The maximum fraction of validation images that the threshold escalates.
            None selects the lowest threshold that preserves accuracy.
        resume: Whether to continue an unfinished run.
        overwrite: Whether to replace a checkpoint or an unfinished run.

    Raises:
        BackendError: `device` cannot be used.
        DataError: The data set cannot be read or trained on.
        ModelError: The model cannot be loaded, the loss diverges, or the output cannot be written.
    """
    run_directory = Path(f"{output_directory.resolve()}-run")
    state_path = run_directory / STATE_FILE
    resume = check_existing_output(output_directory, state_path, resume, overwrite)
    with capture_log() as log_handler:
        with join_process_group(select_device(device)) as context:
            if not context.is_rank_zero:
                for package in PACKAGES:
                    logging.getLogger(package).setLevel(logging.ERROR)
            initial = prepare_initial_state(
                data, config, parent_checkpoint, level, group, detections
            )
            summarize_dataset(
                initial.splits, list_all=False, is_encoder_frozen=initial.is_encoder_frozen
            )
            torch.manual_seed(config.seed)
            network = initial.build_network().to(context.device)
            model = TrainingForward(network, context.device, Augmentation.create_identity())
            if worker_count is None:
                worker_count = get_default_worker_count(context.device)
            if context.is_rank_zero:
                log_handler.start_writing(run_directory, resume)
                if not resume:
                    delete_resume_states(run_directory)
            precision = "bf16" if model.mixed_precision else "fp32"
            log.info(
                "model %s, backend torch, device %s, %s",
                *(network.spec.name, context.device, precision),
            )
            log.info("TensorBoard logs and %s: %s", LOG_FILE, run_directory)
            policy = broadcast_from_rank_zero(
                context, partial(run_invariance_test, model, initial, worker_count)
            )
            log_policy(policy, initial.config)
            model.augmentation = policy.augmentation
            calibration_data = CalibrationData(model, initial.splits, worker_count)
            if not initial.is_encoder_frozen:
                network.spec = network.spec.copy_with(local_weight=policy.local_weight)
                create_trainer = partial(
                    Trainer, network, initial.splits, initial.config, context, worker_count, policy
                )
                if network.local_encoder:
                    calibration_data = train_separate_views(
                        create_trainer, calibration_data, context, run_directory, resume
                    )
                else:
                    create_trainer().fit(run_directory, resume)
            if not context.is_rank_zero:
                return
        recorded_values, metrics = calibrate_model(
            calibration_data,
            initial.history,
            is_encoder_frozen=initial.is_encoder_frozen,
            max_escalation=max_escalation,
        )
        if initial.parent_checkpoint:  # before saving, which may overwrite the parent
            log_comparison(network, initial, context.device, worker_count)
        save_trained_network(network, output_directory, initial, recorded_values)
        delete_resume_states(run_directory)
        log.info("saved %s", output_directory)
        if metrics:
            log_validation_metrics(metrics, network)
        else:
            log_recorded_metrics(initial.history.calibration)


def check_data(
    data: Path,
    config: TrainingConfig,
    parent_checkpoint: Path | None,
    level: Level | None,
    group: str | None,
    detections: Path | None = None,
) -> None:
    """Log the data that `train` would use, without downloading or writing anything."""
    initial = prepare_initial_state(data, config, parent_checkpoint, level, group, detections)
    summarize_dataset(initial.splits, list_all=True, is_encoder_frozen=initial.is_encoder_frozen)


def run_invariance_test(
    model: TrainingForward, initial: InitialState, worker_count: int
) -> AugmentationPolicy:
    """Select the augmentation policy, and imprint any new classes with the test's embeddings."""
    log.info("testing which augmentations preserve the labels")
    embed_samples = partial(embed_global_views, model, worker_count=worker_count)
    test = InvarianceTest(initial.splits.train, embed_samples)
    policy = select_policy(initial.config, test)
    if initial.old_class_count and not initial.is_encoder_frozen:
        labels = model.network.spec.labels
        class_ids = torch.tensor([labels.index(sample.label) for sample in test.samples])
        imprint_weights(model.network, initial.old_class_count, test.embeddings, class_ids)
    return policy


def save_trained_network(
    network: DualViewNet,
    output_directory: Path,
    initial: InitialState,
    recorded_values: dict[str, float],
) -> None:
    current_source, *earlier_sources = initial.splits.sources
    record = TrainingRecord(
        **dict(current_source),
        earlier=tuple(earlier_sources),
        figures=recorded_values,
        recipe=asdict(initial.config),
        seen_images=initial.splits.seen_images,
    )
    try:
        save_checkpoint(network, output_directory, record)
    except OSError as error:
        raise ModelError(
            f"{output_directory} cannot be written: {get_first_line(error)}; the training state "
            "is saved, so repeat the command with --resume"
        ) from error


def check_existing_output(
    output_directory: Path, state_path: Path, resume: bool, overwrite: bool
) -> bool:
    """Return whether there is a run to resume.

    Raises:
        ModelError: The run would replace a checkpoint or an unfinished run without `overwrite`,
            or `output_directory` contains something else.
    """
    check_destination(CheckpointConfig, output_directory)
    if resume and state_path.exists():
        return True
    if CheckpointConfig.exists_in(output_directory) and not overwrite:
        raise ModelError(
            f"{output_directory} holds a finished checkpoint; pass --overwrite or another --out"
        )
    if state_path.exists() and not overwrite:
        raise ModelError(
            f"{state_path.parent} holds an unfinished run; pass --resume or --overwrite"
        )
    if resume:
        log.warning("no completed epoch to resume from; starting at epoch 1")
    return False


def delete_resume_states(run_directory: Path) -> None:
    for name in (LOCAL_STATE_FILE, STATE_FILE):
        (run_directory / name).unlink(missing_ok=True)


def get_default_worker_count(device: torch.device) -> int:
    core_count = count_usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    # On a CPU, the network needs the cores far more than image decoding does.
    return min(max(core_count - 1, 1), MAX_DEFAULT_WORKERS) if device.type == "cuda" else 0
