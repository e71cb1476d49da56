import gc
from contextlib import closing

import psutil
import pytest

from adbandit.core.process_group import ProcessGroup
from adbandit.ranking import Ranker
from adbandit_services.ranker.models import Models
from adbandit_services.trainer.loop import Trainer
from tests.support.processes import CANDIDATES


@pytest.fixture
def frozen():
    """As in a service. Otherwise each publish would walk the objects of every other test."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.release
def test_memory_levels_off_over_a_thousand_publishes(system, frozen, monkeypatch):
    """A trainer and a ranker's poller in this process, so that every version is loaded."""
    monkeypatch.setattr("adbandit.training.lineage._MOST_VERSIONS", 100)  # full by the first look
    system.configure(
        trainer={"publish_every": "0.001ms", "lease": "1m"},
        arms={"default": {"model": "blr", "replay_rows": 50}},
    )
    settings, used = system.settings, {}
    ranker = Ranker(settings, seed=0)
    with (
        system.log() as log,
        closing(Trainer(settings, ["default"], ProcessGroup())) as trainer,
        closing(Models(settings, ranker)) as models,
    ):
        trainer.step()
        for version in range(1, 1001):
            log.append([ranker.rank({"candidates": CANDIDATES}).message])
            trainer.step()
            models.poll()
            assert ranker.status()["default"].model_version == version
            if version in (300, 1000):
                gc.collect()
                used[version] = len(gc.get_objects()), psutil.Process().memory_info().rss
    assert used[1000][0] - used[300][0] < 700
    assert used[1000][1] - used[300][1] < 10 * 2**20
