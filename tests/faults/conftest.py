from contextlib import closing

import pytest

from tests.support.daemons import Kafka, Redis
from tests.support.processes import SMALL_ARMS, System
from tests.support.servers import BACK_ENDS, back_end, need_servers


@pytest.fixture(params=BACK_ENDS)
def system(request, tmp_path):
    with (
        back_end(request.param) as stores,
        closing(System(tmp_path, arms=SMALL_ARMS, **stores)) as system,
    ):
        yield system


@pytest.fixture
def embedded(tmp_path):
    with closing(System(tmp_path, arms=SMALL_ARMS)) as system:
        yield system


@pytest.fixture
def own_kafka(tmp_path):
    """A broker to kill; not yet started."""
    need_servers()
    broker = Kafka(tmp_path / "kafka")
    yield broker
    broker.kill()


@pytest.fixture
def own_redis(tmp_path):
    need_servers()
    with Redis(tmp_path / "redis") as server:
        yield server
