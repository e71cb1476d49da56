import json
import pickle
from collections import Counter, defaultdict
from contextlib import closing

import numpy as np
import pytest

from adbandit.attribution import Join
from adbandit.attribution.window.index import Index
from adbandit.attribution.window.segments import Block, Window
from adbandit.core.config import make_settings
from adbandit.core.events import Batch
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored import checkpoint
from adbandit.core.texts import Texts
from adbandit.training.pipeline import Pipeline
from tests.support.loop import Log, ads, arm_settings, click, reader


class Case(Log):
    def __init__(self, settings=None, arm="default"):
        settings = settings or arm_settings()
        super().__init__(settings)
        self.join = Join(settings, settings.sources(arm), None)
        self.batches = []

    @property
    def rows(self):
        return Outcomes.join(self.batches)

    def show(self, request_id, partition="0", **keys):
        self.rank(ads("a") | {"request_id": request_id} | keys, partition)

    def read(self, *behind):
        self.batches += self.join.consume(self.batch(*behind), wall=2e9)

    def totals(self):
        self.read()
        learnt = self.rows.take(self.rows.learnt & self.rows.trusted)
        return learnt.shown.sum(), learnt.clicks.sum()


def test_a_click_before_its_decision_is_joined():
    case = Case()
    case.feedback(click("r", "a"))
    case.read()
    case.show("r")
    assert case.totals() == (1, 1)
    assert case.join.tally["early"] == 1


@pytest.mark.parametrize("apart", [False, True])
def test_retries_count_once(apart):
    case = Case()
    for _ in range(3):
        case.show("r")
        case.feedback(click("r", "a"))
        if apart:
            case.read()
    assert case.totals() == (1, 1)
    assert case.join.tally == Counter(joined=1, duplicate=2, repeated_decision=2)


def test_unknown_and_late_clicks_are_counted_and_not_learnt():
    case = Case()
    case.show("r")
    case.read()
    case.clock.now += 3601
    case.feedback([click("r", "a"), click("r", "never-shown"), click("nobody", "a")])
    assert case.totals() == (1, 0)
    assert case.join.tally == Counter(late=1, unknown=2)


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
    assert 60 <= np.count_nonzero(case.join.in_window(case.rows.key)) < 90


