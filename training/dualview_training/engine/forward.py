"""The training forward pass: both views of every image, with the same crop as in inference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor, nn

from dualview.arrays import Floats, Pixels
from dualview.formats.spec import ModelSpec, View
from dualview.imaging.region import locate_region
from dualview.imaging.resample import normalize, resample
from dualview.models.network import DualViewNet, GlobalOutput, LocalOutput
from dualview.models.private_api import cpu_has_bfloat16
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.data.loader import Batch


class TrainingForward(nn.Module):
    """Runs the global view, crops each frame by its attention map, and runs the local view.

    Args:
        network: The network, already on `device`.
        device: The device to move the inputs to. Training uses bf16 if it supports that.
        augmentation: The augmentation that callers load this model's batches with.
        is_global_only: Whether to skip the local view.
    """

    def __init__(
        self,
        network: DualViewNet,
        device: torch.device,
        augmentation: Augmentation,
        is_global_only: bool = False,
    ) -> None:
        super().__init__()
        self.augmentation = augmentation
        self.network = network
        self.device = device
        self.is_global_only = is_global_only
        formats = {view: network.spec.get_input_format(view) for view in network.spec.views}
        self.gains = {view: torch.tensor(f.gain, device=device) for view, f in formats.items()}
        self.biases = {view: torch.tensor(f.bias, device=device) for view, f in formats.items()}
        self.mixed_precision = has_bfloat16(device)
        self.crop_executor = ThreadPoolExecutor(8)

    @property
    def loader_spec(self) -> ModelSpec:
        """The spec to load batches with. A single-view spec omits the full frames."""
        return self.network.spec.copy_with(dual_view=False if self.is_global_only else None)

    def forward(self, batch: Batch) -> tuple[GlobalOutput, LocalOutput | None]:
        with torch.autocast(
            self.device.type, torch.bfloat16, self.mixed_precision and self.training
        ):
            global_view = self.network.forward_global(self.normalize_views(batch.views, "global"))
            if global_view.attention is None or self.is_global_only:
                return global_view, None
            attention_maps = global_view.attention.detach().cpu().numpy()
            crops = np.stack(
                list(self.crop_executor.map(self.crop_frame, batch.split_frames(), attention_maps))
            )
            return global_view, self.network.forward_local(
                self.normalize_views(torch.from_numpy(crops), "local")
            )

    def crop_frame(self, frame: Tensor, attention: Floats) -> Pixels:
        box = locate_region(
            attention, (0, 0, frame.shape[1], frame.shape[0]), self.network.spec.region
        )
        return resample(frame.numpy(), box, self.network.spec.input.size)

    def normalize_views(self, views: Tensor, view: View) -> Tensor:
        """Convert uint8 `views`, (B, size, size, 3), to network input, (B, 3, size, size)."""
        input_format = self.network.spec.get_input_format(view)
        if input_format.sharpness:  # filtered on the host, as in inference
            return torch.from_numpy(normalize(list(views.numpy()), input_format)).to(self.device)
        return (views.to(self.device) * self.gains[view] + self.biases[view]).permute(0, 3, 1, 2)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bf16 natively. Emulated bf16 is slower than FP32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return cpu_has_bfloat16()
