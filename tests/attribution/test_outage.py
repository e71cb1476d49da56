import heapq
from itertools import cycle

import numpy as np
import pytest

from adbandit.attribution import Join
from adbandit.attribution.outages import held
from adbandit.attribution.outages.guard import Guard
from adbandit.core.events import Batch
from adbandit.core.outcomes import Outcomes
from tests.support.experiment import Experiment
from tests.support.loop import Log, Market, ads, arm_settings, click

ONE = {"candidates": [{"id": "ad"}]}
WINDOW = {"click_window": "200s"}


def lose(_):
    pass


def run(test, count, rate=0.2, **options):
    for _ in range(count // 500):
        test.play(500, {"ad": rate}, **options, **ONE)
        test.publish()
    return test.pipelines["default"]


@pytest.mark.parametrize("model", ["blr", pytest.param("hybrid", marks=pytest.mark.slow)])
@pytest.mark.parametrize("late", [0, pytest.param(0.5, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_an_outage_is_set_aside_and_the_model_keeps_its_rate(model, late):
    test = Experiment({"default": {"model": model, "hidden": [8]}}, trainer=WINDOW)

    def delay():
        return 100 * (test.rng.random() < late)

    run(test, 4000, delay=delay)
    before = test.ctr("ad")
    pipeline = run(test, 3000, send=lose, delay=delay)
    assert pipeline.figures().silent_since == pytest.approx(test.clock.now - 300, abs=5)
    assert test.ctr("ad") == pytest.approx(before, rel=0.2)
    run(test, 3000, delay=delay)
    assert pipeline.join.held.clicks.alarm is None
    assert pipeline.figures().set_aside == pytest.approx(3000, abs=200)
    pipeline.feed.pause(10)
    assert pipeline.learner.trained.impressions + pipeline.figures().set_aside == 10_000
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("every", [500, 1500])
def test_clicks_that_come_in_batches_from_the_start_give_the_true_rate_between_batches(every):
    test, served = Experiment(), []
    for _ in range(8):
        waiting = []
        for _ in range(3000 // every):
            test.play(every, {"ad": 0.03}, send=waiting.append, **ONE)
            test.publish()
            served.append(test.ctr("ad"))
        test.feedback(waiting)
    assert served[len(served) // 2 :] == pytest.approx([0.03] * (len(served) // 2), rel=0.25)


def test_clicks_in_batches_reach_the_learner_and_the_check_with_their_impressions():
    test, taught = Experiment(), []
    pipeline = run(test, 1000)
    pipeline.learner.learn = lambda rows, _: taught.append(rows)
    waiting, read, test.read = [], test.read, lambda: None
    for _ in range(3):  # each read has a batch of clicks, and the next silence
        test.feedback(waiting)
        waiting = []
        test.play(1000, {"ad": 0.2}, send=waiting.append, **ONE)
        read()
    rows = Outcomes.join(taught)
    assert rows.clicks[rows.exposure > 0].sum() == pytest.approx(400, rel=0.15)
    assert pipeline.check.samples["recent"].rows["clicks"].mean() == pytest.approx(0.2, rel=0.15)


def test_clicks_sent_in_batches_are_all_learnt_also_across_a_restart():
    test, clicks = Experiment(trainer=WINDOW), 0
    for batch in range(4):
        waiting = []
        pipeline = run(test, 1000, send=waiting.append)
        if batch == 2:
            assert pipeline.figures().set_aside > 800
            pipeline = test.pipelines["default"] = test.restored()
        test.feedback(waiting)
        test.read()
        clicks += len(waiting)
    assert (pipeline.learner.trained.impressions, pipeline.learner.trained.clicks) == (4000, clicks)
    assert pipeline.figures().set_aside == 0


@pytest.mark.slow
def test_a_tenfold_fall_is_no_outage():
    test = Experiment(trainer=WINDOW)
    run(test, 2000)
    pipeline = run(test, 4000, rate=0.02)
    assert pipeline.figures().set_aside == 0
    assert test.ctr("ad") == pytest.approx(0.02, rel=0.5)


def test_a_short_silence_at_the_end_is_learnt_when_ranking_stops_and_a_long_one_is_not():
    test = Experiment()
    pipeline = run(test, 1000)
    for count, learnt in [(50, 1050), (500, 1050)]:
        test.play(count, {"ad": 0}, **ONE)
        pipeline.feed.pause(1)
        assert pipeline.learner.trained.impressions < 1000 + count
        pipeline.feed.pause(10)
        assert pipeline.learner.trained.impressions == learnt


def test_traffic_that_never_had_a_click_is_learnt():
    assert run(Experiment(), 2000, rate=0).learner.trained.impressions == 2000


@pytest.mark.slow
def test_a_long_wait_keeps_a_bounded_and_fair_sample(monkeypatch):
    monkeypatch.setattr(held, "_MOST_HELD", 1000)
    test, waiting = Experiment(), []
    run(test, 1000)
    pipeline = run(test, 4000, send=waiting.append)
    assert len(pipeline.join.held.rows) <= 1000
    for half in (waiting[:400], waiting[400:]):
        test.feedback(half)
        test.read()
    assert 1300 < pipeline.learner.trained.impressions < 2300
    assert pipeline.learner.trained.clicks / pipeline.learner.trained.impressions == pytest.approx(
        0.2, rel=0.15
    )


@pytest.mark.slow
@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("kept", [slice(None), slice(-150, None)], ids=["all", "the newest"])
def test_after_a_long_outage_old_clicks_are_learnt_with_their_impressions_or_not_at_all(
    stamped, kept
):
    test, waiting = Experiment(trainer=WINDOW), []
    before = run(test, 2000).learner.trained.model_copy()

    def keep(event):
        waiting.append(event | {"timestamp": test.clock.now} if stamped else event)

    pipeline = run(test, 5000, send=keep)
    test.feedback(waiting[kept])
    test.read()
    test.publish()
    gained = pipeline.learner.trained.impressions - before.impressions
    # Stamped clicks are on time while their impressions are kept, which is a little longer.
    whole = 2500 if stamped else 2000
    assert gained == pytest.approx(whole if kept == slice(None) else 750, rel=0.15)
    assert (pipeline.learner.trained.clicks - before.clicks) / gained == pytest.approx(
        0.2, rel=0.15
    )
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.2)
    assert pipeline.learner.trained.impressions + pipeline.figures().set_aside == 7000


def test_an_outage_inside_one_batch_of_a_backlog_is_set_aside():
    test = Experiment()
    pipeline = test.pipelines.pop("default")
    for send in (None, lose, None):
        test.play(1000, {"ad": 0.2}, send=send, **ONE)
    pipeline.feed.consume(Batch(test.records))
    assert pipeline.figures().set_aside == pytest.approx(1000, abs=30)


@pytest.mark.slow
@pytest.mark.parametrize("every", [10, 250, 10**6])
def test_a_bandit_keeps_its_rate_through_four_hours_without_feedback(every, caplog):
    market = Market(model="blr", hash_bits=12)
    market.play(1500, lambda: ONE, lambda *_: 0.2)
    market.play(1440, lambda: ONE, lambda *_: 0, every=every, step=10)
    market.bandit.update()
    assert market.look("ad").ctr == pytest.approx(0.2, rel=0.2)
    assert "no clicks arrive" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("late", [0, pytest.param(300, marks=pytest.mark.slow)])
def test_half_of_all_clicks_lost_for_an_hour_is_said_and_not_learnt(late, caplog):
    market, names = Market(model="blr", hash_bits=12), [*"abc"]

    def play(seconds, rate):
        body, delay = cycle(map(ads, names)).__next__, lambda: market.rng.exponential(late)
        market.play(3 * seconds, body, lambda *_: rate, delay, every=750, step=1 / 3)
        return np.mean([market.look(name).ctr for name in names])

    before = play(3000, 0.05)
    assert play(3600, 0.025) == pytest.approx(before, rel=0.15)
    assert "of the usual clicks" in caplog.text
    assert play(1500, 0.05) == pytest.approx(0.05, rel=0.15) and "as expected" in caplog.text


@pytest.mark.slow
def test_a_fall_in_all_ads_that_lasts_is_real():
    test = Experiment(trainer=WINDOW)
    run(test, 2000)
    run(test, 1500, rate=0.1)
    assert "Clicks on all ads have fallen" in test.report().warnings[0]
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.15)
    pipeline = run(test, 2000, rate=0.1)
    assert not test.report().warnings and pipeline.figures().set_aside < 500
    assert test.ctr("ad") == pytest.approx(0.1, rel=0.25)


@pytest.mark.slow
def test_a_fall_that_spares_other_ads_or_was_predicted_is_learnt_at_once():
    test, rates = Experiment(), {"busy": 0.2, "other": 0.2, "dull": 0.03}

    def play(turns, **counts):
        for _ in range(turns):
            for ad, count in counts.items():
                test.play(count, rates, read=False, candidates=[{"id": ad}])
            test.publish()
        test.read()
        return test.pipelines["default"].figures().set_aside

    play(10, busy=80, other=20, dull=100)
    assert play(5, dull=200) == 0
    play(5, busy=160, other=40)
    rates["busy"] = 0.02
    assert play(8, busy=160, other=40) == 0 and test.ctr("busy") < 0.1


@pytest.mark.parametrize(("clicks", "delay"), [(0.2, 0), (300, 0.3), (300, 600)])
def test_steady_traffic_of_any_pace_is_never_set_aside(clicks, delay):
    """`clicks` a second, at a rate of 3% that also follows the time of day."""
    rng, guard, due = np.random.default_rng(0), Guard(held.CLICKS, 3600), np.zeros((2, 0))
    step, doubted = 60 / clicks, 0
    for now in np.arange(1, 600) * step:
        times = np.sort(rng.uniform(now - step, now, 2000))
        clicked = times[rng.random(2000) < 0.03 * (1 + 0.2 * np.sin(times / 13_750))]
        due = np.hstack([due, [clicked, clicked + rng.exponential(delay, len(clicked))]])
        came, due = due[:, due[1] <= now], due[:, due[1] > now]
        ones = np.arange(2000 + came.shape[1]) < 2000
        guard.note(np.append(times, came[0]), ones * 1.0, ones * 0.03, ~ones * 1.0)
        guard.hear(came[1])
        guard.review(now, now, lambda ages: -np.expm1(-ages / delay) if delay > 1 else ages * 0 + 1)
        doubted += bool(guard.falls)
        assert not guard.alarm and len(guard.cohorts) <= 1024
    assert doubted < 6


def confirming(test, count, confirm):
    for _ in range(count):
        (response,) = test.play(1, {"ad": 0.2}, read=False, **ONE)
        confirm(click(response.request_id, "ad", event="impression"))
        if test.sent % 10 == 0:
            test.read()
    test.read()
    test.publish()


@pytest.mark.slow
@pytest.mark.parametrize("at_first", [0, 1000], ids=["never", "no more"])
def test_clicks_without_impression_events_are_an_outage_until_those_come(at_first):
    test, waiting = Experiment(impressions="confirmed"), []
    confirming(test, at_first, test.feedback)
    confirming(test, 1000, waiting.append)
    test.pipelines["default"] = pipeline = test.restored()
    pipeline.feed.pause(100)
    assert pipeline.learner.trained.impressions <= at_first * 1.01
    assert test.ctr("ad") < 0.25
    assert "no `impression` events" in " ".join(test.report().warnings)
    test.feedback(waiting)
    confirming(test, 100, test.feedback)
    assert pipeline.learner.trained.impressions == at_first + 1100
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.2)
    assert not test.report().warnings


@pytest.mark.slow
def test_a_loss_of_most_impression_events_is_told_and_teaches_no_higher_rate():
    test = Experiment(impressions="confirmed", trainer=WINDOW)

    def play(count, kept):
        for i in range(count):
            test.clock.now += 0.1
            event = click(test.rank(ONE).request_id, "ad")
            test.feedback([event | {"event": "impression"}] * bool(test.rng.random() < kept))
            test.feedback([event] * bool(test.rng.random() < 0.2))
            if i % 100 == 99:
                test.read()
        test.publish()
        return test.pipelines["default"].figures().unconfirmed

    assert not play(2000, 1)
    assert play(6000, 0.3)  # at face value the rate is 0.45
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.15)
    assert not play(2000, 1)


@pytest.mark.slow
def test_clicks_whose_impression_events_are_lost_for_good_stay_unlearnt():
    test = Experiment(impressions="confirmed", trainer=WINDOW)
    for count, confirm in [(1000, test.feedback), (1000, lose), (3000, test.feedback)]:
        confirming(test, count, confirm)
    assert test.pipelines["default"].learner.trained.impressions == pytest.approx(4000, abs=10)
    assert test.pipelines["default"].figures().set_aside == pytest.approx(200, rel=0.2)


@pytest.mark.parametrize("share", [0, 0.01])
@pytest.mark.slow
def test_a_leading_ad_that_dies_is_no_outage_for_long(share):
    market, rates = Market(model="blr", hash_bits=12, random_share=share), {"a": 0.3, "b": 0.1}
    market.play(2000, lambda: ads("a", "b"), lambda _, ad: rates[ad.id], every=100)
    shown = market.play(3000, lambda: ads("a", "b"), lambda _, ad: 0.1 * (ad.id == "b"), every=100)
    assert sum(ad.id == "b" for ad in shown[-500:]) > 400


def test_one_click_in_the_middle_of_an_outage_does_not_end_it():
    test = Experiment()
    pipeline = run(test, 1000)
    for count, rate in [(1000, 0), (1, 1), (1000, 0), (1000, 0.2)]:
        test.play(count, {"ad": rate}, **ONE)
    assert pipeline.figures().set_aside == pytest.approx(2000, abs=30)


@pytest.mark.parametrize("length", [1800, 2200])
@pytest.mark.slow
def test_late_clicks_on_impressions_from_before_an_outage_keep_their_exposures(length):
    test, waiting, taught = Experiment(trainer=WINDOW), [], []
    learner = test.pipelines["default"].learner
    learner.learn = lambda rows, _: taught.append(rows)

    def delay():
        return test.rng.exponential(50)

    def keep(event):
        waiting.append(event | {"timestamp": test.clock.now})

    test.play(4000, {"ad": 0.3}, delay=delay, **ONE)
    began = test.clock.now
    test.play(length, {"ad": 0.3}, send=keep, delay=delay, **ONE)
    test.feedback(waiting)
    test.play(300, {"ad": 0.3}, delay=delay, **ONE)
    rows = Outcomes.join(taught)
    rows = rows.take((began - 100 < rows.time) & (rows.time <= began))
    assert rows.clicks.sum() / rows.exposure.sum() == pytest.approx(0.3, rel=0.15)


def test_a_backlog_of_healthy_traffic_with_slow_clicks_raises_no_alarm():
    rng, log, coming = np.random.default_rng(0), Log(arm_settings(policy="random")), []
    for n in range(6000):
        log.clock.now += 0.005
        log.rank({"request_id": n, **ONE})
        if rng.random() < 0.4:
            heapq.heappush(coming, (log.clock.now + rng.exponential(20), n))
        while coming and coming[0][0] < log.clock.now:
            log.feedback(click(heapq.heappop(coming)[1], "ad"))
    join = Join(arm_settings(), None, None)
    for start in range(0, len(log.records), 2000):
        rows = Outcomes.join(list(join.consume(Batch(log.records[start:][:2000]), log.clock.now)))
        assert rows.trusted.all() and not join.held.clicks.alarm
    join.close()
