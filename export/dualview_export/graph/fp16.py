"""Convert an FP32 graph to mixed FP16 precision for TensorRT."""

import numpy as np
import onnx
from onnx import TensorProto

from dualview_export.graph.editing import (
    FLOAT32_MARKER,
    GraphEditor,
    get_element_types,
    replace_cast_type,
)

FP32 = TensorProto.FLOAT
FP16 = TensorProto.FLOAT16


def convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert every node without `FLOAT32_MARKER` to FP16. The input and outputs stay FP32."""
    editor = GraphEditor(model)
    element_types = get_element_types(model)
    cast_names: dict[tuple[str, int], str] = {}

    def cast_tensor(name: str, target_type: int) -> str:
        if element_types.get(name) not in (FP32, FP16) or element_types[name] == target_type:
            return name
        if (name, target_type) not in cast_names:
            cast_name = f"{name}.{'fp16' if target_type == FP16 else 'fp32'}"
            cast_names[name, target_type] = cast_name
            if name in editor.constants:
                with np.errstate(over="ignore"):  # `SimulatedNetworks` reports an overflow
                    editor.set_constant(cast_name, editor.get_constant(name).astype(np.float16))
            else:
                editor.add_node("Cast", [name], cast_name, to=target_type)
        return cast_names[name, target_type]

    for node in editor.graph.node:
        compute_type = FP32 if node.doc_string == FLOAT32_MARKER else FP16
        node.input[:] = [cast_tensor(name, compute_type) for name in node.input]
        if compute_type == FP16:
            replace_cast_type(node, FP32, FP16)
            element_types.update(
                {name: FP16 for name in node.output if element_types[name] == FP32}
            )
        editor.nodes.append(node)
    return editor.build_model()
