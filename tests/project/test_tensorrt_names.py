"""Every TensorRT name that the code uses is in the real bindings, from 10.3 to 11."""

import ast
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from dualview_testing.support import ROOT, require_dependency

SOURCES = [
    ROOT / "trt_plugins/dualview_plugins/crop_plugin.py",
    *(ROOT / "runtime/dualview/inference/backends/tensorrt").glob("*.py"),
]
# The variable names of TensorRT objects in those files.
RECEIVERS = {"trt", "runtime", "engine", "engines", "context", "network", "layer", "builder"}
RECEIVERS |= {
    "builder_config",
    "runtime_config",
    "kernel_cache",
    "field",
    "desc",
    "tensor",
    "replacement",
}
PYTHON_ATTRIBUTES = {
    "__class__",
    "__name__",
    "__version__",
    "item",
    "items",
    "pop",
    "values",
    "split",
    "tolist",
}
RTX_ONLY = {
    *("create_runtime_config", "set_execution_context_allocation_strategy", "EAGER"),
    *("DynamicShapesKernelSpecializationStrategy", "dynamic_shapes_kernel_specialization_strategy"),
    *("create_runtime_cache", "set_runtime_cache", "REQUIRE_USER_ALLOCATION", "deserialize"),
    "ComputeCapability",
}


def is_tensorrt_object(node):
    if isinstance(node, ast.Attribute):
        return node.attr in RECEIVERS or is_tensorrt_object(node.value)
    if isinstance(node, ast.Call | ast.Subscript):
        return is_tensorrt_object(node.func if isinstance(node, ast.Call) else node.value)
    return isinstance(node, ast.Name) and node.id in RECEIVERS


def collect_used_names():
    names = set()
    for node in (node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Attribute) and is_tensorrt_object(node.value):
            names.add(node.attr)
        if isinstance(node, ast.ClassDef) and any(map(is_tensorrt_object, node.bases)):
            names |= {item.name for item in node.body if isinstance(item, ast.FunctionDef)}
    assert {"add_plugin_v3", "execute_async_v3", "on_shape_change", "USER_MANAGED"} <= names
    return names - PYTHON_ATTRIBUTES


def find_missing_names(binary, names):
    return {name for name in names if f"{name}\0".encode() not in binary}


@pytest.mark.parametrize("version", ["10.3.", "10.16.", "11."])
def test_names_exist_in_tensorrt(version):
    wheels = list(ROOT.glob(f".tools/tensorrt/*bindings-{version}*.whl"))
    if not wheels and version != "11.":
        pytest.skip(f"the package index offers no TensorRT {version}x bindings")
    require_dependency(wheels, "TensorRT's bindings")
    with zipfile.ZipFile(wheels[0]) as wheel:
        binary = wheel.read(next(name for name in wheel.namelist() if name.endswith("tensorrt.so")))
    assert find_missing_names(binary, collect_used_names() - RTX_ONLY | {"add_plugin_v9"}) == {
        "add_plugin_v9"
    }


def test_names_exist_in_tensorrt_for_rtx():
    require_dependency(package := find_spec("tensorrt_rtx_bindings"), "TensorRT for RTX")
    binary = next(Path(package.origin).parent.glob("*.so")).read_bytes()
    assert not find_missing_names(binary, RTX_ONLY)
