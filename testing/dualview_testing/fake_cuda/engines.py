"""A fake TensorRT. Its engines run networks on ONNX Runtime, and run the real crop plugin."""

import ctypes
import importlib
import json
import os
import weakref
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

from dualview.formats.bundle import get_graph_role
from dualview.inference.backends.base import GPU_SLOT_COUNT
from dualview.inference.backends.onnx_runtime import open_session
from dualview.inference.backends.open_vino import load_openvino
from dualview.inference.backends.tensorrt import backend, library
from dualview.inference.backends.tensorrt.builder import get_timing_cache_path
from dualview.inference.backends.tensorrt.strategies import DEFAULT_STRATEGY
from dualview.system import hardware
from dualview_plugins.errors import CudaError
from dualview_plugins.layout import CropFields

CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
callbacks = []  # kept alive, because a graph may call one at any later time


def view_floats(address, shape):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), shape)


def enqueue_on_host(stream, function):
    callbacks.append(CALLBACK(lambda _: function()))
    pointer = driver.CUhostFn(ctypes.cast(callbacks[-1], ctypes.c_void_p).value)
    return not driver.cuLaunchHostFunc(stream, pointer, 0)[0]


def open_network(plan):
    """Return a function from pixels to outputs by name.

    `FAKE_CUDA_ENGINES=openvino` selects OpenVINO, for tests in which ONNX Runtime must not load.
    """
    if os.environ.get("FAKE_CUDA_ENGINES") == "openvino":
        core = load_openvino().Core()
        model = core.compile_model(
            core.read_model(plan), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
        )
        return lambda pixels: {port.any_name: value for port, value in model(pixels).items()}
    session = open_session(plan)
    names = [output.name for output in session.get_outputs()]
    return lambda pixels: dict(zip(names, session.run(None, {"pixels": pixels}), strict=True))


class FakeExecutionContext:
    def __init__(self, engine):
        self.engine, self.addresses, self.profile, self.shape = engine, {}, None, None

    def set_optimization_profile_async(self, profile, stream):
        self.profile = profile
        return True

    def set_device_memory(self, address, size):
        assert size >= self.engine.device_memory_size_v2

    def set_input_shape(self, name, shape):
        self.shape = shape
        return name == "rows" or self.profile == (shape[0] > 1)

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        return self.engine.enqueue(self.shape, self.addresses, stream)


class FakeNetworkEngine:
    device_memory_size_v2 = 1024

    def __init__(self, plan, library):
        strategy_name, _, graph = plan.partition(b"\0")
        self.network, self.library = open_network(graph), library
        self.strategy_name = strategy_name.decode()

    def create_execution_context(self, strategy):
        return FakeExecutionContext(self)

    def create_engine_inspector(self):
        layers = json.dumps({"Layers": [{"Inputs": [{"Datatype": "Float"}]}]})
        return SimpleNamespace(get_engine_information=lambda _: layers)

    def enqueue(self, shape, addresses, stream):
        network, library = self.network, self.library
        is_faulty = self.strategy_name in library.faulty_strategies

        def run():
            for name, value in network(view_floats(addresses["pixels"], shape)).items():
                view_floats(addresses[name], value.shape)[:] = (
                    0 if is_faulty else library.distort(value)
                )

        return enqueue_on_host(stream, run) and library.enqueue_succeeds


class FakeCropEngine(FakeNetworkEngine):
    def __init__(self, plan):
        from dualview_plugins.crop_plugin import CropPlugin

        self.maps, fields = json.loads(plan)
        self.plugin = CropPlugin(CropFields(**fields))

    def enqueue(self, shape, addresses, stream):
        size = self.plugin.fields.size
        shapes = [self.maps, (2**26,), shape, (shape[0], 3, size, size), (shape[0], 4)]
        descriptors = [SimpleNamespace(dims=dims) for dims in shapes]
        pointers = [addresses[name] for name in ("maps", "arena", "rows", "pixels", "boxes")]
        self.plugin.on_shape_change(descriptors[:3], descriptors[3:])
        try:
            self.plugin.enqueue(
                descriptors[:3], descriptors[3:], pointers[:3], pointers[3:], 0, stream
            )
        except CudaError:  # TensorRT catches what a plugin raises
            return False
        return True


class FakeTensorRT:
    ExecutionContextAllocationStrategy = SimpleNamespace(USER_MANAGED=None)
    LayerInformationFormat = SimpleNamespace(JSON=None)

    def __init__(self):
        self.__name__, self.__version__ = "tensorrt", "11.0"
        self.builds, self.enqueue_succeeds, self.rejected_plan_count = [], True, 0
        self.distort = lambda output: output
        self.faulty_strategies = set()  # engines that are built with these output zeros
        self.on_build = lambda name, strategy: None  # may raise
        self.destroyed = []  # (type name, whether a CUDA context was current)

    def install(self, set_attribute, set_module):
        if not find_spec("tensorrt"):  # the plugin needs the real base classes
            set_module("tensorrt", importlib.import_module("tensorrt_lean"))
        set_attribute(hardware, "GPU_NODES", (Path("/"),))
        set_attribute(library, "load_tensorrt", lambda: self)
        set_attribute(backend, "load_tensorrt", lambda: self)
        set_attribute(backend, "build_network", self.build_network)
        set_attribute(backend, "build_crop", self.build_crop)

    def track_destruction(self, instance):
        def record_destruction(type_name):
            self.destroyed.append((type_name, not driver.cuCtxGetDevice()[0]))

        weakref.finalize(instance, record_destruction, type(instance).__name__)
        return instance

    def build_network(self, bundle, view, max_batch, gpu, strategy):
        self.builds.append(view)
        self.on_build(view, strategy)
        if strategy == DEFAULT_STRATEGY:
            get_timing_cache_path(self, gpu).touch()
        graph = bundle.read_file(get_graph_role(view, "cpu", bundle.manifest.precision))
        return strategy.name.encode() + b"\0" + graph

    def build_crop(self, config, gpu):
        self.builds.append("crop")
        self.on_build("crop", DEFAULT_STRATEGY)
        maps = GPU_SLOT_COUNT * config.max_batch, config.spec.grid, config.spec.grid
        return json.dumps([maps, vars(config.spec.input) | vars(config.spec.region)]).encode()

    def Runtime(self, logger):
        return self.track_destruction(Runtime(self))


class Runtime:
    def __init__(self, library):
        self.library = library

    def deserialize_cuda_engine(self, plan):
        if self.library.rejected_plan_count:
            self.library.rejected_plan_count -= 1
            return None
        is_crop = plan.startswith(b"[")
        return self.library.track_destruction(
            FakeCropEngine(plan) if is_crop else FakeNetworkEngine(plan, self.library)
        )
