import pytest

from dualview_testing.service import start_service


@pytest.fixture(scope="module")
def client():
    """A client of a server that the module's tests share."""
    with start_service() as service:
        yield service.client
