from contextlib import closing

import pytest
import redis

from adbandit.storage import Publisher
from adbandit.storage.opening import open_local_copy
from tests.support.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.servers]


@pytest.fixture
def system(embedded, own_redis):
    embedded.configure(registry=own_redis.url)
    return embedded


def forget_the_log(system):
    """After this, whatever was learnt can only come from a checkpoint."""
    with system.log() as log:
        log.discard(*(held.stop for held in log.bounds().values()))


def test_down_then_back_empty_with_both_processes_killed(system, own_redis):
    ranker, trainer = system.start("ranker"), system.start("trainer")
    ranker.play("a", 50)
    version = ranker.wait_trained(50, 10)
    trainer.says(f"published version {version} ")
    forget_the_log(system)

    own_redis.kill()
    ranker.says("reading the registry .* fails")
    ranker.play("b", 50)
    assert ranker.rank("c")["model_version"] == version
    assert ranker.stop() == 0
    trainer.kill()
    ranker, trainer = system.start("ranker"), system.start("trainer")
    assert ranker.rank("d")["model_version"] == version

    trainer.says("starting fails")
    own_redis.start()
    assert ranker.wait_trained(102, 20) > version


def test_down_and_emptied_under_a_live_trainer(system, own_redis):
    ranker, trainer = system.start("ranker"), system.start("trainer")
    ranker.play("a", 50)
    first = ranker.wait_trained(50, 10)
    trainer.says(f"published version {first} ")  # it has its copy on disk by then
    forget_the_log(system)
    own_redis.kill()
    ranker.play("b", 50)
    trainer.says("publishing fails")
    own_redis.start()
    second = ranker.wait_trained(100, 20)

    with system.registry() as registry, redis.Redis.from_url(own_redis.url) as server:
        registry.pin("default", first)
        eventually(lambda: ranker.arm()["model_version"] == first)
        with closing(open_local_copy(system.settings)) as disk:
            eventually(lambda: disk.catalog("default").pinned)
        server.flushall()
        ranker.play("c", 50)
        eventually(
            lambda: any(v.trained.clicks == 30 for v in registry.catalog("default").versions)
        )
        assert ranker.arm()["model_version"] == first
        registry.unpin("default")
    assert ranker.wait_trained(150, 30) > second


def test_with_every_copy_lost_a_ranker_keeps_its_number_from_being_reused(system, own_redis):
    ranker, trainer = system.start("ranker"), system.start("trainer")
    ranker.play("a", 50)
    version = ranker.wait_trained(50, 10)
    trainer.kill()
    own_redis.kill()
    own_redis.start()
    with system.registry() as registry:
        eventually(lambda: registry.last_version("default"))
    new_disk = system.settings.model_copy(update={"data_dir": system.folder / "new"})
    with Publisher(new_disk, "default") as publisher:
        assert publisher.next_version() == version + 1


def test_an_ad_s_page_says_that_redis_is_down_and_then_recovers(system, own_redis):
    ranker, _ = system.start("ranker"), system.start("trainer")
    ranker.play("a", 20, candidates=[{"id": "only"}])

    def page():
        return ranker.http.get("/ad?id=only")

    eventually(lambda: "It won 20 of its 20 auctions" in page().text)
    own_redis.kill()
    eventually(lambda: page().status_code == 503)
    assert "cannot be read" in page().text and ranker.http.get("/").status_code == 200
    own_redis.start()
    ranker.play("b", 5, candidates=[{"id": "only"}])
    eventually(lambda: "It won 25 of its 25 auctions" in page().text)
