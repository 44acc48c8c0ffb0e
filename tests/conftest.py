import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import dualview
from dualview_testing import tiny

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Run the short runtime tests last, so that the xdist workers finish at about the same time."""
    runtime_directory = Path(__file__).parent / "runtime"
    items.sort(key=lambda item: item.path.is_relative_to(runtime_directory))


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    os.environ["DUALVIEW_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def reset_environment(tmp_path, monkeypatch):
    """Start each test in an empty working directory, with unconfigured loggers."""
    monkeypatch.chdir(tmp_path)
    for package in ("dualview", "dualview_training", "dualview_export"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("DUALVIEW_TEST_DATA")):
        pytest.skip("DUALVIEW_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return tiny.write_shapes(tmp_path_factory.mktemp("shapes"), 20, seed=1)


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    tiny.write_timm_directory(directory := tmp_path_factory.mktemp("tiny"))
    return directory


@pytest.fixture
def classifier():
    with dualview.load(tiny.BUNDLE, device="cpu") as tiny_classifier:
        yield tiny_classifier
