"""A checkpoint that an old release wrote while it held traffic back, or clicks awaited sales."""

import os
import pickle
import subprocess
import sys

import pytest

from adbandit.core.events import Record
from adbandit.training.pipeline import Pipeline
from tests.support.experiment import Experiment
from tests.support.loop import reader
from tests.support.sales import Sales

pytestmark = pytest.mark.slow
TRAINER = {"click_window": "200s"}
OLD = f"""
import pickle, sys
from tests.support.experiment import Experiment

test, waiting = Experiment(trainer={TRAINER}), []
test.play(3000)
test.play(1000, send=waiting.append)
if hasattr(test, "learners"):
    pipeline = learner = test.learners["default"]
else:
    learner = (pipeline := test.pipelines["default"]).learner
state = pipeline.checkpoint(), list(map(tuple, test.records)), test.clock.now, waiting
pickle.dump((*state, learner.trained.impressions), sys.stdout.buffer)
"""


SELLING = """
import pickle, sys
from tests.support.sales import DAY, Sales

test = Sales()
for number in range(1200):
    test.tell(ids := test.show(bid_per="conversion"), "click")
    if number >= 200 and (number - 200) % 4 == 0:
        test.tell(ids | {"request_id": number - 199}, "conversion", value=10)
    test.clock.now += 120
    test.read() if number % 50 == 49 else None
state = test.cvr(), test.pipelines["default"].checkpoint(), list(map(tuple, test.records))
pickle.dump((*state, test.clock.now), sys.stdout.buffer)
"""


def run(script, source):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(["shared", "services"])}
    return pickle.loads(
        subprocess.check_output([sys.executable, "-c", script], cwd=source, env=env)
    )


def test_clicks_that_awaited_a_sale_in_a_checkpoint_go_on_waiting(format_2_source):
    cvr, checkpoint, records, now = run(SELLING, format_2_source)
    test = Sales()
    test.clock.now, test.sent = now, 1200
    for _ in records:
        test.append(b"")  # the log need not have them any more
    migrated = Pipeline.restore(checkpoint, "default", test.settings).checkpoint()
    test.pipelines["default"] = Pipeline.restore(migrated, "default", test.settings)
    test.pipelines["default"].rebuild(reader(test.batch().records))
    assert test.counts() == (1200, 1200, 250) and test.cvr() == pytest.approx(cvr)
    for number in range(1, 1201, 4):
        test.clock.now += 480 * (number > 1000)
        test.tell({"request_id": number, "ad_id": "a"}, "conversion", value=10)
        test.read()
    test.tell({"request_id": 1, "ad_id": "a"}, "retract")
    assert test.counts() == (1199, 1199, 299) and test.cvr() == pytest.approx(0.25, rel=0.1)
    assert test.report().arms["default"].value_per_thousand == pytest.approx(2990_000 / 1199)


@pytest.mark.parametrize("clicks_return", [True, False])
@pytest.mark.parametrize("source", ["old_source", "format_2_source"])
def test_held_traffic_is_learnt_with_its_clicks_or_not_at_all(request, source, clicks_return):
    checkpoint, records, now, waiting, learnt = run(OLD, request.getfixturevalue(source))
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
    clicks = sum(b'"click"' in record.value for record in test.records)
    assert (period.ctr.base, period.ctr.total) == (7000, clicks)
