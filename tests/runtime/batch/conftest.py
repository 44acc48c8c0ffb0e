import shutil
from functools import partial

import pytest

from dualview.batch import worker
from dualview_testing import tiny
from dualview_testing.fake_backend import create_fake_classifier
from dualview_testing.support import run_command
from dualview_testing.traps import write_burst


@pytest.fixture
def run_batch(monkeypatch):
    """Return a function that runs `dv-batch` with the fake networks. `--model` only names them."""
    monkeypatch.setattr(
        worker, "load", lambda _, closed_set, **options: create_fake_classifier(closed_set)
    )
    return partial(run_command, "batch", "--model", tiny.BUNDLE, "--out", "out.csv")


@pytest.fixture(scope="session")
def site_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    write_burst(directory, 0, [None, None])
    write_burst(directory, 1, [("red", 60, 60, 14), ("red", 150, 70, 14), None])
    write_burst(directory, 2, [("unknown", 120, 70, 16)])
    write_burst(directory, 3, [None])
    return directory


@pytest.fixture
def cards(site_template):
    """Create `cards/north`, whose four sequences are empty, red, unknown and empty."""
    shutil.copytree(site_template, "cards/north")
