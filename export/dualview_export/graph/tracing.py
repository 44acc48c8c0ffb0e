"""Trace one view of a network to an FP32 ONNX graph with a dynamic batch dimension."""

import ast
import logging
import warnings
from typing import Any

import onnx
import torch
from onnxscript import opset20

from dualview.errors import ModelError
from dualview.formats.spec import View
from dualview.models.layers import Float32Module
from dualview.models.network import DualViewNet, SingleViewModule
from dualview_export.graph.editing import FLOAT32_MARKER

OPSET = 20  # the newest that TensorRT 10.3 supports; it has Gelu, FP8 and FP16 Q/DQ scales
IR_VERSION = 9  # matches OPSET, and is supported by JetPack 6's ONNX Runtime
MAX_WEIGHT_BYTES = 2**31 - 2**24  # a protobuf message is limited to 2 GiB


def emit_fusable_attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """Emit attention as consecutive MatMul, Softmax and MatMul nodes, which TensorRT fuses."""
    op: Any = opset20
    scaled = op.Mul(query, op.Constant(value_float=query.shape[-1] ** -0.5))
    scores = op.MatMul(scaled, op.Transpose(key, perm=[0, 1, 3, 2]))
    return op.MatMul(op.Softmax(scores, axis=-1), value)


def trace_view(network: DualViewNet, view: View) -> onnx.ModelProto:
    """Return the FP32 graph of `view`, with its nodes annotated by `annotate_nodes`.

    Raises:
        ModelError: The weights do not fit in an ONNX file.
    """
    weight_bytes = sum(parameter.nbytes for parameter in network.parameters())
    if weight_bytes > MAX_WEIGHT_BYTES:
        raise ModelError(
            f"{network.spec.name} has {weight_bytes / 2**30:.2f} GiB of weights; "
            "an export is limited to 2 GiB"
        )
    size = network.spec.get_input_format(view).size
    for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            SingleViewModule(network, view).eval(),
            (torch.zeros(2, 3, size, size),),
            input_names=["pixels"],
            output_names=network.spec.get_output_names(view),
            dynamic_shapes=({0: "batch"},),
            custom_translation_table={
                torch.ops.aten.scaled_dot_product_attention.default: emit_fusable_attention
            },
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    annotate_nodes(model.graph, network)
    return model


def annotate_nodes(graph: onnx.GraphProto, network: DualViewNet) -> None:
    """Name each node after its module, and set `FLOAT32_MARKER` on those that must stay FP32.

    The exporter's metadata is removed, because it contains local file paths.
    """
    # The prefix is the attribute of `SingleViewModule` that holds the network.
    modules = dict(network.named_modules(prefix="net"))
    for index, node in enumerate(graph.node):
        metadata = {entry.key: entry.value for entry in node.metadata_props}
        scopes = ast.literal_eval(metadata.get("pkg.torch.onnx.name_scopes", "[]"))
        module_name = next((scope for scope in reversed(scopes) if scope in modules), "net")
        node.name = f"{module_name.removeprefix('net.')}/{node.op_type}_{index}"
        # LayerNorm squares activations of over 1,000, which overflows FP16, and TensorRT does not
        # raise the precision in a strongly typed network. It does fuse the surrounding casts.
        module = modules[module_name]
        is_norm = node.op_type == "LayerNormalization" or "Norm" in type(module).__name__
        requires_fp32 = is_norm or isinstance(module, Float32Module)
        node.doc_string = FLOAT32_MARKER if requires_fp32 else ""
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for item in (graph, *graph.node, *values):
        item.ClearField("metadata_props")
