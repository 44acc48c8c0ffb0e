"""Run the TensorRT graphs on a CPU in FP32, and detect values that would overflow FP16."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from dualview.arrays import Floats
from dualview.errors import ModelError
from dualview.formats.spec import View
from dualview.inference.backends.onnx_runtime import open_session
from dualview_export.graph.editing import GraphEditor, get_element_types, replace_cast_type
from dualview_export.graph.fp16 import FP16, FP32

FP16_MAX = float(np.finfo(np.float16).max)
# The operators whose FP16 output can overflow although their inputs are finite.
OVERFLOW_PRONE_OPS = frozenset(
    ("Conv", "MatMul", "Gemm", "Add", "Sub", "Mul", "Div", "Pow", "Exp", "Cast", "ReduceSum")
)


def convert_to_fp32(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """Convert an FP16 graph to FP32, and instrument the nodes that could overflow.

    Returns:
        The model, and the names of the instrumented nodes. The model has an additional last
        output: the maximum absolute value that each of those nodes produced.
    """
    editor = GraphEditor(model)
    element_types = get_element_types(model)
    for name in [name for name in editor.constants if element_types[name] == FP16]:
        editor.set_constant(name, editor.get_constant(name).astype(np.float32))
    node_names = []
    amax_names = []
    axes = editor.set_constant("amax.axes", np.array([0]))
    for node in editor.graph.node:
        replace_cast_type(node, FP16, FP32)
        editor.nodes.append(node)
        if node.op_type in OVERFLOW_PRONE_OPS and element_types[output := node.output[0]] == FP16:
            magnitude = editor.add_node("Abs", [output], f"{output}.abs")
            maximum = editor.add_node("ReduceMax", [magnitude], f"{output}.max", keepdims=0)
            amax_names.append(editor.add_node("Unsqueeze", [maximum, axes], f"{output}.amax"))
            node_names.append(node.name)
    editor.add_node("Concat", amax_names, "amax", axis=0)
    editor.graph.output.append(onnx.helper.make_tensor_value_info("amax", FP32, [len(amax_names)]))
    return editor.build_model(), node_names


class SimulatedNetworks:
    """Runs the TensorRT graphs on ONNX Runtime, whose FP32 arithmetic would hide an overflow."""

    def __init__(self, graph_paths: Mapping[View, Path]) -> None:
        self.sessions = {}
        self.instrumented_nodes = {}
        for view, graph_path in graph_paths.items():
            # Loaded from a file, because a session keeps a reference to a serialised model.
            with TemporaryDirectory() as temporary_directory:
                model, self.instrumented_nodes[view] = convert_to_fp32(onnx.load(graph_path))
                onnx.save(model, path := Path(temporary_directory, "graph.onnx"))
                del model
                self.sessions[view] = open_session(path, reference_mode=True)

    def __call__(self, view: View, pixels: Floats) -> list[Floats]:
        """Return the outputs of the graph of `view`.

        Raises:
            ModelError: An intermediate value is NaN or exceeds the FP16 range.
        """
        *outputs, amax_values = self.sessions[view].run(None, {"pixels": pixels})
        for node_name, amax in zip(self.instrumented_nodes[view], amax_values, strict=True):
            if not amax <= FP16_MAX:
                raise ModelError(
                    f"the {view} graph overflows FP16: {node_name} reaches {amax:.3g}, and the "
                    f"maximum is {FP16_MAX:.0f}. Export with --fp32"
                )
        return list(outputs)
