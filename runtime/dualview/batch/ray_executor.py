"""Execution of tasks on Ray Data. The driver keeps the state, so workers only read files."""

import logging
import os
import pickle
import socket
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from unittest.mock import patch

import cv2

from dualview.batch.records import JobConfig, Task, TaskResult
from dualview.batch.worker import Worker
from dualview.errors import DualViewError, get_first_line, import_extra
from dualview.inference.backends.factory import CPU_BACKENDS
from dualview.system.hardware import MAX_CORES_VARIABLE, count_usable_cores
from dualview.system.redaction import redact

log = logging.getLogger(__name__)
LOCAL_ADDRESS = "local"
# Ray Data holds its input in memory, so tasks are submitted in waves. Each restarts the workers.
WAVE_TASKS_PER_WORKER = 500
CONNECT_TIMEOUT_SECONDS = 10
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0"}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # it applies to Linux too


@dataclass(frozen=True)
class WorkerResources:
    worker_count: int
    core_count: int  # per worker
    gpu_count: int  # per worker


class RayWorker:
    """The actor of `map_batches`. Tasks and results are pickled, one in each row."""

    def __init__(self, config: JobConfig, core_count: int) -> None:
        # Ray only counts cores. Without this, every worker would start a thread on each of them.
        os.environ[MAX_CORES_VARIABLE] = str(core_count)
        cv2.setNumThreads(core_count)
        self.config = config
        self.worker: Worker | None = None

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"result": [pickle.dumps(self.run_task(pickle.loads(t))) for t in batch["task"]]}

    def run_task(self, task: Task) -> TaskResult | DualViewError:
        """Return errors as values, because Ray would wrap them in a traceback."""
        try:
            self.worker = self.worker or Worker(self.config)
            return self.worker.run_task(task)
        except DualViewError as error:
            return error


def import_ray(address: str) -> Any:
    """Import Ray without telemetry, and restricted to 127.0.0.1 unless `address` is remote."""
    os.environ.update(NO_TELEMETRY)
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # its core logs notices as errors
    if address == LOCAL_ADDRESS or address.startswith(("127.0.0.1:", "localhost:")):
        os.environ.update(LOOPBACK_ONLY)  # Ray reads it on import
    import_extra("ray.data", "--ray", "ray")
    return import_extra("ray", "--ray", "ray")


@contextmanager
def disable_api_server() -> Iterator[None]:
    """Prevent a head node that starts in this block from querying cloud metadata services.

    Ray's API server does that even without a dashboard and usage statistics, and it has no switch.
    Ray Data does not need the server. If a release renames the method, `patch` raises.
    """
    with patch("ray._private.node.Node.start_api_server"):
        yield


def check_head_node(address: str) -> None:
    """Raise `DualViewError` if nothing listens at HOST:PORT. Ray would retry for many minutes."""
    if address in (LOCAL_ADDRESS, "auto"):
        return
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise DualViewError(f"--ray is {redact(address)!r}; it must be HOST:PORT, or auto")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise DualViewError(f"--ray {address}: no head node: {get_first_line(error)}") from error


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Connect to the cluster at `address`, or start one for `LOCAL_ADDRESS`, and yield `ray`."""
    check_head_node(address)
    ray = import_ray(address)
    options: dict[str, Any] = {}
    if address == LOCAL_ADDRESS:
        # Detection of TPUs also queries a metadata service.
        options = {"num_cpus": count_usable_cores(), "resources": {"TPU": 0}}
    try:
        with disable_api_server():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise DualViewError(f"--ray {redact(address)}: {get_first_line(error)}") from error
    try:
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        yield ray
    except ray.exceptions.RayError as error:
        raise DualViewError(
            f"the Ray job failed: {get_first_line(error)}; repeat the command to resume"
        ) from error
    finally:
        ray.shutdown()


def allocate_workers(
    nodes: list[dict[str, float]], allows_gpu: bool, requested_core_count: int | None
) -> WorkerResources:
    """Return one worker for each GPU in `nodes`, or else one for each group of cores.

    Raises:
        DualViewError: No node has `requested_core_count` cores.
    """
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    gpu_sizes = [(cpus, gpus) for cpus, gpus in sizes if gpus and allows_gpu]
    default_count = min((cpus // gpus for cpus, gpus in gpu_sizes), default=1)
    core_count = requested_core_count or max(1, default_count)
    if gpu_sizes:
        worker_count = sum(min(gpus, cpus // core_count) for cpus, gpus in gpu_sizes)
    else:
        worker_count = sum(cpus // core_count for cpus, _ in sizes)
    if not worker_count:
        raise DualViewError(f"no Ray node has {core_count} cores; lower --worker-cores")
    return WorkerResources(worker_count, core_count, 1 if gpu_sizes else 0)


def run_tasks_on_ray(
    config: JobConfig, tasks: Iterable[Task], address: str, core_count: int | None
) -> Generator[TaskResult, None, None]:
    """Yield the result of each task, in any order. Ray repeats the tasks of a worker that dies."""
    device, backend = config.load_options["device"], config.load_options["backend"]
    with connect_to_ray(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        allows_gpu = device != "cpu" and backend not in CPU_BACKENDS
        resources = allocate_workers(nodes, allows_gpu, core_count)
        # An explicit device never falls back to the CPU, which a worker would do unnoticed.
        device = device or ("cuda" if resources.gpu_count else "cpu")
        config = replace(config, load_options=config.load_options | {"device": device})
        log.info(
            "model %s, Ray workers: %d, cores per worker: %d, GPUs per worker: %d",
            *(config.model, resources.worker_count, resources.core_count, resources.gpu_count),
        )
        rows = ({"task": pickle.dumps(task)} for task in tasks)
        while wave := list(islice(rows, WAVE_TASKS_PER_WORKER * resources.worker_count)):
            dataset = ray.data.from_items(wave, override_num_blocks=len(wave)).map_batches(
                RayWorker,
                fn_constructor_args=(config, resources.core_count),
                batch_size=1,
                num_cpus=resources.core_count,
                num_gpus=resources.gpu_count,
                compute=ray.data.ActorPoolStrategy(
                    # A minimum of 1 lets the job run if a node is lost or another job holds cores.
                    min_size=1,
                    initial_size=min(resources.worker_count, len(wave)),
                    max_size=resources.worker_count,
                    max_tasks_in_flight_per_actor=2,
                ),
            )
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
                for result in map(pickle.loads, batch["result"]):
                    if isinstance(result, DualViewError):
                        raise result
                    yield result
