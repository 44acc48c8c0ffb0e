"""Saves and loads checkpoints, as safetensors and JSON. Nothing is pickled."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from dualview.errors import ModelError, get_first_line
from dualview.formats.artifact import describe_files, read_index, verify_files, write_artifact
from dualview.formats.checkpoint import WEIGHTS, CheckpointConfig, TrainingRecord
from dualview.models.backbones import build_encoder, import_classifier
from dualview.models.network import DualViewNet


def save_checkpoint(
    network: DualViewNet, directory: Path, training: TrainingRecord | None = None
) -> None:
    """Write `network` to `directory`, with the record of its `training` run if there is one."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    contents = {WEIGHTS: safetensors.torch.save(weights)}
    config = CheckpointConfig(
        files=describe_files(contents),
        architecture=network.architecture,
        training=training,
        spec=network.spec,
    )
    write_artifact(config, contents, directory)


def load_checkpoint(directory: Path) -> DualViewNet:
    """Return the checkpoint's network on the CPU, in evaluation mode.

    Raises:
        ModelError: The checkpoint is missing or corrupt, or its weights do not match its config.
    """
    config = read_index(CheckpointConfig, directory)
    weights_path = verify_files(config, directory)[WEIGHTS]
    try:
        architecture = config.architecture
        local_encoder = architecture.local_encoder and build_encoder(architecture.local_encoder)
        network = DualViewNet(build_encoder(architecture), architecture, config.spec, local_encoder)
        network.load_state_dict(safetensors.torch.load(weights_path.read_bytes()), assign=True)
    except (RuntimeError, TypeError, SafetensorError) as error:
        raise ModelError(
            f"{directory}: weights and config disagree: {get_first_line(error)}"
        ) from error
    return network.eval()


def open_network(name: str) -> DualViewNet:
    """Load `name` as a checkpoint directory if it is one, else as a pretrained classifier."""
    is_checkpoint = CheckpointConfig.exists_in(Path(name))
    return load_checkpoint(Path(name)) if is_checkpoint else import_classifier(name)
