import platform
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from dualview.inference.backends.onnx_runtime import OnnxNetworks
from dualview_export.graph.editing import get_element_types, get_module_name
from dualview_testing.support import require_programs

pytestmark = pytest.mark.slow

FP16 = TensorProto.FLOAT16
PIXELS = np.random.default_rng(0).normal(size=(5, 3, 64, 64)).astype(np.float32)


@pytest.mark.parametrize("view", ["global", "local"])
@pytest.mark.parametrize(
    ("precision", "storage"), [("int8", TensorProto.INT8), ("fp8", TensorProto.FLOAT8E4M3FN)]
)
def test_only_linear_layers_of_blocks_have_qdq_pairs(get_bundle, precision, storage, view):
    model = onnx.load(get_bundle(precision).get_graph(view, "tensorrt"))
    onnx.checker.check_model(model, full_check=True)
    types, nodes = get_element_types(model), model.graph.node
    producers = {name: node for node in nodes for name in node.output}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    consumers = [
        n
        for n in nodes
        if any(i in producers and producers[i].op_type == "DequantizeLinear" for i in n.input)
    ]
    layers = ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
    assert [get_module_name(n) for n in consumers] == [
        f"encoder.blocks.{block}.{layer}" for block in range(3) for layer in layers
    ]
    for node in consumers:
        for name, per_channel in zip(node.input, (False, precision == "int8"), strict=True):
            dequantize = producers[name]
            quantize = producers[dequantize.input[0]]
            source, scale, zero = quantize.input
            assert quantize.op_type == "QuantizeLinear" and dequantize.input[1:] == [scale, zero]
            assert (types[source], types[scale], types[zero]) == (FP16, FP16, storage)
            assert (constants[scale] > 0).all() and not constants[zero].astype(float).any()
            assert constants[scale].shape == (constants[source].shape[1:] if per_channel else ())


def test_cpu_graphs_use_integer_matmuls(get_bundle):
    for view in ("global", "local"):
        nodes = onnx.load(get_bundle("int8").get_graph(view, "cpu")).graph.node
        assert Counter(node.op_type for node in nodes)["MatMulIntegerToFloat"] == 12


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the saturation is specific to x86")
def test_int8_does_not_saturate_on_avx2_without_vnni(get_bundle):
    """Emulate a Haswell, with inputs large enough to saturate its 16-bit accumulators."""
    require_programs("qemu-x86_64")
    graph = get_bundle("int8").get_graph("local", "cpu")
    np.save("pixels.npy", 3 * PIXELS)
    program = (
        "import numpy as np; import dualview.inference.backends.onnx_runtime as backend\n"
        "assert backend.has_saturating_int8_kernels()\n"
        f"networks = backend.OnnxNetworks({{'local': {str(graph)!r}}})\n"
        "np.save('actual.npy', networks('local', np.load('pixels.npy'))[0])"
    )
    emulated = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", program]
    subprocess.run(emulated, check=True, capture_output=True)
    expected = OnnxNetworks({"local": graph})("local", 3 * PIXELS)[0]
    np.testing.assert_allclose(np.load("actual.npy"), expected, atol=0.01)
