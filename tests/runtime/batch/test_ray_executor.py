"""Worker allocation and the actor, without a cluster. The `batch-cluster` benchmark runs one."""

import os
import pickle
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from dualview.batch import ray_executor
from dualview.batch.ray_executor import RayWorker, WorkerResources, allocate_workers
from dualview.batch.records import FileRequest, JobConfig
from dualview.batch.worker import read_model_digest
from dualview.errors import DualViewError
from dualview.system.hardware import MAX_CORES_VARIABLE, count_usable_cores
from dualview_testing import tiny
from dualview_testing.traps import write_still

NODES = [{"CPU": 5.0}, {"CPU": 16.0, "GPU": 2.0}, {}]


@pytest.mark.parametrize(
    ("allows_gpu", "core_count", "expected"),
    [
        (True, None, (2, 8, 1)),
        (True, 16, (1, 16, 1)),
        (False, None, (21, 1, 0)),
        (False, 4, (5, 4, 0)),
    ],
)
def test_one_worker_per_gpu_or_group_of_cores(allows_gpu, core_count, expected):
    assert allocate_workers(NODES, allows_gpu, core_count) == WorkerResources(*expected)


def test_unschedulable_core_count_is_an_error():
    with pytest.raises(DualViewError, match="no Ray node has 17 cores"):
        allocate_workers(NODES, False, 17)


@pytest.mark.parametrize("address", ["local", "127.0.0.1:6379"])
def test_ray_is_imported_without_telemetry_and_on_loopback(address, monkeypatch):
    monkeypatch.setattr(os, "environ", {"RAY_USAGE_STATS_ENABLED": "1"})
    monkeypatch.setattr(ray_executor, "import_extra", lambda *_: dict(os.environ))
    environment = ray_executor.import_ray(address)
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"


def test_wrong_address_is_reported_at_once(run_batch, cards):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        assert "no head node" in run_batch("cards", "--ray", address).stderr
    assert "must be HOST:PORT" in run_batch("cards", "--ray", "127.0.0.1").stderr


def test_actor_limits_its_cores_and_returns_errors_as_values(monkeypatch):
    monkeypatch.setenv(MAX_CORES_VARIABLE, "99")
    monkeypatch.setattr(ray_executor.cv2, "setNumThreads", lambda _: None)
    write_still("a.jpg", tiny.draw_shape("red", 0))
    model = str(tiny.BUNDLE)
    options = {"backend": "onnxruntime"}
    config = JobConfig(Path.cwd(), model, read_model_digest(model), options, 60, True, None)
    batch = {"task": [pickle.dumps([FileRequest("a.jpg", False, True, (), None)])]}

    def run_actor(**changes):
        return pickle.loads(RayWorker(replace(config, **changes), 1)(batch)["result"][0])

    labels, observations = run_actor()
    assert labels[observations["a.jpg"].detections[0].scores.class_ids[0]] == "red"
    assert count_usable_cores() == 1
    assert "not the model that the job started with" in str(run_actor(model_digest="other"))
    assert "not a directory on this worker" in str(run_actor(root=Path("unmounted")))
