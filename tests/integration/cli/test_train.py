"""`dv-train` in subprocesses: resuming after a kill, and distributed training."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dualview.models.checkpoints import load_checkpoint
from dualview_testing.support import (
    build_command_line,
    find_free_port,
    run_command,
    start_process,
    wait_until,
)
from dualview_testing.training import build_training_options, reduce_calibration_passes
from dualview_training.calibration import calibration_data


@pytest.fixture(autouse=True)
def fast_calibration():
    with reduce_calibration_passes():
        yield


@pytest.fixture
def options(backbone):
    return build_training_options(backbone)


def load_weights(directory):
    return load_checkpoint(Path(directory)).state_dict()


def test_resumed_run_equals_an_uninterrupted_run(shapes, options):
    arguments = [shapes, *options, "--epochs", 6]
    with start_process(build_command_line("train", *arguments), stderr=subprocess.DEVNULL):
        wait_until(Path("dv-checkpoint-run/state.safetensors").exists, 120)
    assert not Path("dv-checkpoint").exists()
    assert "pass --resume or --overwrite" in run_command("train", *arguments).stderr
    assert (
        "seed was 0 and is now 1"
        in run_command("train", *arguments, "--resume", "--seed", 1).stderr
    )
    resumed = run_command("train", *arguments, "--resume", "--workers", 1)
    assert "epoch 6/6" in resumed.stderr and "epoch 1/6" not in resumed.stderr
    run_command("train", *arguments, "--out", "uninterrupted")
    torch.testing.assert_close(
        load_weights("dv-checkpoint"), load_weights("uninterrupted"), rtol=0, atol=0
    )
    for extra_options in ([], ["--resume"]):
        assert (
            "holds a finished checkpoint" in run_command("train", *arguments, *extra_options).stderr
        )


def test_two_processes_match_a_single_process(shapes, options, monkeypatch):
    arguments = [shapes, *options, "--epochs", 1, "--no-enhancement"]
    # In FP32, so that only the order of sums differs.
    force_fp32 = "import dualview_training.engine.forward as v; v.has_bfloat16 = lambda _: False; "
    monkeypatch.setattr("dualview_training.engine.forward.has_bfloat16", lambda _: False)
    pass_count = calibration_data.MAX_VALIDATION_PASSES
    reduce_passes = (
        "import dualview_training.calibration.calibration_data as c; "
        f"c.MAX_VALIDATION_PASSES = {pass_count}; "
    )
    python, flag, program, *rest = build_command_line("train", *arguments)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    subprocess.run(
        [*torchrun, *loopback, python, flag, force_fp32 + reduce_passes + program, *rest],
        check=True,
    )
    run_command("train", *arguments, "--out", "alone")
    distributed, single = load_weights("dv-checkpoint"), load_weights("alone")
    for name in ("global_head.weight", "local_head.weight", "encoder.blocks.1.mlp.fc1.weight"):
        torch.testing.assert_close(distributed[name], single[name], rtol=0, atol=1e-4)
