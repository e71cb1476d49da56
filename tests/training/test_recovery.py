"""Weights that have overflowed or run away."""

from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from adbandit.core.config import ArmSettings
from adbandit.core.events import Message
from adbandit.core.stored import checkpoint
from adbandit.model.features.tokens import ID
from adbandit.model.snapshot import Snapshot
from adbandit.simulation.play import Game
from adbandit.simulation.worlds import load_world
from adbandit.storage import Publisher, open_log
from adbandit.training.pipeline import Pipeline
from adbandit_services.trainer.training import Training
from benchmarks.learning.probe import Probe
from tests.support.experiment import RATES, Experiment, settings_of

OVERFLOWS = pytest.mark.parametrize("value", [np.nan, np.inf, 1e20])


def spoil(pipeline, value):
    state = pipeline.learner.state()
    state["model"]["wide"]["table"]["mean"][-1] = value
    pipeline.learner.adopt(None)
    pipeline.learner.restore(state)


@OVERFLOWS
def test_a_checkpoint_never_holds_weights_that_have_overflowed(value, caplog):
    test = Experiment()
    test.play(1000)
    test.publish()
    good = test.snapshot()
    spoil(test.pipelines["default"], value)
    assert test.restored().learner.snapshot(9, 0).wide.means == pytest.approx(good.wide.means)
    assert "overflowed; it goes on from version 1" in caplog.text


@OVERFLOWS
def test_a_trainer_gets_past_a_checkpoint_and_a_version_that_have_overflowed(value, tmp_path):
    settings, test = settings_of({"default": {"policy": "random"}}, data_dir=tmp_path), Experiment()
    test.play(2000)
    with closing(open_log(settings)) as log, Publisher(settings, "default") as publisher:
        log.append([Message("key", record.value) for record in test.records])
        with closing(Training(settings, publisher, log)) as first:
            while first.step():
                pass
            first.finish()
            state = checkpoint.load(first.pipeline.checkpoint())
            state["learner"]["model"]["wide"]["table"]["mean"][:] = value
            spoil(first.pipeline, 1e20)
            publisher.save(checkpoint.dump(state), first.learner.snapshot(2, 0.0))
        assert publisher.catalog().serving == 2
        with closing(Training(settings, publisher, log)) as second:
            second.finish()
        serving = publisher.catalog().serving
        test.ranker.load(
            "default", Snapshot.from_bytes(publisher.registry.snapshot("default", serving))
        )
        assert not publisher.restore(
            lambda data: Pipeline.restore(data, "default", settings)
        ).recover()
    assert serving == 3 and test.ctr("good") == pytest.approx(RATES["good"], rel=0.1)


def test_a_running_trainer_holds_back_a_version_that_has_overflowed_and_goes_on(tmp_path):
    settings, test = settings_of({"default": {"policy": "random"}}, data_dir=tmp_path), Experiment()
    with (
        closing(open_log(settings)) as log,
        Publisher(settings, "default") as publisher,
        closing(Training(settings, publisher, log)) as training,
    ):
        for turn in range(3):
            start = len(test.records)
            test.play(300)
            log.append([Message("key", record.value) for record in test.records[start:]])
            training.step()
            if turn == 1:
                training.learner.flush()
                spoil(training.pipeline, np.nan)
            training.save()
        catalog = publisher.catalog()
    assert [one.held for one in catalog.versions] == [None, "its weights have overflowed", None]
    assert (catalog.serving, catalog.find(3).trained.impressions) == (3, 600)


class Agent(Experiment):
    """What a game plays against. Unlike a `Bandit`, it lets a test at its pipeline."""

    def __init__(self, world, **arm):
        super().__init__({"default": {"hash_bits": ArmSettings().hash_bits} | arm})
        self.clock.now, self._world = world.now, world

    def rank(self, body):
        self.clock.now = self._world.now
        return super().rank(body)

    def update(self):
        self.read()
        self.publish()


@pytest.mark.release
@pytest.mark.slow
def test_a_model_whose_priors_have_run_away_heals_under_traffic():
    world = load_world("matching", ads=500, slots=5, candidates=5, update_every=2000).build(0)
    probe, visits = Probe(world.visits(), 500), world.visits
    world.visits = lambda: islice(visits(), 500, None)
    turns = Game(world, agent := Agent(world, replay_rows=5000)).turns()
    assert len(list(islice(turns, 10_001))) == 10_001
    good = (pipeline := agent.pipelines["default"]).holdout.serving
    scales = good.wide.scales.copy()
    scales[ID] *= 20
    runaway = replace(good, wide=replace(good.wide, scales=scales, groups=None))
    pipeline.roll_back(runaway)
    pipeline.holdout.serve(runaway)
    agent.ranker.load("default", runaway)
    assert probe.ask(agent.rank).excess > 2 * probe.constant
    assert len(list(islice(turns, 20_000))) == 20_000
    assert probe.ask(agent.rank).excess < probe.constant / 3
