"""The TensorRT backend. It builds engines, validates them on the probe and caches them."""

import json
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dualview.errors import BackendError, GpuMemoryError, get_first_line
from dualview.formats.bundle import PROBE, Bundle, get_graph_role
from dualview.formats.spec import View
from dualview.inference.backends.base import ARENA_BYTES, BackendInfo, InferenceConfig
from dualview.inference.backends.cuda.backend import CudaBackend
from dualview.inference.backends.cuda.validation import check_crop, check_network
from dualview.inference.backends.tensorrt.builder import (
    build_crop,
    build_network,
    get_profile_index,
    get_timing_cache_path,
    require_precision_support,
)
from dualview.inference.backends.tensorrt.engine_cache import load_or_build_engine
from dualview.inference.backends.tensorrt.library import is_rtx, load_tensorrt, require_support
from dualview.inference.backends.tensorrt.strategies import (
    BUILD_STRATEGIES,
    DEFAULT_STRATEGY,
    BuildStrategy,
)
from dualview.inference.reference_outputs import ReferenceOutputs
from dualview.system.cache import get_cache_directory, load_or_build
from dualview_plugins.device import DeviceArray, Work
from dualview_plugins.errors import CudaError

log = logging.getLogger(__name__)
BUILD_VERSION = 3  # part of the cache key; increment it when the builder's settings change


