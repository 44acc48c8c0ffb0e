import onnx
import pytest
from onnx import TensorProto

from dualview_export.graph.editing import get_element_types
from dualview_testing.support import ROOT

pytestmark = pytest.mark.slow

FP32, FP16 = TensorProto.FLOAT, TensorProto.FLOAT16


def test_norms_attention_map_and_head_stay_fp32(get_bundle):
    path = get_bundle("fp16").get_graph("global", "tensorrt")
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    types, types_by_op = get_element_types(model), {}
    for node in model.graph.node:
        types_by_op.setdefault(node.op_type, set()).add(
            types[node.input[0]] if node.input else None
        )
    assert types_by_op["MatMul"] == types_by_op["Conv"] == {FP16}
    assert all(
        types_by_op[op] == {FP32} for op in ("LayerNormalization", "Log", "Exp", "TopK", "Gemm")
    )
    assert [types[value.name] for value in (*model.graph.input, *model.graph.output)] == [FP32] * 3
    assert b"site-packages" not in path.read_bytes() and bytes(ROOT) not in path.read_bytes()
