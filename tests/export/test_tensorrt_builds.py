"""TensorRT builds of the exported graphs. TensorRT for RTX builds them without a GPU."""

import re

import pytest

import dualview
from dualview.errors import GpuMemoryError
from dualview.inference.backends.tensorrt.builder import (
    build_engine,
    build_network,
    require_precision_support,
)
from dualview.inference.backends.tensorrt.library import find_tensorrt_package, load_tensorrt
from dualview.inference.backends.tensorrt.strategies import (
    BUILD_STRATEGIES,
    DEFAULT_STRATEGY,
    apply_strategy,
)
from dualview_plugins.device import GpuIdentity

pytestmark = pytest.mark.slow

requires_tensorrt_rtx = pytest.mark.skipif(
    find_tensorrt_package() != "tensorrt_rtx", reason="only TensorRT for RTX builds without a GPU"
)


def create_gpu_identity(capability):
    return GpuIdentity("test", capability, 16, 8)


@requires_tensorrt_rtx
@pytest.mark.parametrize("view", ["global", "local"])
@pytest.mark.parametrize(
    ("precision", "capability"), [("fp16", (8, 6)), ("int8", (8, 6)), ("fp8", (8, 9))]
)
def test_tensorrt_builds_real_engines_with_fused_attention(
    get_bundle, precision, capability, view, capfd
):
    plan = build_network(
        get_bundle(precision), view, 8, create_gpu_identity(capability), DEFAULT_STRATEGY
    )
    assert b"stream_capturable=1" in plan and b"stream_capturable=0" not in plan
    assert re.search(rb"_gemm_mha", plan)  # a serialised engine contains its kernels' names
    assert capfd.readouterr().out == ""


@requires_tensorrt_rtx
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_fallback_strategies_build_real_engines(get_bundle, precision):
    level_1, unfused, fp32 = (
        build_network(get_bundle(precision), "global", 1, create_gpu_identity((8, 6)), strategy)
        for strategy in BUILD_STRATEGIES[1:]
    )
    assert [b"_gemm_mha" in plan for plan in (level_1, unfused, fp32)] == [True, False, False]


@requires_tensorrt_rtx
@pytest.mark.parametrize("precision", ["fp16", "int8", "fp8"])
def test_fp32_strategy_leaves_no_fp16_tensor(get_bundle, precision):
    trt = load_tensorrt()
    from polygraphy.backend.trt import network_from_onnx_bytes

    graph = get_bundle(precision).read_file("global.tensorrt.onnx")
    _builder, network, _parser = network_from_onnx_bytes(graph, strongly_typed=True)

    def collect_types():
        inputs = (layer.get_input(i) for layer in network for i in range(layer.num_inputs))
        return {tensor.dtype for tensor in inputs if tensor is not None}

    types_before = collect_types()
    _weights = apply_strategy(trt, network, BUILD_STRATEGIES[-1])
    assert trt.float16 in types_before and collect_types() == types_before - {trt.float16}


@requires_tensorrt_rtx
def test_tensorrt_warnings_are_logged(caplog):
    trt = load_tensorrt()
    from polygraphy.backend.trt import get_trt_logger

    get_trt_logger().log(trt.Logger.WARNING, "an engine from another device")
    assert "TensorRT: an engine from another device" in caplog.messages


@requires_tensorrt_rtx
@pytest.mark.parametrize(
    ("logged", "expected"), [("OutOfMemory", GpuMemoryError), ("no tactic", dualview.BackendError)]
)
def test_build_failure_is_classified_by_its_log(logged, expected):
    trt = load_tensorrt()
    from polygraphy.backend.trt import create_network, get_trt_logger

    def create_empty_network():
        get_trt_logger().log(trt.Logger.WARNING, f"{logged}: insufficient memory for a tactic")
        get_trt_logger().log(trt.Logger.ERROR, logged)
        return create_network(strongly_typed=True)

    with pytest.raises(dualview.BackendError, match="cannot build the empty engine") as raised:
        build_engine(
            "empty", create_empty_network, [], create_gpu_identity((8, 6)), DEFAULT_STRATEGY
        )
    assert raised.type is expected


def test_fp8_is_rejected_on_orin():
    with pytest.raises(dualview.BackendError, match=r"FP8 needs compute capability 8\.9.*has 8\.7"):
        require_precision_support("fp8", (8, 7))
