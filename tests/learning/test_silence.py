import pytest

from adbandit.events import Batch
from adbandit.learning import Learner
from adbandit.learning.watch import silence
from tests.support.experiment import Experiment

ONE = {"candidates": [{"id": "ad"}]}
WINDOW = {"click_window": "200s"}


def lose(_):
    pass


def run(test, count, rate=0.2, **options):
    for _ in range(count // 500):
        test.play(500, {"ad": rate}, **options, **ONE)
        test.publish()
    return test.learners["default"]


@pytest.mark.parametrize("model", ["blr", pytest.param("hybrid", marks=pytest.mark.slow)])
@pytest.mark.parametrize("late", [0, pytest.param(0.5, marks=pytest.mark.slow)])
def test_an_outage_is_set_aside_and_the_model_keeps_its_rate(model, late):
    test = Experiment({"default": {"model": model, "hidden": [8]}}, trainer=WINDOW)

    def delay():
        return 100 * (test.rng.random() < late)

    run(test, 4000, delay=delay)
    before = test.ctr("ad")
    learner = run(test, 3000, send=lose, delay=delay)
    assert learner.watch().silence.since == pytest.approx(test.clock.now - 300, abs=5)
    assert test.ctr("ad") == pytest.approx(before, rel=0.2)
    run(test, 3000, delay=delay)
    assert learner.watch().silence.since is None
    assert learner.watch().silence.set_aside == pytest.approx(3000, abs=200)
    learner.pause(10)
    assert learner.trained.impressions + learner.watch().silence.set_aside == 10_000
    assert test.ctr("ad") == pytest.approx(0.2, rel=0.3)


def test_clicks_sent_in_batches_are_all_learnt_also_across_a_restart():
    test, clicks = Experiment(trainer=WINDOW), 0
    for batch in range(4):
        waiting = []
        learner = run(test, 1000, send=waiting.append)
        if batch == 2:
            assert learner.watch().silence.set_aside > 800
            learner = Learner.restore(learner.checkpoint(), "default", test.settings)
            learner.reindex([Batch(test.records)])
            test.learners["default"] = learner
        test.feedback(waiting)
        test.read()
        clicks += len(waiting)
    assert (learner.trained.impressions, learner.trained.clicks) == (4000, clicks)
    assert learner.watch().silence.set_aside == 0


@pytest.mark.slow
def test_a_tenfold_fall_is_no_outage():
    test = Experiment(trainer=WINDOW)
    run(test, 2000)
    learner = run(test, 4000, rate=0.02)
    assert learner.watch().silence.dropped == 0
    assert test.ctr("ad") == pytest.approx(0.02, rel=0.5)


def test_a_short_silence_at_the_end_is_learnt_when_ranking_stops_and_a_long_one_is_not():
    test = Experiment()
    learner = run(test, 1000)
    for count, learnt in [(50, 1050), (500, 1050)]:
        test.play(count, {"ad": 0}, **ONE)
        learner.pause(1)
        assert learner.trained.impressions < 1000 + count
        learner.pause(10)
        assert learner.trained.impressions == learnt


def test_traffic_that_never_had_a_click_is_learnt():
    assert run(Experiment(), 2000, rate=0).trained.impressions == 2000


@pytest.mark.slow
def test_a_long_wait_keeps_a_bounded_and_fair_sample(monkeypatch):
    monkeypatch.setattr(silence, "_MOST_WAITING", 1000)
    test, waiting = Experiment(), []
    run(test, 1000)
    learner = run(test, 4000, send=waiting.append)
    assert len(learner.watch().silence.gaps[0].waiting) <= 1000
    for half in (waiting[:400], waiting[400:]):
        test.feedback(half)
        test.read()
    assert 1300 < learner.trained.impressions < 2300
    assert learner.trained.clicks / learner.trained.impressions == pytest.approx(0.2, rel=0.15)
