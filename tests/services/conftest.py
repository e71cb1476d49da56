from contextlib import closing

import pytest

from tests.support.processes import SMALL_ARMS, System


@pytest.fixture
def system(tmp_path):
    # No test here waits for a lease, and one lost in a stall would have events read twice.
    with closing(System(tmp_path, arms=SMALL_ARMS, trainer={"lease": "1m"})) as system:
        yield system


@pytest.fixture(scope="module")
def shared_system(tmp_path_factory):
    """For the tests of one module that can use the same process."""
    with closing(System(tmp_path_factory.mktemp("system"), arms=SMALL_ARMS)) as system:
        yield system
