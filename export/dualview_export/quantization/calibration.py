"""Collect activation statistics on real images, and select each Linear layer's scales."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from tqdm import tqdm

from dualview.arrays import Floats
from dualview.datasets import Sample
from dualview.formats.spec import View
from dualview.inference.backends.pytorch.backend import TorchNetworks
from dualview.models.network import DualViewNet, SingleViewModule
from dualview_export.quantization.scales import LayerScales, NumberFormat, search_scales
from dualview_export.validation.accuracy import create_host_backend, inspect_samples

# A view and a module name. Each view's graph has its own copy of a layer, with its own scales.
LayerKey = tuple[View, str]
MAX_TOKENS_PER_LAYER = 1536  # bounds memory use, independently of the image count
SENSITIVITY_IMAGE_COUNT = 8
# Smoothing this layer gains little, and would insert a Mul into TensorRT's fused attention.
UNSMOOTHED_LAYER_SUFFIX = "attn.proj"


@dataclass
class ActivationStatistics:
    """Statistics of one Linear layer's inputs, accumulated over the calibration images."""

    sampled_tokens: list[Tensor] = field(default_factory=list)  # each N, D
    channel_amax: Tensor = field(default_factory=lambda: torch.zeros(()))  # D
    multiplication_count: int = 0


class Calibration:
    """The quantisation scales of every Linear layer in each view's encoder blocks.

    Construction runs the FP32 network on `samples` and searches each layer's scales.
    """

    def __init__(
        self, network: DualViewNet, samples: Sequence[Sample], number_format: NumberFormat
    ) -> None:
        self.network = network
        self.linear_modules = {
            (view, name): module
            for view in network.spec.views
            for name, module in network.get_encoder(view).blocks.named_modules(
                prefix=f"{network.get_encoder_name(view)}.blocks"
            )
            if isinstance(module, nn.Linear)
        }
        self.sensitivity_inputs: dict[View, list[Tensor]] = {
            view: [] for view in network.spec.views
        }
        statistics_by_layer = self.collect_statistics(samples)
        self.multiplication_counts = {
            layer: statistics.multiplication_count
            for layer, statistics in statistics_by_layer.items()
        }
        self.scales: dict[LayerKey, LayerScales] = {}
        layers = tqdm(list(statistics_by_layer), "searching scales", disable=None, leave=False)
        for view, name in layers:
            statistics = statistics_by_layer.pop((view, name))
            self.scales[view, name] = search_scales(
                torch.cat(statistics.sampled_tokens),
                statistics.channel_amax,
                self.linear_modules[view, name].weight.detach(),
                number_format,
                can_smooth=not name.endswith(UNSMOOTHED_LAYER_SUFFIX),
            )

    def collect_statistics(self, samples: Sequence[Sample]) -> dict[LayerKey, ActivationStatistics]:
        """Run the cascade on `samples`, and return the statistics of every layer's inputs.

        As in deployment, the global view receives whole frames and the local view the model's own
        crops. The first inputs of each view are stored in `sensitivity_inputs`.
        """
        statistics_by_layer = {layer: ActivationStatistics() for layer in self.linear_modules}
        generator = torch.Generator().manual_seed(0)
        tokens_per_image = MAX_TOKENS_PER_LAYER // len(samples)

        def update_statistics(
            statistics: ActivationStatistics, module: nn.Linear, inputs: tuple[Tensor]
        ) -> None:
            tokens = inputs[0][0]  # N, D
            magnitudes = tokens.abs()
            statistics.channel_amax = torch.maximum(statistics.channel_amax, magnitudes.amax(0))
            statistics.multiplication_count += len(tokens) * module.weight.numel()
            # The largest outlier and the class token dominate the error, so both are included.
            indices = torch.randperm(len(tokens), generator=generator)[:tokens_per_image]
            indices[0] = magnitudes.amax(1).argmax()
            indices[-1] = 0
            statistics.sampled_tokens.append(tokens[indices])

        def run_with_hooks(view: View, pixels: Floats) -> list[Floats]:
            if len(self.sensitivity_inputs[view]) < SENSITIVITY_IMAGE_COUNT:
                self.sensitivity_inputs[view].append(torch.from_numpy(pixels))
            with ExitStack() as hooks:
                for layer, module in self.linear_modules.items():
                    if layer[0] == view:
                        hook = partial(update_statistics, statistics_by_layer[layer])
                        hooks.enter_context(module.register_forward_pre_hook(hook))
                return TorchNetworks(self.network)(view, pixels)

        inspect_samples(create_host_backend(run_with_hooks, self.network.spec, "fp32"), samples)
        return statistics_by_layer

    @torch.inference_mode()
    def rank_layers_by_sensitivity(self) -> list[LayerKey]:
        """Sort the layers by the logits' mean squared error when each alone is quantised.

        The most sensitive layer is first.
        """

        def compute_quantized_output(
            scales: LayerScales, module: nn.Linear, inputs: tuple[Tensor], _: Tensor
        ) -> Tensor:
            product = scales.simulate_matmul(inputs[0], module.weight)
            return product if module.bias is None else product + module.bias

        def compute_logits(view: View) -> Tensor:
            pixels = torch.cat(self.sensitivity_inputs[view])
            logits: Tensor = SingleViewModule(self.network, view)(pixels)[0]
            return logits

        fp32_logits = {view: compute_logits(view) for view in self.sensitivity_inputs}
        errors = {}
        layers = tqdm(self.scales.items(), "ranking layers", disable=None, leave=False)
        for (view, name), scales in layers:
            hook = partial(compute_quantized_output, scales)
            with self.linear_modules[view, name].register_forward_hook(hook):
                difference = compute_logits(view) - fp32_logits[view]
            errors[view, name] = float(difference.square().mean())
        return sorted(errors, key=errors.__getitem__, reverse=True)

    def compute_multiplication_fraction(self, layers: Sequence[LayerKey]) -> float:
        """Return the fraction of all Linear layers' multiplications that `layers` perform."""
        counts = self.multiplication_counts
        return sum(counts[layer] for layer in layers) / sum(counts.values())
