"""`make gpu-report` on the fake CUDA driver. `make test` runs the `tests` step separately."""

import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import gpu_report
from dualview_testing.support import ROOT


def run_on_fake_driver(*arguments):
    report_command = [sys.executable, "-m", "benchmarks.gpu_report", "--no-install", "--quick"]
    options = ["--out", Path("report.md").resolve(), "--size", 64, *arguments]
    command = [
        sys.executable,
        "-m",
        "dualview_testing.fake_cuda",
        "--run",
        *report_command,
        *map(str, options),
    ]
    return subprocess.run(command, cwd=ROOT).returncode, Path("report.md").read_text()


def test_every_step_runs_on_the_fake_driver(backbone):
    steps = [name for name in gpu_report.STEPS if name not in ("install", "tests")]
    status, report = run_on_fake_driver("--backbone", backbone, *steps)
    assert (status, re.findall(r"^- (\S+): passed", report, re.M)) == (0, steps), report
    assert "device cuda:0 (fake GPU)" in report and "Region and crop" in report
    assert str(ROOT) not in report


def test_report_continues_after_failure_or_timeout_and_keeps_earlier_steps(monkeypatch, capsys):
    def create_step(*command):
        return lambda _: iter([list(command)]), 1

    steps = {
        "a": create_step("false"),
        "b": create_step("sleep", 60),
        "c": create_step("nothing"),
        "d": create_step("true"),
    }
    monkeypatch.setattr(gpu_report, "STEPS", steps)
    monkeypatch.setattr(sys, "exit", print)
    monkeypatch.setenv("PYTHONPATH", "")
    started_at = time.monotonic()
    for arguments in (["--seconds", "3"], ["d"]):
        monkeypatch.setattr(sys, "argv", ["gpu_report", *arguments])
        gpu_report.main()
    assert time.monotonic() - started_at < 10
    assert re.findall(r"^\d$", capsys.readouterr().out, re.M) == ["1", "0"]
    statuses = re.findall(r"^- \w: (.*) in \d+ s", Path("gpu-report.md").read_text(), re.M)
    assert statuses == [
        "FAILED (exit status 1)",
        "FAILED (timed out)",
        "FAILED (cannot start: No such file or directory)",
        "passed",
    ]


def test_install_step_requests_full_tensorrt(tmp_path):
    commands = gpu_report.StepCommands(tmp_path, None, [], None, 224, False).install_packages()
    assert [str(command[-1]).removeprefix(str(ROOT)) for command in commands] == [
        "",
        "[tensorrt]",
        "[gpu-report]",
    ]
