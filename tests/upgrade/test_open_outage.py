"""A checkpoint that the old release wrote while it held traffic back."""

import os
import pickle
import subprocess
import sys

import pytest

from adbandit.events import Record
from adbandit.training import Pipeline
from tests.support.experiment import Experiment
from tests.support.loop import reader

pytestmark = pytest.mark.slow
TRAINER = {"click_window": "200s"}
OLD = f"""
import pickle, sys
from tests.support.experiment import Experiment

test, waiting = Experiment(trainer={TRAINER}), []
test.play(3000)
test.play(1000, send=waiting.append)
learner = test.learners["default"]
state = learner.checkpoint(), list(map(tuple, test.records)), test.clock.now, waiting
pickle.dump((*state, learner.trained.impressions), sys.stdout.buffer)
"""


@pytest.mark.parametrize("clicks_return", [True, False])
def test_held_traffic_is_learnt_with_its_clicks_or_not_at_all(old_source, clicks_return):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["shared", "services"])}
    old = subprocess.check_output([sys.executable, "-c", OLD], cwd=old_source, env=env)
    checkpoint, records, now, waiting, learnt = pickle.loads(old)
    test = Experiment(trainer=TRAINER)
    test.clock.now, test.sent = now, 4000
    for record in map(Record._make, records):
        test.append(record.value)
    test.pipelines["default"] = new = Pipeline.restore(checkpoint, "default", test.settings)
    new.rebuild(reader(test.batch().records))
    assert new.join.held.clicks.alarm and new.learner.trained.impressions == learnt < 3100
    assert new.figures().set_aside == 4000 - learnt

    test.feedback(waiting if clicks_return else [])
    test.play(3000)
    new.pause(10)
    assert new.learner.trained.impressions == (
        7000 if clicks_return else pytest.approx(6000, abs=100)
    )
    assert new.learner.trained.impressions + new.figures().set_aside == 7000
    [period] = new.figures().periods.values()
    assert (period.ctr.base, period.ctr.total) == (7000, len(test.records) - 7000)