class TensorRTBackend(CudaBackend):
    def __init__(self, bundle: Bundle, config: InferenceConfig, device_index: int) -> None:
        self.bundle = bundle
        self.trt = load_tensorrt()
        self.runtime: Any = None
        self.engines: dict[str, Any] = {}
        self.strategies: dict[View, BuildStrategy] = {}
        self.runtime_configs: dict[str, tuple[Any, Any]] = {}
        self.contexts: list[Any] = []
        self.scratch: DeviceArray | None = None
        super().__init__(config, device_index)

    def load_networks(self) -> None:
        from polygraphy.backend.trt import get_trt_logger

        self.gpu = self.workspace.device.query_identity()
        precision = self.bundle.manifest.precision
        require_support(self.trt, self.gpu.capability)
        require_precision_support(precision, self.gpu.capability)
        name = "tensorrt-rtx" if is_rtx(self.trt) else "tensorrt"
        device = f"cuda:{self.workspace.device.index} ({self.gpu.name})"
        self.info = BackendInfo(f"{name} {self.trt.__version__}", device, precision)
        self.runtime = self.trt.Runtime(get_trt_logger())
        for view in self.config.spec.views:
            self.strategies[view] = self.load_view_engine(view)
        if precision == "fp16" and all(strategy.fp32 for strategy in self.strategies.values()):
            self.info = replace(self.info, precision="fp32")
        if self.config.spec.dual_view and not is_rtx(self.trt):
            self.load_crop_engine()

    def load_view_engine(self, view: View) -> BuildStrategy:
        """Load the view's engine from the first strategy that passes the probe, and return that."""
        manifest = self.bundle.manifest
        roles = get_graph_role(view, "tensorrt", manifest.precision), PROBE
        digests = [manifest.files[role].sha256 for role in roles]
        check = partial(self.check_network, view)
        failures: list[str] = []
        for strategy in BUILD_STRATEGIES:
            if strategy.fp32 and manifest.precision == "fp32":
                continue
            build = partial(
                build_network, self.bundle, view, self.config.max_batch, self.gpu, strategy
            )
            if failure := self.load_engine(view, strategy, digests, build, check):
                failures.append(failure)
                continue
            if failures:
                message = "the %s engine is built with %s, which may be slower, because %s"
                log.warning(message, view, strategy.name, failures[0])
            return strategy
        raise BackendError(
            f"{failures[0]}. {len(failures) - 1} more conservative builds failed too. Unless "
            "memory was the cause, they are not repeated until TensorRT, the GPU or the bundle "
            f"changes, or you delete {get_cache_directory('engines')}"
        )

    def load_crop_engine(self) -> None:
        """Load the plugin's engine or, if that fails, validate launching its kernels directly."""
        from dualview_plugins.crop_plugin import VERSION, register

        register()
        spec = self.config.spec
        source_key = VERSION, ARENA_BYTES, spec.grid, spec.input, spec.region

        def build() -> bytes:
            try:
                return build_crop(self.config, self.gpu)
            except (AttributeError, RuntimeError, TypeError) as error:
                # The bindings return None for a layer that TensorRT rejects, or raise one of these.
                message = f"TensorRT rejects the crop plugin: {get_first_line(error)}"
                raise BackendError(message) from error

        check = partial(check_crop, self.workspace, self.bind_crop)
        if failure := self.load_engine("crop", DEFAULT_STRATEGY, source_key, build, check):
            check()
            log.warning("launching the crop kernels directly, without the plugin: %s", failure)

    def check_network(self, view: View) -> None:
        probe = ReferenceOutputs.from_bytes(self.bundle.read_file(PROBE), self.config.spec)
        tolerance = self.bundle.manifest.probe_tolerance[view]
        check_network(self.workspace, partial(self.bind_network, view), view, probe, tolerance)

    def load_engine(
        self,
        name: str,
        strategy: BuildStrategy,
        source_key: object,
        build: Callable[[], bytes],
        check: Callable[[], None],
    ) -> str | None:
        """Put a validated engine in `self.engines[name]`, or return why there is none."""

        def deserialize(plan: bytes) -> bool:
            engine = self.runtime.deserialize_cuda_engine(plan)
            if engine is not None:
                self.engines[name] = engine
            return engine is not None

        def build_and_validate() -> bytes:
            message = "building the %s engine with %s; this is done once, and can take minutes"
            log.info(message, name, strategy.name)
            try:
                plan = build()
                if not deserialize(plan):
                    # TensorRT gives no reason. This type keeps the failure out of the cache.
                    raise GpuMemoryError(
                        f"{self.info.backend} cannot run on {self.info.device}; "
                        "the GPU may be out of memory"
                    )
                check()
            except (BackendError, CudaError):
                # The next build would otherwise choose the same tactics.
                get_timing_cache_path(self.trt, self.gpu).unlink(missing_ok=True)
                raise
            return plan

        buckets = self.workspace.buckets  # the engine is validated at these batch sizes
        key = BUILD_VERSION, name, strategy, source_key, buckets, self.info.backend, self.gpu
        # If a fault has corrupted the context, raise here and do not cache it as a build failure.
        self.workspace.compute.wait()
        if failure := load_or_build_engine(key, deserialize, build_and_validate):
            self.discard_engine(name)
            return failure
        if is_rtx(self.trt):
            # TensorRT for RTX compiles kernels for each new batch size. The check runs every size,
            # and caching the kernels prevents stalls in later processes.
            kernel_cache = self.get_runtime_config(name)[1]

            def compile_kernels() -> tuple[bytes, bool]:
                check()
                return bytes(kernel_cache.serialize()), True

            load_or_build(
                "compiled",
                key,
                lambda data: kernel_cache.deserialize(data) or None,
                compile_kernels,
            )
        self.contexts.clear()  # the check's graphs are never replayed
        return None

    def discard_engine(self, name: str) -> None:
        self.workspace.compute.wait()
        self.contexts.clear()
        self.runtime_configs.pop(name, None)
        self.engines.pop(name, None)

    def bind_network(self, view: View, batch_size: int) -> Work:
        tensors = self.workspace.get_network_outputs(view, batch_size)
        tensors["pixels"] = self.workspace.get_network_input(view, batch_size)
        return self.bind_engine(view, get_profile_index(batch_size), "pixels", tensors)

    def bind_crop(self, batch_size: int) -> Work:
        if "crop" not in self.engines:
            return super().bind_crop(batch_size)
        return self.bind_engine(
            "crop", 0, "rows", vars(self.workspace.get_crop_tensors(batch_size))
        )

    def bind_engine(
        self, name: str, profile: int, dynamic_input: str, tensors: dict[str, DeviceArray]
    ) -> Work:
        """Return a function that enqueues the engine `name` on `tensors`.

        A CUDA graph captures the state of its execution context, so each binding gets its own
        context. All contexts share one scratch buffer.
        """
        stream = self.workspace.compute.handle
        context = self.create_context(name)
        self.contexts.append(context)
        scratch_bytes = max(engine.device_memory_size_v2 for engine in self.engines.values())
        if self.scratch is None or self.scratch.nbytes < scratch_bytes:
            self.scratch = self.workspace.device.empty((scratch_bytes,), np.uint8)
        try:
            context.set_optimization_profile_async(profile, stream)
        except RuntimeError as error:
            raise BackendError(
                f"the {name} engine rejected optimisation profile {profile}: {error}"
            ) from error
        context.set_device_memory(self.scratch.address, self.scratch.nbytes)
        accepted = [context.set_input_shape(dynamic_input, tensors[dynamic_input].shape)]
        accepted += [
            context.set_tensor_address(key, array.address) for key, array in tensors.items()
        ]
        if not all(accepted):
            raise BackendError(f"the {name} engine rejected its input shape or tensor addresses")

        def enqueue() -> None:
            if not context.execute_async_v3(stream):
                raise BackendError(f"the {name} engine failed to run")

        return enqueue

    def get_runtime_config(self, name: str) -> tuple[Any, Any]:
        """Return an engine's runtime configuration and kernel cache, for TensorRT for RTX."""
        if name not in self.runtime_configs:
            trt = self.trt
            runtime_config = self.engines[name].create_runtime_config()
            strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
            runtime_config.set_execution_context_allocation_strategy(strategy)
            # With lazy specialisation, a graph would permanently capture the slow generic kernels.
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            runtime_config.dynamic_shapes_kernel_specialization_strategy = eager
            runtime_config.set_runtime_cache(kernel_cache := runtime_config.create_runtime_cache())
            self.runtime_configs[name] = runtime_config, kernel_cache
        return self.runtime_configs[name]

    def create_context(self, name: str) -> Any:
        strategy = self.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context_options = self.get_runtime_config(name)[0] if is_rtx(self.trt) else strategy
        context = self.engines[name].create_execution_context(context_options)
        if context is None:
            raise GpuMemoryError(
                f"cannot create the {name} engine's execution context: the GPU is out of memory"
            )
        return context

    def count_layer_precisions(self) -> dict[str, dict[str, int]]:
        """Return each engine's layer counts by input data type."""
        as_json = self.trt.LayerInformationFormat.JSON
        return {
            name: count_precisions(engine.create_engine_inspector().get_engine_information(as_json))
            for name, engine in self.engines.items()
        }

    def get_details(self) -> dict[str, object]:
        builds = {view: strategy.name for view, strategy in self.strategies.items()}
        return super().get_details() | {
            "builds": builds,
            "layer_precisions": self.count_layer_precisions(),
        }

    def release_networks(self) -> None:
        """Destroy each object before the object that created it, as TensorRT requires."""
        self.contexts.clear()
        self.runtime_configs.clear()
        self.engines.clear()
        self.runtime = None


def count_precisions(information: str) -> dict[str, int]:
    inputs = (layer.get("Inputs") for layer in json.loads(information)["Layers"])
    data_types = (
        tensors[0].get("Datatype") or tensors[0]["Format/Datatype"] for tensors in inputs if tensors
    )
    return dict(Counter(data_types))
