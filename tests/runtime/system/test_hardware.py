import os
from pathlib import Path

import pytest

from dualview.inference.backends import onnx_runtime
from dualview.system import hardware


@pytest.fixture
def write_cgroups(monkeypatch):
    """Simulate 64 cores, and return a function that writes the process's cgroup files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(hardware, "CGROUP_ROOT", Path("groups"))
    monkeypatch.setattr(hardware, "PROCESS_CGROUPS", Path("membership"))

    def write(membership, files):
        Path("membership").write_text(membership)
        for name, text in files.items():
            Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
            Path("groups", name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("membership", "files", "expected_count"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "50000 100000\n", "a/b/cpu.max": "max 100000\n"}, 1),
        (
            "3:cpu,cpuacct:/docker/x\n2:memory:/docker/x\n",
            {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            2,
        ),
    ],
)
def test_cpu_quota_limits_usable_cores(write_cgroups, membership, files, expected_count):
    write_cgroups(membership, files)
    assert hardware.count_usable_cores() == expected_count


def test_onnx_runtime_thread_count_respects_cpu_quota(write_cgroups):
    write_cgroups("0::/\n", {"cpu.max": "300000 100000\n"})
    session = onnx_runtime.open_session(onnx_runtime.INTEGER_PRODUCT)
    assert session.get_session_options().intra_op_num_threads == 3
