"""What every model registry does, embedded or on Redis."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from adbandit.core.errors import AdbanditError, FormatError
from adbandit.storage import Catalog, LeaseHeld, LeaseLost, Publisher
from adbandit.storage.registry import Lease
from tests.support.stores import publish


@pytest.fixture
def publisher(settings):
    with Publisher(settings, "default") as publisher:
        yield publisher


def listed(registry):
    return [known.version for known in registry.catalog("default").versions]


def test_an_unknown_arm_has_nothing(registry):
    assert registry.catalog("new") == Catalog()
    assert (registry.checkpoint("new"), registry.snapshot("new", 1)) == (None, None)
    assert registry.figures("new") == {}


def test_publishing_stores_snapshot_and_checkpoint_and_moves_the_pointer(registry, publisher):
    publish(publisher)
    publish(publisher)
    catalog = registry.catalog("default")
    assert (catalog.serving, catalog.find(2).trained.impressions) == (2, 2)
    assert registry.snapshot("default", 1) == b"model 1"
    assert publisher.restore(bytes) == b"checkpoint 2"
    assert registry.catalog("other").serving is None


def test_a_checkpoint_alone_makes_no_version(registry, publisher):
    publish(publisher)
    publisher.save(b"later")
    assert (listed(registry), registry.checkpoint("default")) == ([1], b"later")


def test_a_number_is_spent_even_if_nothing_is_published(publisher):
    assert (publisher.next_version(), publish(publisher)) == (1, 2)


def test_a_held_version_is_listed_and_not_served(registry, publisher):
    publish(publisher)
    publish(publisher, held="badly calibrated")
    catalog = registry.unpin("default")
    assert (catalog.serving, catalog.find(2).held) == (1, "badly calibrated")


def test_a_pin_outlasts_publishing_and_retention(registry, publisher):
    publish(publisher)
    registry.pin("default", 1)
    for _ in range(6):
        publish(publisher)
    assert (registry.catalog("default").serving, listed(registry)) == (1, [1, 5, 6, 7])
    assert (registry.snapshot("default", 1), registry.snapshot("default", 4)) == (b"model 1", None)
    assert registry.unpin("default").serving == 7


def test_pinning_an_unknown_version_names_those_that_exist(registry, publisher):
    publish(publisher)
    with pytest.raises(AdbanditError, match="no version 9; the versions kept are: 1"):
        registry.pin("default", 9)


def test_an_operator_and_a_trainer_do_not_undo_each_other(registry, publisher):
    publish(publisher)
    registry.pin("default", 1)
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(lambda: [publish(publisher) for _ in range(20)])
        for n in range(20):
            registry.amend("default", lambda catalog, n=n: catalog.holding(1, f"reason {n}"))
        publishing.result()
    assert listed(registry) == [1, 19, 20, 21]
    assert registry.catalog("default").find(1).held == "reason 19"


def test_figures_reach_readers(registry, publisher):
    publisher.put_figures({"ctr": 0.25})
    assert registry.figures("default") == {"ctr": 0.25}


def test_a_second_publisher_is_refused_until_the_first_leaves(settings):
    with Publisher(settings, "default") as first, Publisher(settings, "other"):
        publish(first)
        with pytest.raises(LeaseHeld, match=r"arm default is being trained by process \d+"):
            Publisher(settings, "default").__enter__()
    with Publisher(settings, "default") as second:
        assert publish(second) == 2


def test_a_stale_holder_can_write_nothing(registry):
    stale, fresh = Lease.new("default", 0.05), Lease.new("default", 60)
    registry.acquire(stale)
    time.sleep(0.1)
    registry.acquire(fresh)
    registry.save(fresh, b"fresh")
    registry.release(stale)
    for write in (registry.renew, lambda lease: registry.put_figures(lease, {})):
        with pytest.raises(LeaseLost):
            write(stale)
    registry.renew(fresh)
    registry.release(fresh)
    with pytest.raises(LeaseLost):
        registry.save(stale, b"stale")
    assert registry.checkpoint("default") == b"fresh"


@pytest.mark.parametrize(("data", "cause"), [(b"{", "damaged"), (b'{"format": 2}', "format 2")])
def test_an_unreadable_catalog_is_refused(registry, data, cause):
    registry.store.swap("default", {}, {"catalog": data})
    with pytest.raises(FormatError, match=cause):
        registry.catalog("default")
