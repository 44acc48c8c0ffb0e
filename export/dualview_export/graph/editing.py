"""Utilities shared by the passes that rewrite an ONNX graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

FLOAT32_MARKER = "float32"  # the `doc_string` of a node that stays FP32 in every precision


class GraphEditor:
    """Accumulates the nodes and constants of a rewritten graph.

    A pass appends to `nodes` in topological order, and then calls `build_model`. It may modify the
    input model, because copying a large model's weights for each pass would take gigabytes.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.graph = model.graph
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.nodes: list[onnx.NodeProto] = []

    def get_constant(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.constants[name])

    def set_constant(self, name: str, value: NDArray[Any]) -> str:
        """Add or replace an initializer, and return `name`."""
        self.constants[name] = numpy_helper.from_array(value, name)
        return name

    def add_node(self, op_type: str, inputs: Iterable[str], output: str, **attributes: Any) -> str:
        """Append a node that is named after its only output, and return `output`."""
        node = onnx.helper.make_node(op_type, list(inputs), [output], output, **attributes)
        self.nodes.append(node)
        return output

    def build_model(self) -> onnx.ModelProto:
        """Return a model with the new nodes, and only the constants that they use."""
        model = build_model_without_constants(self.model, self.nodes)
        input_names = {name for node in self.nodes for name in node.input}
        for name in [name for name in self.constants if name in input_names]:
            model.graph.initializer.add().CopyFrom(self.constants.pop(name))
        return model


def build_model_without_constants(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]
) -> onnx.ModelProto:
    """Return a model of `nodes` with the inputs, outputs and opsets of `model`."""
    graph = onnx.helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output)
    versions = {node.domain: 1 for node in nodes}
    versions |= {opset.domain: opset.version for opset in model.opset_import}
    opsets = [onnx.helper.make_opsetid(*version) for version in versions.items()]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)


def get_element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Return the inferred `TensorProto` element type of every tensor, by name."""
    # Initializers become inputs, so that shape inference does not copy the weights.
    weightless_model = build_model_without_constants(model, list(model.graph.node))
    weightless_model.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
    )
    graph = onnx.shape_inference.infer_shapes(
        weightless_model, check_type=True, strict_mode=True
    ).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    return {value.name: value.type.tensor_type.elem_type for value in values}


def get_module_name(node: onnx.NodeProto) -> str:
    """Return the name of the PyTorch module that `node` was traced from."""
    return node.name.partition("/")[0]


def replace_cast_type(node: onnx.NodeProto, old_type: int, new_type: int) -> None:
    """If `node` casts to `old_type`, make it cast to `new_type`."""
    for attribute in node.attribute:
        if attribute.name == "to" and attribute.i == old_type:
            attribute.i = new_type
