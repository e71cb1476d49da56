from contextlib import closing

import pytest

from adbandit.core.config import make_settings
from adbandit.core.wire.schema import Trained
from adbandit.storage import Version, open_registry
from adbandit.storage.registry import Lease


@pytest.fixture
def registry(tmp_path):
    settings = make_settings({"data_dir": tmp_path, "storage": {"versions": 3}})
    with closing(open_registry(settings)) as registry:
        registry.acquire(lease := Lease.new("a", 60))
        registry.publish = lambda number, **more: registry.save(
            lease, b"", (Version(version=number, created=0, trained=Trained()), b"model"), **more
        )
        for number in (1, 2, 3):
            registry.publish(number)
        registry.amend("a", lambda catalog: catalog.rolling_back(1))
        yield registry


def test_a_trainer_that_has_not_seen_the_rollback_cannot_undo_it(registry):
    catalog = registry.publish(4)
    assert catalog.serving == 1
    assert "before the trainer had rolled back" in catalog.find(4).held
    assert registry.unpin("a").serving == 1
    assert registry.publish(5, resumed=1).serving == 5
    assert registry.publish(6).serving == 6


def test_a_second_rollback_is_not_ended_by_the_first(registry):
    registry.amend("a", lambda catalog: catalog.rolling_back(2))
    catalog = registry.publish(4, resumed=1)
    assert (catalog.serving, catalog.resume_from, catalog.find(2).held) == (2, 2, None)
