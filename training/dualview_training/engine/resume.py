"""Saves and restores the state of an unfinished run, for `--resume`."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from dualview.errors import ModelError, get_first_line
from dualview.formats.artifact import replace_atomically
from dualview.formats.checkpoint import Scalar


def save_state(
    path: Path,
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    metadata: dict[str, Scalar],
) -> None:
    """Write the trained weights and the optimiser state atomically.

    `metadata` has `epochs_done`, and the settings that a resumed run must match.

    Raises:
        ModelError: `path` cannot be written.
    """
    tensors = {
        f"net/{name}": parameter.data
        for name, parameter in network.named_parameters()
        if parameter.requires_grad  # a resumed run rebuilds the frozen weights
    }
    for index, moments in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
    with replace_atomically(path) as temporary_path:
        try:
            host_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
            save_file(host_tensors, temporary_path, {"run": json.dumps(metadata)})
        except SafetensorError as error:
            raise ModelError(f"{path} cannot be written: {get_first_line(error)}") from error


def restore_state(
    path: Path,
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    settings: dict[str, Scalar],
) -> int:
    """Load the state into `network` and `optimizer`, and return the number of completed epochs.

    Raises:
        ModelError: `path` cannot be read, or one of `settings` differs from its saved value.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()["run"])
        tensors = load_file(path)
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} cannot be resumed: {get_first_line(error)}") from error
    for name, value in settings.items():
        if metadata.get(name) != value:
            raise ModelError(
                f"cannot resume: {name} was {metadata.get(name)} and is now {value}; "
                "repeat the original command with --resume, or start again with --overwrite"
            )
    weights = {}
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.items():
        prefix, *names = key.split("/")
        if prefix == "net":
            weights[names[0]] = tensor
        else:
            moments.setdefault(int(names[0]), {})[names[1]] = tensor.clone()
    network.load_state_dict(network.state_dict() | weights)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    return int(metadata["epochs_done"])
