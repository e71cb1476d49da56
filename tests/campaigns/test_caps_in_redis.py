from contextlib import closing

import pytest

from adbandit.campaigns.serving.cap_stores import RedisCaps
from adbandit.campaigns.serving.caps import Caps
from tests.support.daemons import Redis
from tests.support.processes import eventually
from tests.support.servers import need_servers

pytestmark = pytest.mark.servers


class Counting(RedisCaps):
    reads = 0

    def get(self, user):
        self.reads += 1
        return super().get(user)


@pytest.fixture
def server(tmp_path):
    need_servers()
    with Redis(tmp_path) as made:
        yield made


@pytest.fixture
def store(server):
    with closing(Counting(f"{server.url}?socket_timeout=2")) as made:
        yield made


def test_of_two_requests_that_read_the_same_count_only_one_is_counted(store):
    first, second = (Caps(store).of(b"user", request, 0) for request in (1, 2))
    assert first.claim([("c", 60)]) and not second.claim([("c", 60)])
    assert Caps(store).of(b"user", 3, 0).room("c", (3, 60)) == 2


def test_only_one_request_waits_for_a_frozen_redis(server, store):
    caps = Caps(store)
    server.freeze()
    assert not any(caps.of(b"user", request, 0) for request in range(100))
    assert store.reads == 1 and "cannot use Redis" in caps.fault
    server.thaw()
    eventually(lambda: caps.probe(0) or caps.of(b"user", 0, 0))


def test_the_loss_of_even_the_first_count_is_noticed(server, store):
    assert store.swap(b"user", store.get(b"user"), b"count", 0, 60)
    server.kill()
    server.start()
    caps = Caps(store)
    eventually(lambda: caps.probe(0) or caps.of(b"user", 0, 0))
    assert store.losses == 1
