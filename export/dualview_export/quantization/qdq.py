"""Quantise an FP32 graph: Q/DQ node pairs for TensorRT, integer operators for the CPU."""

from collections.abc import Mapping

import numpy as np
import onnx
import torch
from onnx import TensorProto

from dualview.errors import ModelError
from dualview.formats.bundle import Target
from dualview_export.graph.editing import GraphEditor, get_module_name
from dualview_export.quantization.scales import LayerScales

STORAGE_TYPES = {"int8": TensorProto.INT8, "fp8": TensorProto.FLOAT8E4M3FN}


def quantize_graph(
    model: onnx.ModelProto, scales_by_layer: Mapping[str, LayerScales], target: Target
) -> onnx.ModelProto:
    """Quantise the MatMul of each module named in `scales_by_layer`. `model` may be modified.

    Raises:
        ModelError: A named module has no MatMul node.
    """
    editor = GraphEditor(model)
    pending_scales = dict(scales_by_layer)
    add_matmul = add_integer_matmul if target == "cpu" else add_qdq_matmul
    for node in editor.graph.node:
        if try_fuse_bias(editor, node):
            continue
        if node.op_type != "MatMul" or (layer_name := get_module_name(node)) not in pending_scales:
            editor.nodes.append(node)
            continue
        scales = pending_scales.pop(layer_name)
        weight = torch.tensor(editor.get_constant(node.input[1])).T
        if scales.smoothing_factors is not None:
            factors = scales.smoothing_factors.numpy()
            node.input[0] = smooth_input(editor, node.input[0], layer_name, factors)
        add_matmul(editor, node, layer_name, scales, weight)
    if pending_scales:
        raise ModelError(f"the graph has no MatMul node for layer {min(pending_scales)}")
    return editor.build_model()


def try_fuse_bias(editor: GraphEditor, node: onnx.NodeProto) -> bool:
    """If `node` adds the bias of the preceding integer MatMul, fuse it and return True.

    `MatMulIntegerToFloat` adds a bias as it dequantises, which saves a pass over its output.
    """
    previous = editor.nodes[-1] if editor.nodes else node
    if (
        previous.op_type == "MatMulIntegerToFloat"
        and node.op_type == "Add"
        and get_module_name(node) == get_module_name(previous)
    ):
        previous.input.append(node.input[1])
        previous.output[0] = node.output[0]
        return True
    return False


def smooth_input(
    editor: GraphEditor, tensor_name: str, layer_name: str, factors: np.ndarray
) -> str:
    """Divide a layer's input by its SmoothQuant factors, and return the name of the result.

    The division is folded into a preceding LayerNorm. Otherwise it becomes a Mul node, which the
    runtime fuses with the preceding GELU.
    """
    producer = next(node for node in reversed(editor.nodes) if tensor_name in node.output)
    if producer.op_type != "LayerNormalization":
        reciprocals = editor.set_constant(f"{layer_name}.smoothing", 1 / factors)
        return editor.add_node("Mul", [tensor_name, reciprocals], f"{layer_name}.smoothed")
    for index in range(1, len(producer.input)):  # the LayerNorm's weight and bias
        folded = editor.get_constant(producer.input[index]) / factors
        producer.input[index] = editor.set_constant(f"{layer_name}.norm{index}", folded)
    return tensor_name


def add_qdq_matmul(
    editor: GraphEditor,
    node: onnx.NodeProto,
    layer_name: str,
    scales: LayerScales,
    weight: torch.Tensor,
) -> None:
    """Append `node` with a symmetric Q/DQ pair on each input.

    INT8 weights are scaled per output channel; activations and FP8 weights per tensor.
    """
    storage_dtype = onnx.helper.tensor_dtype_to_np_dtype(STORAGE_TYPES[scales.number_format])
    weight_name = editor.set_constant(
        f"{layer_name}.weight", scales.smooth_weight(weight).T.numpy()
    )
    operands = (
        (node.input[0], f"{layer_name}.input", np.array(scales.input_scale, np.float32)),
        (weight_name, weight_name, scales.compute_weight_scales(weight).numpy()),
    )
    for index, (source, prefix, scale) in enumerate(operands):
        attributes = {"axis": 1} if scale.ndim else {}
        zero_point = editor.set_constant(f"{prefix}.zero", np.zeros(scale.shape, storage_dtype))
        parameters = editor.set_constant(f"{prefix}.scale", scale), zero_point
        quantized = editor.add_node(
            "QuantizeLinear", [source, *parameters], f"{prefix}.q", **attributes
        )
        node.input[index] = editor.add_node(
            "DequantizeLinear", [quantized, *parameters], f"{prefix}.dq", **attributes
        )
    editor.nodes.append(node)


def add_integer_matmul(
    editor: GraphEditor,
    node: onnx.NodeProto,
    layer_name: str,
    scales: LayerScales,
    weight: torch.Tensor,
) -> None:
    """Append ONNX Runtime's `MatMulIntegerToFloat` in place of `node`.

    The quantised values equal those of `add_qdq_matmul`. The activations have a zero point of 128,
    because the fast kernels require them to be unsigned.
    """
    weight_scales = scales.compute_weight_scales(weight)
    integers = (scales.smooth_weight(weight) / weight_scales[:, None]).round().clamp(-127, 127)
    weight_name = editor.set_constant(f"{layer_name}.weight", integers.T.to(torch.int8).numpy())
    input_scale = editor.set_constant(
        f"{layer_name}.input.scale", np.array(scales.input_scale, np.float32)
    )
    input_zero = editor.set_constant(f"{layer_name}.input.zero", np.array(128, np.uint8))
    weight_scale = editor.set_constant(f"{layer_name}.weight.scale", weight_scales.numpy())
    weight_zero = editor.set_constant(f"{layer_name}.weight.zero", np.zeros(len(weight), np.int8))
    quantized = editor.add_node(
        "QuantizeLinear", [node.input[0], input_scale, input_zero], f"{layer_name}.input.q"
    )
    operands = [quantized, weight_name, input_scale, weight_scale, input_zero, weight_zero]
    editor.add_node("MatMulIntegerToFloat", operands, node.output[0], domain="com.microsoft")
    editor.nodes[-1].name = node.name
