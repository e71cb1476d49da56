"""Thousands of ads and long gaps between versions, against the truth of a world that never changes.

`benchmarks/learning` has the same at full size.
"""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from adbandit import Bandit
from adbandit.simulation.play import Game
from adbandit.simulation.worlds import load_world
from adbandit.training.bayes.regression import Regression
from adbandit.training.rows import RowEncoder
from benchmarks.learning import batching
from benchmarks.learning.curve import impressions
from benchmarks.learning.probe import Probe
from tests.support.encoders import encoder_for
from tests.support.loop import arm_settings


@pytest.mark.parametrize("replay_rows", [100_000, 3000])
def test_the_weights_do_not_depend_on_how_rows_are_batched(replay_rows):
    visits = list(islice(load_world("drift", candidates=5).build(0).visits(), 2000))
    encoder, found = encoder_for([visit.request["context"] for visit in visits]), []
    rows = RowEncoder(encoder).encode(outcomes := impressions(visits), outcomes.shown)[0]
    rows = replace(rows, times=rows.times * 20)
    for size in (77, 1000, len(rows)):
        model = Regression(arm_settings(hash_bits=16, replay_rows=replay_rows).arms["default"])
        for start in range(0, len(rows), size):
            model.partial_fit(rows.between(start, start + size))
            model.export()
        found.append(model.posterior(rows)[0])
    assert np.ptp(found, axis=0).max() < 1e-6 < np.ptp(found[0])


@pytest.mark.release
@pytest.mark.slow
def test_with_default_settings_the_served_model_only_gets_better(caplog):
    world = load_world("matching", slots=5, candidates=5, update_every=16_000).build(0)
    probe, visits, losses = Probe(world.visits(), 1000), world.visits, []
    world.visits = lambda: islice(visits(), 1000, None)
    turns = Game(world, bandit := Bandit(clock=world.clock)).turns()
    for requests in (16_001, 16_000, 32_000):
        *_, last = (turn.response.model_version for turn in islice(turns, requests))
        losses.append(probe.ask(bandit.rank).excess)
    assert last == 4 and "held back" not in caplog.text
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.0005 < probe.constant / 5


@pytest.mark.release
@pytest.mark.slow
def test_versions_files_and_live_workers_all_learn_the_same(tmp_path):
    traffic = batching.make_traffic("matching", 15_000)
    snapshots = [batching.with_versions(traffic, every) for every in (1000, 15_000)]
    snapshots.append(batching.from_a_trainer(traffic, tmp_path, workers=2, live=True))
    losses = [traffic.probe.score(snapshot).excess for snapshot in snapshots]
    losses.append(traffic.probe.ask(batching.from_a_file(traffic).rank).excess)
    assert max(losses) < min(1.25 * min(losses), 0.7 * traffic.probe.constant)
