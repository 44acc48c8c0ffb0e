"""Search the SmoothQuant factors and scales that minimise one Linear layer's output error."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

NumberFormat = Literal["int8", "fp8"]
MAX_QUANTIZED_VALUE: dict[NumberFormat, float] = {"int8": 127.0, "fp8": 448.0}
MIN_SCALE = 2.0**-14  # the smallest normal FP16 number
SMOOTHQUANT_ALPHAS = (0.3, 0.5, 0.6, 0.7, 0.85)
CLIP_RATIOS = (1.0, 0.85, 0.7, 0.55, 0.42, 0.32, 0.24, 0.17)


@dataclass(frozen=True)
class LayerScales:
    """The quantisation parameters of one Linear layer.

    With `s = smoothing_factors` and `Q = fake_quantize`, the layer computes
    `Q(x / s, input_scale) @ Q(weight * s, weight_scales).T`.
    """

    number_format: NumberFormat
    input_scale: float
    smoothing_factors: Tensor | None  # one per input channel; None disables SmoothQuant

    def smooth_weight(self, weight: Tensor) -> Tensor:
        return weight if self.smoothing_factors is None else weight * self.smoothing_factors

    def compute_weight_scales(self, weight: Tensor) -> Tensor:
        """Return one scale per output channel for INT8, and a scalar for FP8.

        TensorRT before 10.6 has no FP8 kernel with per-channel scales.
        """
        amax = self.smooth_weight(weight).abs().amax(1)
        return compute_scale(
            amax if self.number_format == "int8" else amax.max(), self.number_format
        )

    def simulate_matmul(self, inputs: Tensor, weight: Tensor) -> Tensor:
        """Return `inputs @ weight.T` as the quantised layer computes it."""
        if self.smoothing_factors is not None:
            inputs = inputs / self.smoothing_factors
        weight_scales = self.compute_weight_scales(weight)[..., None]
        rounded_weight = fake_quantize(
            self.smooth_weight(weight), weight_scales, self.number_format
        )
        return fake_quantize(inputs, self.input_scale, self.number_format) @ rounded_weight.T


def compute_scale(amax: Tensor, number_format: NumberFormat) -> Tensor:
    """Return the scale that maps `amax` to the largest value of `number_format`.

    It is rounded to FP16, so that the CPU and TensorRT graphs hold identical scales.
    """
    return (amax / MAX_QUANTIZED_VALUE[number_format]).clamp_min(MIN_SCALE).half().float()


def fake_quantize(values: Tensor, scale: Tensor | float, number_format: NumberFormat) -> Tensor:
    """Quantise `values` symmetrically, and dequantise the result."""
    max_value = MAX_QUANTIZED_VALUE[number_format]
    clamped = (values / scale).clamp(-max_value, max_value)
    rounded = (
        clamped.round() if number_format == "int8" else clamped.to(torch.float8_e4m3fn).float()
    )
    return rounded * scale


def search_scales(
    inputs: Tensor,
    channel_amax: Tensor,
    weight: Tensor,
    number_format: NumberFormat,
    can_smooth: bool,
) -> LayerScales:
    """Select the SmoothQuant alpha, and then the clip ratio, by the output's squared error.

    Args:
        inputs: Sampled input tokens, of shape (N, in_features).
        channel_amax: Each input channel's maximum absolute value over all calibration tokens.
        weight: The layer's weight, of shape (out_features, in_features).
        number_format: The format to quantise to.
        can_smooth: Whether SmoothQuant may be applied to this layer.
    """
    expected = inputs @ weight.T

    def build_scales(factors: Tensor | None, clip_ratio: float) -> LayerScales:
        amax = (channel_amax if factors is None else channel_amax / factors).max()
        input_scale = float(compute_scale(amax * clip_ratio, number_format))
        return LayerScales(number_format, input_scale, factors)

    def compute_error(scales: LayerScales) -> float:
        return float((scales.simulate_matmul(inputs, weight) - expected).square().sum())

    factor_candidates: list[Tensor | None] = [None]
    if can_smooth:
        factor_candidates += [
            compute_smoothquant_factors(channel_amax, weight, alpha) for alpha in SMOOTHQUANT_ALPHAS
        ]
    # Compared without clipping: the error from clipping one of a ViT's outlier activations would
    # exceed the differences between the candidates.
    unclipped = (build_scales(factors, 1) for factors in factor_candidates)
    best_factors = min(unclipped, key=compute_error).smoothing_factors
    return min((build_scales(best_factors, ratio) for ratio in CLIP_RATIOS), key=compute_error)


def compute_smoothquant_factors(channel_amax: Tensor, weight: Tensor, alpha: float) -> Tensor:
    """Return per-channel factors that migrate activation outliers into the weights.

    `alpha` is SmoothQuant's migration strength, from 0 to 1. The factors have a median of 1.
    """
    # A channel that is inactive in calibration may be active on other images, so each range is
    # clamped to at least the median.
    input_ranges, weight_ranges = (
        amax.clamp_min(max(float(amax.median()), 1e-6))
        for amax in (channel_amax, weight.abs().amax(0))
    )
    factors: Tensor = input_ranges**alpha / weight_ranges ** (1 - alpha)
    return factors / factors.median()