def test_in_confirmed_mode_only_what_was_seen_counts():
    case = Case(arm_settings({"impressions": "confirmed"}))
    for name in ("dropped", "seen", "clicked", "both"):
        case.show(name)
    case.read()
    case.feedback([click(name, "a", event="impression", position=2) for name in ("seen", "both")])
    case.feedback([click(name, "a") for name in ("clicked", "both")])
    assert case.totals() == (3, 2)
    shown = case.rows.take(case.rows.shown > 0)
    assert dict(zip(shown.request_id, shown.position, strict=True)) == {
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
    assert not case.join.tally["unknown"]


def test_random_traffic_is_reported_but_not_learnt():
    case = Case(arm_settings({"random_share": 1}))
    case.show("r")
    case.feedback(click("r", "a"))
    assert case.totals() == (0, 0)
    assert (case.rows.shown.tolist(), case.rows.clicks.tolist()) == ([1], [1])


@pytest.mark.slow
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
    young = case.rows.take(case.clock.now - case.rows.time < 1100)
    assert young.exposure.sum() / 550 == pytest.approx(0.55, abs=0.1)
    case.clock.now += 3600
    case.feedback([click("nobody", ad) for ad in "abc"])
    case.read()
    released = Counter(case.rows.request_id[case.rows.exposure != 0])
    assert (len(released), set(released.values())) == (6000, {1})


def test_malformed_records_are_set_aside_and_bare_feedback_is_read():
    settings = arm_settings(model="blr")
    log, pipeline = Log(settings), Pipeline("default", settings)
    log.rank(ads("a") | {"request_id": "r"})
    good = json.loads(log.records[0].value)
    for value in (b"\xff", b"[]", b"{}", json.dumps(good | {"format": 99}).encode()):
        log.append(value)
    log.append(json.dumps(good | {"request_id": "x", "context": {"a": {}}}).encode())
    log.append(json.dumps(click("r", "a")).encode())
    refused = pipeline.feed.consume(log.batch())
    assert [record.offset for record, _ in refused] == [1, 2, 3, 4]
    assert "format 99" in refused[-1][1]
    pipeline.feed.consume(Batch(log.records))  # records that were read before are passed over
    pipeline.checkpoint()
    assert (pipeline.learner.trained.impressions, pipeline.learner.trained.clicks) == (1, 1)
    assert (pipeline.join.tally["malformed"], pipeline.join.watermark.end) == (5, {"0": 7})


@pytest.mark.parametrize("seed", range(12))
def test_any_order_any_batches_and_any_restarts_give_the_plain_join(seed):
    rng, confirmed = np.random.default_rng(seed), seed % 2
    top = {"impressions": "confirmed" if confirmed else "ranked", "trainer": {"click_window": 100}}
    case, due, wanted = Case(settings := arm_settings(top)), {}, {}
    for step in range(420):
        case.clock.now += 1
        for _ in range(rng.choice([1, 1, 1, 2]) if step < 300 else 0):
            body = ads("a", "b") | {"request_id": f"r{step}", "k": 2}
            case.rank(body, partition=str(step % 2))
        for ad in "ab" if step < 300 else "":
            delays = {kind: int(rng.integers(120)) for kind in ("click", "impression", "dismiss")}
            delays = {kind: delay for kind, delay in delays.items() if rng.random() < 0.6}
            for kind, delay in [*delays.items()] * 2:
                due.setdefault(step + delay, []).append(click(f"r{step}", ad, event=kind))
            counted = {kind for kind, delay in delays.items() if delay <= 100}
            shown = not confirmed or bool(counted - {"dismiss"})
            wanted[f"r{step}", ad] = [1, shown, shown, "click" in counted, "dismiss" in counted]
        case.feedback([*due.pop(step, []), click("tick", step)], partition=str(step % 3))
        if rng.random() < 0.2:
            case.read()
            if rng.random() < 0.1:
                state, case.join = (
                    checkpoint.dump(case.join.state()),
                    Join(settings, ["default"], None),
                )
                case.join.restore(checkpoint.load(state))
                case.join.refill(reader(case.records))
    case.read()
    rows, found = case.rows, defaultdict(lambda: np.zeros(5))
    counts = np.array([rows.ranked, rows.shown, rows.exposure, rows.clicks, rows.dismissals]).T
    for request_id, ad, row in zip(rows.request_id, rows.ad_id, counts, strict=True):
        found[request_id, ad] += row
    assert {key: row.tolist() for key, row in found.items()} == wanted


def test_the_window_finds_what_it_stored_until_its_segment_is_dropped(tmp_path):
    rng, stored = np.random.default_rng(0), []
    with closing(Window(tmp_path)) as window:
        for segment in range(20):
            for _ in range(3):
                keys = rng.integers(-(2**63), 2**63, 200)
                payloads = [b"%d " % key * (1 + i) for i, key in enumerate(keys)]
                block = Block.of(Texts.of(payloads), np.full((200, 2), segment), keys % 9, keys)
                addresses, entries = window.store(block)
                assert (window.entries(entries[::-1], keys.dtype) == keys[::-1]).all()
                assert window.add(keys, addresses).all()
                assert not window.add(keys, addresses + 1).any()
                stored.append((segment, keys, payloads, entries))
            window.start_segment()
            window.drop_segments(segment >= 4)
        assert not any(window.find(keys).any() for _, keys, *_ in stored[:48])
        for segment, keys, payloads, entries in stored[48:]:
            assert (window.entries(entries, keys.dtype) == keys).all()
            assert [window.read(at) for at in window.find(keys)] == [
                (p, [segment] * 2) for p in payloads
            ]
        assert not list(tmp_path.iterdir())


def test_the_index_gives_back_the_room_of_expired_keys():
    rng, index = np.random.default_rng(0), Index()
    for segment in range(1, 21):
        index.add(rng.integers(-(2**63), 2**63, 500), np.full(500, segment), max(segment - 4, 1))
    assert len(pickle.dumps(index)) < 8000 * 16  # a key and its address take 16 bytes
