import random
from contextlib import closing

import pytest
import redis

from adbandit.core.config import make_settings
from adbandit.core.errors import ConfigError, FormatError, Unavailable
from adbandit.storage import LeaseHeld, LeaseLost, Publisher, open_registry
from tests.support.daemons import Redis, free_port
from tests.support.servers import back_end, need_servers
from tests.support.stores import publish


@pytest.fixture
def settings(tmp_path):
    with back_end("kafka+redis") as stores:
        yield make_settings({"data_dir": tmp_path / "first", **stores})


@pytest.fixture
def elsewhere(settings, tmp_path):
    return settings.model_copy(update={"data_dir": tmp_path / "second"})


@pytest.fixture
def server(settings):
    with redis.Redis.from_url(settings.registry.get_secret_value()) as server:
        yield server


@pytest.mark.servers
def test_an_emptied_redis_gets_back_checkpoint_counter_and_pin(settings, registry, server):
    with Publisher(settings, "default") as publisher:
        for _ in range(3):
            publish(publisher)
        registry.pin("default", 2)
        publisher.copy_to_disk()
        server.flushdb()
        with pytest.raises(LeaseLost):
            publish(publisher)
    with Publisher(settings, "default") as publisher:
        assert registry.checkpoint("default") == b"checkpoint 3"
        assert publish(publisher) > 3
    catalog = registry.catalog("default")
    assert (catalog.serving, catalog.pinned) == (2, True)
    assert registry.snapshot("default", 2) == b"model 2"


@pytest.mark.servers
def test_a_standby_keeps_a_copy_too(settings, elsewhere, server):
    standby = Publisher(elsewhere, "default")
    with Publisher(settings, "default") as active:
        publish(active)
        with pytest.raises(LeaseHeld):
            standby.__enter__()
        standby.copy_to_disk()
    server.flushdb()
    with standby:
        assert (standby.restore(bytes), standby.next_version()) == (b"checkpoint 1", 2)


@pytest.mark.servers
def test_an_old_disk_does_not_undo_later_work(settings, elsewhere):
    for where in (settings, elsewhere):
        with Publisher(where, "default") as publisher:
            publish(publisher)
    with Publisher(settings, "default") as publisher:
        assert publisher.restore(bytes) == b"checkpoint 2"


@pytest.mark.servers
def test_a_damaged_checkpoint_gives_way_to_the_copy(settings, server):
    def load(data):
        if data == b"damaged":
            raise FormatError("damaged")
        return data

    with Publisher(settings, "default") as publisher:
        publish(publisher)
        server.set("adbandit:{default}:checkpoint", b"damaged")
        assert publisher.restore(load) == b"checkpoint 1"


@pytest.mark.servers
def test_models_made_on_the_embedded_registry_move_to_redis(settings, registry):
    with Publisher(settings.model_copy(update={"registry": None}), "default") as publisher:
        publish(publisher)
    with Publisher(settings, "default"):
        assert registry.snapshot("default", registry.catalog("default").serving) == b"model 1"


@pytest.mark.servers
@pytest.mark.slow
def test_keys_and_memory_level_off_over_a_thousand_publishes(settings, server):
    def footprint():
        keys = server.keys()
        return len(keys), sum(map(server.memory_usage, keys))

    with Publisher(settings, "default") as publisher:
        for count in range(1000):
            publish(publisher, b"x" * 20_000)
            if count == 100:
                keys, memory = footprint()
        assert footprint() == (keys, pytest.approx(memory, rel=0.05))
    assert (settings.data_dir / "models.db").stat().st_size < 200_000


