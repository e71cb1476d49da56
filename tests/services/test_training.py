"""One arm's training, stepped by hand, so that the order of things is certain."""

import shutil
from contextlib import closing, contextmanager

import pytest

from adbandit.core.errors import Unavailable
from adbandit.ranking import Ranker
from adbandit.storage import Publisher
from adbandit_services.trainer.training import Training
from tests.support.daemons import Redis
from tests.support.processes import CANDIDATES


@contextmanager
def training_of(system):
    """Yields the training, its registry, and a function that serves requests and reads them."""
    system.configure(trainer={"lease": "1h"}, arms={"default": {"model": "blr"}})
    settings = system.settings
    ranker = Ranker(settings, seed=0)
    with (
        system.log() as log,
        Publisher(settings, "default") as publisher,
        closing(Training(settings, publisher, log)) as training,
    ):

        def serve(count):
            log.append([ranker.rank({"candidates": CANDIDATES}).message for _ in range(count)])
            training.step()

        training.step()  # its start, which needs the registry
        yield training, publisher.registry, serve


def test_what_is_served_after_a_rollback_is_not_undone_by_it(system):
    with training_of(system) as (training, registry, serve):
        for count in (20, 30):
            serve(count)
            training.save()
        registry.amend("default", lambda catalog: catalog.rolling_back(1))
        serve(5)
        training.report()
        catalog = registry.catalog("default")
        assert (catalog.serving, catalog.resume_from) == (3, None)
        assert (
            catalog.find(3).trained.impressions,
            training.pipeline.lineage.rolled_back.impressions,
        ) == (
            25,
            30,
        )


@pytest.mark.servers
@pytest.mark.skipif(not shutil.which("redis-server"), reason="Redis is not installed")
def test_a_registry_that_is_down_is_not_asked_for_every_page(system, monkeypatch):
    with Redis(system.folder / "redis") as redis:
        system.configure(registry=redis.url)
        with training_of(system) as (training, registry, serve):
            asked, catalog = [], registry.catalog
            monkeypatch.setattr(registry, "catalog", lambda arm: asked.append(arm) or catalog(arm))
            redis.kill()
            for _ in range(5):
                serve(2)
            assert (training.learner.trained.impressions, len(asked)) == (10, 1)
            with pytest.raises(Unavailable):
                training.report()
