"""A Redis that changes its primary, or comes back with an older copy."""

import json
from contextlib import closing, suppress

import pytest
import redis

from adbandit.core.config import make_settings
from adbandit.core.errors import Unavailable
from adbandit.storage import Catalog, Publisher, open_registry
from tests.support import cluster
from tests.support.daemons import Redis
from tests.support.processes import SMALL_ARMS, System, eventually
from tests.support.servers import need_servers
from tests.support.stores import publish

pytestmark = pytest.mark.servers


@pytest.fixture
def server(tmp_path):
    need_servers()
    with Redis(tmp_path / "redis") as server:
        yield server


def save(server):
    with redis.Redis.from_url(server.url) as client:
        client.save()


def set_back(server):
    server.kill()
    server.start()


@pytest.mark.parametrize("order", ["pin", "rollback", "unpin"])
def test_a_trainer_gives_an_older_copy_the_newer_orders_and_numbers(server, tmp_path, order):
    settings = make_settings({"data_dir": tmp_path, "registry": server.url})
    with Publisher(settings, "a") as publisher:
        registry = publisher.registry
        for _ in range(3):
            publish(publisher)
        if order == "unpin":
            registry.pin("a", 1)
        save(server)
        publish(publisher)
        if order == "rollback":
            registry.amend("a", lambda catalog: catalog.rolling_back(2))
        else:
            registry.pin("a", 2) if order == "pin" else registry.unpin("a")
        publisher.copy_to_disk()
        before = registry.catalog("a")
    set_back(server)
    with redis.Redis.from_url(server.url) as client:
        client.delete("adbandit:{a}:lease")  # or it would take its time to run out
    with Publisher(settings, "a") as publisher:
        after = publisher.catalog()
        for field in ("serving", "pinned", "resume_from"):
            assert getattr(after, field) == getattr(before, field)
        assert bool(after.find(3).held) == (order == "rollback")
        assert (publisher.restore(bytes), publisher.next_version()) == (b"checkpoint 4", 5)


@pytest.mark.slow
def test_with_no_trainer_a_ranker_keeps_the_pin_and_gives_it_back(server, tmp_path):
    with closing(System(tmp_path, arms=SMALL_ARMS, registry=server.url)) as system:
        ranker, trainer = system.start("ranker"), system.start("trainer")
        ranker.play("a", 50)
        first = ranker.wait_trained(50, 10)
        ranker.play("b", 50)
        ranker.wait_trained(100, 20)
        assert trainer.stop() == 0
        save(server)
        assert system.start("models", "pin", first).popen.wait(60) == 0
        eventually(lambda: ranker.arm()["model_version"] == first)
        set_back(server)
        with system.registry() as registry:
            eventually(lambda: registry.catalog("default").pinned)
            assert registry.catalog("default").serving == first
        assert ranker.rank("c")["model_version"] == first


def test_a_pin_from_before_orders_had_dates_outlives_an_older_copy():
    versions = [{"version": n, "created": n, "trained": {}} for n in (1, 2)]
    old, new = (
        Catalog.from_bytes(json.dumps({"versions": versions, **fields}).encode(), "a")
        for fields in ({"revision": 5, "serving": 2}, {"revision": 6, "serving": 1, "pinned": True})
    )
    for merged in (old.merged(new), new.merged(old)):
        assert (merged.serving, merged.pinned) == (1, True)


@pytest.mark.slow
def test_sentinel_with_a_password_finds_the_new_primary(tmp_path, request):
    need_servers()
    servers = cluster.redis_under_sentinel(tmp_path, "requirepass s3cret")
    request.addfinalizer(lambda: cluster.stop(servers))
    cluster.start(servers)
    url = cluster.addresses(servers)["registry"]
    with (
        closing(open_registry(make_settings({"registry": url}))) as registry,
        pytest.raises(Unavailable, match="Sentinels"),
    ):
        registry.catalog("a")
    url += "?sentinel_password=s3cret"
    stores = {"data_dir": tmp_path, "registry": url, "trainer": {"lease": "2m"}}
    with (
        Publisher(make_settings(stores), "a") as publisher,
        redis.Redis(port=servers["sentinel-1"].port, password="s3cret") as sentinel,
        redis.Redis(port=servers["redis-1"].port) as first,
    ):
        publish(publisher)

        def fail_over():
            with suppress(redis.ResponseError):  # until it knows the replica
                return sentinel.execute_command("SENTINEL", "FAILOVER", cluster.MASTER)

        eventually(fail_over)

        def deposed():
            with suppress(redis.ConnectionError):
                return first.info("replication")["role"] == "slave"

        eventually(deposed)

        def published():
            with suppress(Unavailable):
                return publish(publisher)

        version = eventually(published)
    with redis.Redis(port=servers["redis-2"].port) as second:
        assert second.get(f"adbandit:{{a}}:snapshot:{version}") == b"model %d" % version


def test_a_primary_that_turns_read_only_is_named_and_then_used_again(server, tmp_path):
    settings = make_settings({"data_dir": tmp_path, "registry": server.url})
    with (
        Redis(tmp_path / "other") as other,
        redis.Redis.from_url(server.url) as client,
        closing(open_registry(settings)) as registry,
    ):
        registry.reserve("a", 1)
        client.replicaof("127.0.0.1", other.port)
        with pytest.raises(Unavailable, match="read only"):
            registry.reserve("a", 2)
        client.replicaof("NO", "ONE")
        registry.reserve("a", 3)
        assert registry.last_version("a") == 3
