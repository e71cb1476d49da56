"""Wrong clocks, of callers and of rankers."""

import pytest

from adbandit.core.events import Record
from adbandit.ranking import Ranker
from tests.support.experiment import Experiment

ONE = {"candidates": [{"id": "ad"}]}
MONTH = 30 * 86400


@pytest.mark.parametrize(
    ("ahead", "words"),
    [(7200, "2.0 hours ahead"), (-7200, "2.0 hours before"), (MONTH, "30.0 days ahead")],
)
def test_clicks_stamped_by_a_wrong_clock_count_and_the_skew_is_named(ahead, words, caplog):
    test = Experiment()

    def send(click):
        test.feedback(click | {"timestamp": test.clock.now + ahead})

    test.play(1000, {"ad": 0.3}, send=send, **ONE)
    test.publish()
    assert test.ctr("ad") == pytest.approx(0.3, rel=0.15)
    assert words in test.report().warnings[0]
    assert caplog.text.count(words) == 1
    test.clock.now += 3700
    test.play(10, {"ad": 0.3}, **ONE)
    assert not test.report().warnings


def test_a_click_stamped_ahead_is_still_late_if_it_was_received_late():
    test, clicks = Experiment(), []
    test.play(10, {"ad": 1}, send=clicks.append, **ONE)
    test.clock.now += 3700
    test.feedback([click | {"timestamp": test.clock.now + 7200} for click in clicks])
    test.read()
    assert test.pipelines["default"].join.tally["late"] == 10


@pytest.mark.parametrize("wrong", [{"ranker"}, {"ranker", "log"}, {"ranker", "log", "trainer"}])
def test_one_decision_from_a_month_ahead_moves_no_time(wrong):
    test, waiting = Experiment(), []
    pipeline = test.pipelines["default"]
    test.play(1000, {"ad": 0.2}, **ONE)
    test.play(20, {"ad": 0.2}, send=waiting.append, **ONE)
    test.clock.now += MONTH
    test.rank(ONE)
    if "trainer" in wrong:
        test.read()
    test.clock.now -= MONTH
    if "log" not in wrong:
        test.records[-1] = Record(*test.records[-1][:3], test.clock.now)
    test.read()
    assert pipeline.join.watermark.now == pytest.approx(test.clock.now, abs=1)
    test.feedback(waiting)
    test.play(2000, {"ad": 0}, **ONE)
    test.publish()
    assert waiting and not pipeline.join.tally["unknown"]
    assert pipeline.join.held.clicks.alarm
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.2)
    if "trainer" not in wrong:
        assert test.report().until == pytest.approx(test.clock.now, abs=1)
        assert "a ranker's clock is 30.0 days ahead" in " ".join(test.report().warnings)


@pytest.mark.slow
def test_all_works_again_after_a_whole_machine_was_a_month_ahead_for_a_while():
    test = Experiment(trainer={"click_window": "200s"})
    for step in (0, MONTH, -MONTH):
        test.clock.now += step
        test.play(3000, {"ad": 0.2}, delay=lambda: 20 * (test.rng.random() < 0.5), **ONE)
    pipeline = test.pipelines["default"]
    test.play(2000, {"ad": 0}, **ONE)
    test.publish()
    assert pipeline.join.held.clicks.alarm
    assert len(pipeline.join.watermark.marks) < 25
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.25)


def test_clicks_count_though_their_rankers_clock_is_two_hours_behind():
    test = Experiment()
    test.ranker = Ranker(test.settings, lambda: test.clock.now - 7200, seed=0)
    other = Ranker(test.settings, test.clock)
    test.play(1000, {"ad": 0.3}, send=lambda c: test.append(other.feedback(c)[0].value), **ONE)
    test.publish()
    assert test.ctr("ad") == pytest.approx(0.3, rel=0.15)
    assert "a ranker's clock is 2.0 hours behind" in test.report().warnings[0]
