"""Train single-view DINOv2 baselines as `dv-train` trains a local view: frozen, under a probe."""

import torch
from safetensors.torch import load_file, save_file

from benchmarks.baselines import preprocess_frame
from benchmarks.workspace import BACKBONES, Workspace
from dualview.imaging.images import decode_image
from dualview.models.devices import select_device
from dualview.models.network import DualViewNet
from dualview_training.calibration.linear_probe import fit_linear_probe
from dualview_training.config import TrainingConfig
from dualview_training.data.splits import Splits, prepare_splits
from dualview_training.engine.trainer import compute_log_priors
from dualview_training.network_factory import create_classifier

CENTER_FRACTION = 0.875  # DINOv2's own evaluation protocol


def load_frozen_baseline(workspace: Workspace, backbone: str, size: int) -> DualViewNet:
    """Return a single-view network on the CPU, with a head that is fitted to centre crops."""
    splits = prepare_splits(workspace.data, 0)
    config = TrainingConfig(BACKBONES[backbone], size, single_view=True)
    network = create_classifier(config, splits.labels).eval()
    network.spec = network.spec.copy_with(framing="center", center_fraction=CENTER_FRACTION)
    path = workspace.cache_directory / f"{backbone}-{size}-embeddings.safetensors"
    if not path.exists():
        save_file({"embeddings": embed_training_images(network, splits)}, path)
    labels = torch.tensor([splits.labels.index(sample.label) for sample in splits.train])
    embeddings = load_file(path)["embeddings"]
    network.global_head = fit_linear_probe(embeddings, labels, compute_log_priors(splits))
    return network.cpu()


@torch.no_grad()
def embed_training_images(network: DualViewNet, splits: Splits) -> torch.Tensor:
    device = select_device(None)
    network.to(device)
    embeddings = []
    for sample in splits.train:
        pixels = preprocess_frame(decode_image(sample.path, "BGR"), network.spec)
        embeddings.append(network.forward_global(torch.from_numpy(pixels).to(device)).embedding)
    return torch.cat(embeddings).cpu()
