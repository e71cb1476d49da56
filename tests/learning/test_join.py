import json
from collections import Counter

import numpy as np
import pytest

from adbandit.config import make_settings
from adbandit.events import Batch
from adbandit.learning import Learner
from adbandit.learning.join import Join
from tests.support.loop import Log, ads, arm_settings, click


class Case(Log):
    def __init__(self, settings=None, arm="default"):
        settings = settings or arm_settings()
        super().__init__(settings)
        self.join = Join(arm, settings, None)
        self.changes = []

    def show(self, request_id, partition="0", **keys):
        self.rank(ads("a") | {"request_id": request_id} | keys, partition)

    def read(self, *behind):
        changes, _ = self.join.consume(self.batch(*behind))
        self.changes += changes
        self.join.progress.expire()
        self.join.prune()

    def totals(self):
        self.read()
        learnt = [change for change in self.changes if change.learnt]
        return sum(c.shown for c in learnt), sum(c.clicked for c in learnt)


def test_a_click_before_its_decision_is_joined():
    case = Case()
    case.feedback(click("r", "a"))
    case.read()
    case.show("r")
    assert case.totals() == (1, 1)
    assert case.join.outcomes["early"] == 1


@pytest.mark.parametrize("apart", [False, True])
def test_retries_count_once(apart):
    case = Case()
    for _ in range(3):
        case.show("r")
        case.feedback(click("r", "a"))
        if apart:
            case.read()
    assert case.totals() == (1, 1)
    assert case.join.outcomes == Counter(joined=1, duplicate=2, repeated_decision=2)


def test_unknown_and_late_clicks_are_counted_and_not_learnt():
    case = Case()
    case.show("r")
    case.read()
    case.clock.now += 3601
    case.feedback([click("r", "a"), click("r", "never-shown"), click("nobody", "a")])
    assert case.totals() == (1, 0)
    assert case.join.outcomes == Counter(late=1, unknown=2)


def test_the_window_goes_by_when_the_click_happened():
    case = Case()
    case.show("r")
    case.clock.now += 4000
    case.feedback(click("r", "a", timestamp=case.clock.now - 3000))
    assert case.totals() == (1, 1)


def test_a_slow_partition_holds_the_window_open():
    case = Case()
    case.show("r", partition="slow")
    case.read("slow")
    start = case.clock.now
    for hour in range(1, 5):
        case.clock.now = start + 3600 * hour
        case.show(f"other{hour}", partition="quick")
        case.read("slow")
    case.clock.now = start + 60
    case.feedback(click("r", "a"), partition="slow")
    assert case.totals() == (5, 1)


@pytest.mark.parametrize("hours", [-5, 5], ids=["from an outbox", "from a wrong clock"])
def test_an_event_of_another_time_does_not_end_the_window(hours):
    case = Case()
    case.show("r")
    case.read()
    event = json.loads(case.records[0].value)
    stray = event | {"request_id": "stray", "time": event["time"] + 3600 * hours}
    case.append(json.dumps(stray).encode())
    case.read()
    case.show("next")
    case.read()
    case.feedback(click("r", "a"))
    assert case.totals() == (3, 1)


def test_the_index_holds_about_one_window():
    case = Case()
    for minute in range(600):
        case.clock.now += 60
        case.show(f"r{minute}")
        case.read()
    assert 60 <= case.join._index._db.execute("SELECT count(*) FROM impressions").fetchone()[0] < 90


def test_in_confirmed_mode_only_what_was_seen_counts():
    case = Case(arm_settings({"impressions": "confirmed"}))
    for name in ("dropped", "seen", "clicked", "both"):
        case.show(name)
    case.read()
    case.feedback([click(name, "a", event="impression", position=2) for name in ("seen", "both")])
    case.feedback([click(name, "a") for name in ("clicked", "both")])
    assert case.totals() == (3, 2)
    assert {c.impression.request_id: c.position for c in case.changes} == {
        "seen": 2,
        "both": 2,
        "clicked": 0,
    }


@pytest.mark.parametrize(("arm", "wanted"), [("a", 1), ("b", 2), ("both", 3)])
def test_an_arm_learns_only_from_its_sources(arm, wanted):
    arms = {"a": {}, "b": {}, "both": {"learn_from": ["a", "b"]}}
    case = Case(make_settings({"random_share": 0, "arms": arms}), arm)
    for i, serving in enumerate(["a", "b", "b"]):
        case.show(f"r{i}", arm=serving)
        case.feedback(click(f"r{i}", "a"))
    assert case.totals() == (wanted, wanted)
    assert not case.join.outcomes["unknown"]


def test_random_traffic_is_reported_but_not_learnt():
    case = Case(arm_settings({"random_share": 1}))
    case.show("r")
    case.feedback(click("r", "a"))
    assert case.totals() == (0, 0)
    assert [(c.shown, c.clicked) for c in case.changes] == [(True, True)]


def test_impressions_are_released_as_their_clicks_arrive_and_each_once():
    case, rng, due = Case(), np.random.default_rng(0), {}
    for second in range(0, 12_000, 2):
        case.clock.now += 2
        case.show(f"r{second}")
        if rng.random() < 0.2:
            due.setdefault(second + 1200 * int(rng.integers(2)), []).append(f"r{second}")
        case.feedback([click(name, "a") for name in due.pop(second, [])])
        if second % 200 == 0:
            case.read()
    case.read()
    young = [c for c in case.changes if case.clock.now - c.impression.time < 1100]
    assert sum(c.released for c in young) / 550 == pytest.approx(0.55, abs=0.1)
    case.clock.now += 3600
    case.feedback(click("nobody", "a"))
    case.read()
    released = Counter(c.impression.request_id for c in case.changes if c.released)
    assert (len(released), set(released.values())) == (6000, {1})


def test_malformed_records_are_set_aside_and_bare_feedback_is_read():
    settings = arm_settings(model="blr")
    log, learner = Log(settings), Learner("default", settings)
    log.rank(ads("a") | {"request_id": "r"})
    good = json.loads(log.records[0].value)
    for value in (b"\xff", b"[]", b"{}", json.dumps(good | {"format": 99}).encode()):
        log.append(value)
    log.append(json.dumps(good | {"request_id": "x", "context": {"a": {}}}).encode())
    log.append(json.dumps(click("r", "a")).encode())
    refused = learner.consume(log.batch())
    assert [record.offset for record, _ in refused] == [1, 2, 3, 4]
    assert "format 99" in refused[-1][1]
    learner.consume(Batch(log.records))  # records that were read before are passed over
    assert (learner.trained.impressions, learner.trained.clicks) == (1, 1)
    assert (learner.outcomes["malformed"], learner.offsets) == (5, {"0": 7})
