"""Engine build strategies, from the fastest to the most conservative.

TensorRT can build a transformer engine with incorrect outputs, usually in a fused FP16 attention
kernel. Each strategy disables more of its optimisations than the one before.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class BuildStrategy:
    name: str
    optimization_level: int | None = None  # None is TensorRT's default, 3
    unfused_attention: bool = False
    fp32: bool = False  # FP16 layers compute in FP32; quantised layers stay quantised


DEFAULT_STRATEGY = BuildStrategy("default settings")
BUILD_STRATEGIES = (
    DEFAULT_STRATEGY,
    BuildStrategy("optimisation level 1", 1),
    BuildStrategy("unfused attention", 1, unfused_attention=True),
    BuildStrategy("FP32 arithmetic", 1, unfused_attention=True, fp32=True),
)


def apply_strategy(trt: Any, network: Any, strategy: BuildStrategy) -> list[np.ndarray]:
    """Rewrite a parsed network in place.

    Returns:
        New weights. TensorRT holds raw pointers to them, so keep them until the build ends.
    """
    weights = convert_to_fp32(trt, network) if strategy.fp32 else []
    if strategy.unfused_attention:
        prevent_attention_fusion(trt, network)
    return weights


def get_layers(network: Any, layer_type: Any, layer_class: Any) -> list[Any]:
    """Return the layers of one type, as `layer_class`: the bindings return the base class."""
    layers = [layer for layer in network if layer.type == layer_type]
    for layer in layers:
        layer.__class__ = layer_class
    return layers


def prevent_attention_fusion(trt: Any, network: Any) -> None:
    """Subtract the row maximum before each softmax.

    The result is unchanged, but the graph no longer matches the MatMul, Softmax, MatMul pattern
    that TensorRT fuses.
    """
    for layer in get_layers(network, trt.LayerType.SOFTMAX, trt.ISoftMaxLayer):
        scores = layer.get_input(0)
        maximum = network.add_reduce(scores, trt.ReduceOperation.MAX, layer.axes, True)
        shifted = network.add_elementwise(
            scores, maximum.get_output(0), trt.ElementWiseOperation.SUB
        )
        layer.set_input(0, shifted.get_output(0))


def convert_to_fp32(trt: Any, network: Any) -> list[np.ndarray]:
    """Retype every source of FP16 values. A strongly typed network infers the other types."""
    weights = []
    for layer_type, layer_class, attributes in (
        (trt.LayerType.CONSTANT, trt.IConstantLayer, ("weights",)),
        (trt.LayerType.CONVOLUTION, trt.IConvolutionLayer, ("kernel", "bias")),
    ):
        for layer in get_layers(network, layer_type, layer_class):
            for attribute in attributes:
                values = getattr(layer, attribute)
                if isinstance(values, np.ndarray) and values.dtype == np.float16 and values.size:
                    weights.append(values.astype(np.float32))
                    setattr(layer, attribute, trt.Weights(weights[-1]))
    # A layer's output type is fixed when it is added, so these layers are replaced.
    replacements = {}
    for layer in get_layers(network, trt.LayerType.CAST, trt.ICastLayer):
        if layer.to_type == trt.float16:
            replacements[layer.get_output(0).name] = network.add_cast(
                layer.get_input(0), trt.float32
            )
    for layer in get_layers(network, trt.LayerType.DEQUANTIZE, trt.IDequantizeLayer):
        # The export quantises symmetrically, so there is no zero point to carry over.
        replacement = network.add_dequantize(layer.get_input(0), layer.get_input(1), trt.float32)
        if layer.axis >= 0:
            replacement.axis = layer.axis
        replacements[layer.get_output(0).name] = replacement
    for layer in network:
        for index in range(layer.num_inputs):
            tensor = layer.get_input(index)
            if tensor is not None and tensor.name in replacements:
                layer.set_input(index, replacements[tensor.name].get_output(0))
    return weights
