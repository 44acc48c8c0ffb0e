"""Builds engines with Polygraphy. Networks are strongly typed: the graphs decide each precision."""

import hashlib
import logging
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dualview.errors import BackendError, GpuMemoryError, get_first_line
from dualview.formats.bundle import Bundle, Precision, get_graph_role
from dualview.formats.spec import View
from dualview.inference.backends.base import ARENA_BYTES, GPU_SLOT_COUNT, InferenceConfig
from dualview.inference.backends.tensorrt.library import is_rtx, load_tensorrt
from dualview.inference.backends.tensorrt.strategies import (
    DEFAULT_STRATEGY,
    BuildStrategy,
    apply_strategy,
)
from dualview.system.cache import get_cache_directory
from dualview_plugins.device import GpuIdentity
from dualview_plugins.layout import ROW_FIELDS

FP8_CAPABILITY = (8, 9)
OUT_OF_MEMORY = re.compile(r"out ?of ?memory|insufficient (device )?memory", re.IGNORECASE)


def get_profile_index(batch_size: int) -> int:
    """Return the optimisation profile for a batch size. Size 1 has its own, for one camera."""
    return 0 if batch_size == 1 else 1


def require_precision_support(precision: Precision, capability: tuple[int, int]) -> None:
    if precision == "fp8" and capability < FP8_CAPABILITY:
        raise BackendError(
            f"FP8 needs compute capability 8.9 or later (Ada, Hopper, Thor), and this GPU has "
            f"{capability[0]}.{capability[1]}; export with --int8 or --fp16"
        )


def get_timing_cache_path(trt: Any, gpu: GpuIdentity) -> Path:
    digest = hashlib.sha256(repr(gpu).encode()).hexdigest()[:16]
    return get_cache_directory("timing") / f"{trt.__name__}-{trt.__version__}-{digest}"


def build_network(
    bundle: Bundle, view: View, max_batch: int, gpu: GpuIdentity, strategy: BuildStrategy
) -> bytes:
    trt = load_tensorrt()
    from polygraphy.backend.trt import NetworkFromOnnxBytes, Profile

    size = bundle.manifest.spec.get_input_format(view).size
    optimal_batch = max_batch if view == "global" else max(2, max_batch // 4)
    ranges = [(1, 1, 1)]  # (min, opt, max), indexed by `get_profile_index`
    if max_batch > 1:
        ranges.append((2, optimal_batch, max_batch))
    profiles = [Profile().add("pixels", *((n, 3, size, size) for n in sizes)) for sizes in ranges]
    graph = bundle.read_file(get_graph_role(view, "tensorrt", bundle.manifest.precision))
    weights = []

    def parse_network() -> Any:
        builder, network, parser = NetworkFromOnnxBytes(graph, strongly_typed=True)()
        weights.extend(apply_strategy(trt, network, strategy))
        return builder, network, parser

    return build_engine(view, parse_network, profiles, gpu, strategy)


def build_crop(config: InferenceConfig, gpu: GpuIdentity) -> bytes:
    """Build an engine that contains only the crop plugin. TensorRT for RTX cannot build it."""
    trt = load_tensorrt()
    spec = config.spec
    from polygraphy.backend.trt import Profile, create_network

    from dualview.inference.backends.cuda.workspace import build_crop_fields
    from dualview_plugins.crop_plugin import NAME, FieldCollection, register

    fields = FieldCollection(build_crop_fields(spec.input, spec.region))
    plugin = register().create_plugin(NAME, fields.collection, trt.TensorRTPhase.BUILD)
    builder, network = create_network(strongly_typed=True)
    inputs = [
        network.add_input(
            "maps", trt.float32, (GPU_SLOT_COUNT * config.max_batch, spec.grid, spec.grid)
        ),
        network.add_input("arena", trt.int32, (ARENA_BYTES // 4,)),
        network.add_input("rows", trt.int32, (-1, len(ROW_FIELDS))),
    ]
    layer = network.add_plugin_v3(inputs, [], plugin)
    for index, name in enumerate(("pixels", "boxes")):
        layer.get_output(index).name = name
        network.mark_output(layer.get_output(index))
    profile = Profile().add("rows", *((n, len(ROW_FIELDS)) for n in (1, 1, config.max_batch)))
    return build_engine("crop", (builder, network), [profile], gpu, DEFAULT_STRATEGY)


def build_engine(
    name: str, network: Any, profiles: list[Any], gpu: GpuIdentity, strategy: BuildStrategy
) -> bytes:
    from polygraphy.backend.trt import CreateConfig, engine_bytes_from_network
    from polygraphy.exception import PolygraphyException

    trt = load_tensorrt()
    timing_cache = get_timing_cache_path(trt, gpu)
    # TensorRT for RTX times nothing while it builds, and a fallback must not reuse old tactics.
    uses_timing_cache = not is_rtx(trt) and strategy == DEFAULT_STRATEGY

    def create_builder_config(builder: Any, parsed_network: Any) -> Any:
        options = {
            "profiles": profiles,
            "progress_monitor": monitor,
            "builder_optimization_level": strategy.optimization_level,
        }
        if is_rtx(trt):
            from polygraphy.backend.tensorrt_rtx import CreateConfigRTX

            builder_config = CreateConfigRTX(compute_capabilities=[gpu.capability], **options)(
                builder, parsed_network
            )
            builder_config.set_flag(
                trt.BuilderFlag.REQUIRE_USER_ALLOCATION
            )  # needed for graph capture
            return builder_config
        load_path = str(timing_cache) if uses_timing_cache and timing_cache.exists() else None
        return CreateConfig(load_timing_cache=load_path, **options)(builder, parsed_network)

    with monitor_progress(trt, name) as monitor, capture_tensorrt_log() as records:
        try:
            save_path = str(timing_cache) if uses_timing_cache else None
            return bytes(
                engine_bytes_from_network(
                    network, create_builder_config, save_timing_cache=save_path
                )
            )
        except PolygraphyException as error:
            message = f"TensorRT cannot build the {name} engine"
            if any(OUT_OF_MEMORY.search(record.getMessage()) for record in records):
                raise GpuMemoryError(f"{message}: the GPU is out of memory") from error
            raise BackendError(f"{message}: {get_first_line(error)}") from error


@contextmanager
def capture_tensorrt_log() -> Iterator[list[logging.LogRecord]]:
    """TensorRT reports the cause of a failed build only in its log."""
    handler = BufferingHandler(sys.maxsize)
    handler.setLevel(logging.ERROR)  # a tactic that is skipped for lack of memory is only a warning
    logger = logging.getLogger("Polygraphy")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


@contextmanager
def monitor_progress(trt: Any, name: str) -> Iterator[Any]:
    """Show a progress bar. Ctrl-C is deferred, since TensorRT ignores a monitor's exceptions."""

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        interrupted = False

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            progress.set_postfix_str(phase, refresh=False)

        def step_complete(self, phase: str, step: int) -> bool:
            progress.update()
            return not self.interrupted

        def phase_finish(self, phase: str) -> None:
            pass

    monitor = Monitor()
    with ExitStack() as stack:
        title = f"building the {name} engine"
        progress = stack.enter_context(tqdm(desc=title, unit=" steps", disable=None, leave=False))
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, lambda *_: setattr(monitor, "interrupted", True))
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        try:
            yield monitor
        finally:
            if monitor.interrupted:
                raise KeyboardInterrupt
