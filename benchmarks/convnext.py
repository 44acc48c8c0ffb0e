"""Train the ConvNeXt baseline on the same images, augmentation and schedule as the ViTs."""

from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from tqdm import trange

from benchmarks.workspace import Workspace
from dualview.formats.spec import ModelSpec
from dualview.imaging.resample import InputFormat
from dualview.models.devices import select_device
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.config import BACKBONE_LR, MAX_GRADIENT_NORM, TrainingConfig
from dualview_training.data.loader import BatchDataset, build_epoch_keys
from dualview_training.data.splits import Splits, prepare_splits
from dualview_training.engine.forward import has_bfloat16

TIMM_NAME = "convnext_tiny.in12k_ft_in1k"
TRAINING_SIZE = 160  # puts its inference time between those of the two dual-view models
INFERENCE_SIZES = 128, 160, 192  # a CNN accepts any input size


def load_convnext(workspace: Workspace) -> tuple[torch.nn.Module, ModelSpec]:
    """Return the model on the CPU and its spec, training it unless its weights are cached."""
    splits = prepare_splits(workspace.data, 0, None, None)
    weights_path = workspace.cache_directory / "convnext.safetensors"
    model: Any = timm.create_model(
        TIMM_NAME, not weights_path.exists(), num_classes=len(splits.labels)
    )
    input_format = InputFormat(
        TRAINING_SIZE, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    )
    spec = ModelSpec(
        name=TIMM_NAME, labels=tuple(splits.labels), input=input_format, grid=1, dual_view=False
    )
    if not weights_path.exists():
        train_model(model, spec, splits, weights_path)
    model.load_state_dict(load_file(weights_path))
    return model.cpu().eval(), spec


def train_model(model: Any, spec: ModelSpec, splits: Splits, weights_path: Path) -> None:
    config = TrainingConfig()
    device = select_device(None)
    model.to(device, memory_format=torch.channels_last).train()
    head = list(model.get_classifier().parameters())
    backbone = [
        parameter
        for parameter in model.parameters()
        if all(parameter is not other for other in head)
    ]
    for parameter in head:
        parameter.data.zero_()
    groups = [{"params": backbone, "lr": BACKBONE_LR}, {"params": head, "lr": config.head_lr}]
    optimizer = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
    image_count = len(splits.train)
    batch_size = config.select_batch_size(image_count)
    epoch_count = config.select_epoch_count(image_count // batch_size)
    step_count = epoch_count * (image_count // batch_size)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: config.compute_lr_factor(step, step_count)
    )
    batches = BatchDataset(splits.train, spec, config.seed, Augmentation())
    gain, bias = (
        torch.tensor(values, device=device) for values in (spec.input.gain, spec.input.bias)
    )
    for epoch in trange(epoch_count, desc=TIMM_NAME):
        for keys in build_epoch_keys(image_count, batch_size, config.seed, epoch):
            batch = batches[keys]
            pixels = (batch.views.to(device) * gain + bias).permute(0, 3, 1, 2)
            with torch.autocast(device.type, torch.bfloat16, has_bfloat16(device)):
                loss = functional.cross_entropy(model(pixels), batch.labels.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
            optimizer.step()
            schedule.step()
    save_file(
        {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()},
        weights_path,
    )
