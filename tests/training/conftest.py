import pytest

from dualview_testing.training import reduce_calibration_passes


@pytest.fixture(scope="module")
def fast_calibration():
    with reduce_calibration_passes():
        yield
