"""Training with a full disk, too little shared memory, few cores or a missing image."""

import resource
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from dualview.datasets import Sample, read_dataset
from dualview.errors import DataError, SourceError
from dualview.models import devices
from dualview.models.checkpoints import load_checkpoint
from dualview_testing import tiny
from dualview_testing.support import run_command
from dualview_training import pipeline
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.data import loader
from dualview_training.data.loader import BatchDataset, load_batches


@contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` fail, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.slow
@pytest.mark.usefixtures("fast_calibration")
def test_full_disk_gives_a_one_line_error_and_keeps_completed_epochs(shapes, backbone, monkeypatch):
    command = ["train", shapes, "--backbone", backbone, "--size", 64, "--epochs", 1]
    command += ["--single-view", "--device", "cpu"]
    save = pipeline.save_checkpoint

    def save_on_a_full_disk(*arguments):
        with limit_file_size(0):
            save(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "save_checkpoint", save_on_a_full_disk)
        assert "repeat the command with --resume" in run_command(*command).stderr
    assert run_command(*command, "--resume").exit_code == 0
    for max_bytes, name in [(0, "tfevents"), (10_000, "state.safetensors")]:
        with limit_file_size(max_bytes):
            result = run_command(*command, "--out", "other")
        last_line = result.stderr.splitlines()[-1]
        assert result.exit_code == 1 and name in last_line and "cannot be written" in last_line


def test_worker_errors_are_raised_without_a_traceback(shapes, monkeypatch):
    # Only a forked worker inherits the file size limit; Python 3.14 defaults to a fork server.
    monkeypatch.setattr(loader, "DataLoader", partial(DataLoader, multiprocessing_context="fork"))
    spec = load_checkpoint(tiny.CHECKPOINT).spec
    with pytest.raises(SourceError, match=r"^gone\.png: No such file"):
        list(
            load_batches(
                BatchDataset([Sample(Path("gone.png"), "red")], spec, 0, Augmentation()),
                [[(0, 0)]],
                1,
            )
        )
    with pytest.raises(DataError, match="not enough shared memory"), limit_file_size(10_000):
        list(
            load_batches(
                BatchDataset(read_dataset(shapes), spec, 0, Augmentation()), [[(None, 0)]], 1
            )
        )


def test_thread_and_worker_counts_are_limited_to_the_usable_cores(monkeypatch):
    monkeypatch.setattr(devices, "count_usable_cores", lambda: 1)
    monkeypatch.setattr(pipeline, "count_usable_cores", lambda: 5)
    assert pipeline.get_default_worker_count(torch.device("cuda")) == 4
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        monkeypatch.setenv("OMP_NUM_THREADS", "2")
        devices.select_device("cpu")
        assert torch.get_num_threads() == 2
        monkeypatch.delenv("OMP_NUM_THREADS")
        devices.select_device("cpu")
        assert torch.get_num_threads() == 1
    finally:
        torch.set_num_threads(before)