@pytest.mark.servers
def test_a_full_redis_changes_nothing(tmp_path):
    need_servers()
    with Redis(tmp_path / "redis") as own, redis.Redis.from_url(own.url) as server:
        stores = {"data_dir": tmp_path, "registry": own.url, "storage": {"versions": 1}}
        with Publisher(make_settings(stores), "default") as publisher:
            publish(publisher)
            server.config_set("maxmemory", server.info()["used_memory"] + 1_000_000)
            with pytest.raises(Unavailable, match="maxmemory"):
                publish(publisher, b"x" * 5_000_000)
            assert publisher.registry.catalog("default").serving == 1
            assert publisher.registry.snapshot("default", 1) == b"model 1"


@pytest.mark.servers
def test_a_value_over_the_server_s_limit_goes_in_parts_and_leaves_none_behind(tmp_path):
    need_servers()
    own = Redis(tmp_path / "redis", "--proto-max-bulk-len", "1mb")
    with own, redis.Redis.from_url(own.url) as server:
        stores = {"data_dir": tmp_path, "registry": own.url, "storage": {"versions": 1}}
        with Publisher(make_settings(stores), "default") as publisher:
            large = random.Random(0).randbytes(3_000_001)
            for data in (large, large[::-1], b"small"):
                assert publisher.registry.snapshot("default", publish(publisher, data)) == data
        assert not server.keys("*:parts") + server.keys("*:staged")


def test_an_absent_redis_is_named_without_its_password():
    port = free_port()
    registry = open_registry(make_settings({"registry": f"redis://:s3cret@127.0.0.1:{port}/0"}))
    with pytest.raises(Unavailable, match=f"Redis at 127.0.0.1:{port}") as error:
        registry.catalog("default")
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    "values",
    [
        {"registry": "redis://:s3cret/x@127.0.0.1/0"},
        {"registry": "redis://:s3cret#x@127.0.0.1/0"},
        {"registry": "redis://:s3cret@127.0.0.1/zero"},
        {"registry": "redis://:s3cret@127.0.0.1/0?colour=red"},
        {"registry": "redis+sentinel://:s3cret@127.0.0.1:26379"},
        {"registry": "redis+sentinel://:s3cret@127.0.0.1:port/main/0"},
        {"registry": "redis+sentinel://:s3cret@127.0.0.1,/main/0"},
        {"registry": "http://:s3cret@127.0.0.1"},
        {"log": "kafka://me:s3cret@127.0.0.1:9092"},
        {"kafka": {"password": "s3cret"}},
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(values):
    with pytest.raises(ConfigError, match=next(iter(values))) as error:
        open_registry(make_settings(values))
    assert "s3cret" not in str(error.value)


@pytest.mark.servers
def test_in_a_full_redis_old_versions_of_any_arm_make_room_and_orders_go_through(tmp_path):
    need_servers()
    own, model = Redis(tmp_path / "redis", "--maxmemory", "16mb"), b"x" * 2_000_000
    with own, redis.Redis.from_url(own.url) as server:
        arms = {"first": {}, "second": {}}
        settings = make_settings({"data_dir": tmp_path, "registry": own.url, "arms": arms})
        for arm in arms:
            with Publisher(settings, arm) as publisher:
                assert [publish(publisher, model) for _ in range(12)][-1] == 12
        with closing(open_registry(settings)) as registry:
            kept = [[v.version for v in registry.catalog(arm).versions] for arm in arms]
            assert kept[0][-1] == 12 and kept[1][-2:] == [11, 12] and len(kept[0]) < 4
            server.config_set("maxmemory", "2mb")
            assert registry.pin("second", 11).serving == 11
            assert registry.amend("second", lambda now: now.rolling_back(11)).resume_from == 11


@pytest.mark.servers
def test_an_eviction_policy_is_named_at_the_start(tmp_path, caplog):
    need_servers()
    own = Redis(tmp_path / "redis", "--maxmemory-policy", "allkeys-lru")
    with own, closing(open_registry(make_settings({"registry": own.url}))) as registry:
        assert not registry.catalog("a").versions + registry.catalog("b").versions
    assert caplog.text.count("maxmemory-policy allkeys-lru") == 1
