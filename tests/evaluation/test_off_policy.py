from itertools import islice

import numpy as np
import pytest

from adbandit.core.errors import AdbanditError
from adbandit.core.events import Batch
from adbandit.evaluation.off_policy.estimators import Estimators, Observation
from adbandit.evaluation.off_policy.from_log import evaluate_log
from adbandit.evaluation.off_policy.target import Target
from adbandit.simulation.play import Game
from adbandit.simulation.worlds import load_world
from tests.support.experiment import RATES, Experiment, settings_of
from tests.support.loop import Log

ESTIMATORS = ("replay", "ips", "snips", "dr")
LATER = 2e9


def evaluate(log, settings, policy, snapshot=None, reward="ctr", now=LATER):
    arm = settings.arms["default"].model_copy(update={"policy": policy})
    found = [Batch(log.records[i : i + 1000]) for i in range(0, len(log.records), 1000)]
    return evaluate_log(lambda: found, settings, Target("default", arm, snapshot), reward, now)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def trained_then_logged(count, policy="greedy", fields=None, **top):
    teacher = Experiment({"default": {"policy": "random"}})
    teacher.play(1000)
    test, model = Experiment({"default": {"policy": policy}}, seed=1, **top), teacher.snapshot()
    test.pipelines.clear()
    test.clock.now = teacher.clock.now
    test.ranker.load("default", model)
    test.play(count, **fields or {})
    return test, model


def test_a_small_log_gives_the_textbook_values():
    estimators = Estimators()
    estimators.add(
        [
            Observation(0, 0.5, 1.0, 2, 1, 1, 0.6, 0.6),
            Observation(1, 0.5, 0.0, 2, 0, 0, 0.1, 0.6),
            Observation(2, 0.25, 1.0, 0, 0, 0, 0.4, 0.4),
            Observation(3, 0.5, 0.5, 2, 0, 0, 0.2, 0.3),
        ]
    )
    result = estimators.result("some", "ctr")
    values = [result.estimates[name].value for name in ESTIMATORS]
    assert values == pytest.approx([2 / 3, 2 / 4, 2 / 7, (1.4 + 0.6 - 1.2 + 0.1) / 4])
    assert result.effective_sample_size == pytest.approx(49 / 21)


@pytest.mark.parametrize(("policy", "truth"), [("random", 0.2), ("passthrough", 0.05)])
def test_random_and_sampled_traffic_together_give_the_truth(policy, truth):
    test, model = trained_then_logged(3000, random_share=0.2, candidate_sample=0.5)
    result = evaluate(test, test.settings, policy, model)
    assert result.impressions == pytest.approx(3000 * 0.6, rel=0.05)
    assert all(covers(result.estimates[name], truth) for name in ESTIMATORS)
    assert not result.warnings


@pytest.mark.slow
def test_wrong_settings_fall_back_on_random_traffic():
    test, model = trained_then_logged(1500, random_share=0.3, candidate_sample=0.5)
    result = evaluate(test, settings_of({"default": {}}), "greedy", model)
    assert "only its random traffic" in result.warnings[0]
    assert covers(result.estimates["ips"], RATES["good"])


@pytest.mark.slow
def test_revenue_is_at_the_prices_that_the_target_would_ask():
    bids = {"candidates": [{"id": "fair", "bid": 1}, {"id": "good", "bid": 2}]}
    test, model = trained_then_logged(1500, fields=bids, random_share=1)
    price = test.ctr("fair") / test.ctr("good")
    result = evaluate(test, test.settings, "greedy", model, "revenue")
    assert all(covers(result.estimates[name], price * RATES["good"]) for name in ESTIMATORS)


def test_a_nearly_deterministic_log_is_said_to_lack_support():
    test, _ = trained_then_logged(1000, candidate_sample=1)
    (warning,) = evaluate(test, test.settings, "random").warnings
    assert "missing support: the log covers only 33%" in warning
    assert "effective sample size is 1,000" in warning


def test_a_model_is_not_judged_on_traffic_that_it_may_have_learnt():
    test = Experiment({"default": {"policy": "epsilon"}}, candidate_sample=1)
    test.play(200)
    with pytest.raises(AdbanditError, match="none of the log's 200 decisions can be used"):
        evaluate(test, test.settings, "greedy", test.snapshot())


def test_impressions_whose_clicks_may_yet_come_are_left_out_or_warned_of():
    test, _ = trained_then_logged(300, random_share=1, trainer={"click_window": "10s"})
    assert evaluate(test, test.settings, "random", now=test.clock.now).impressions in (199, 200)
    early = evaluate(test, test.settings, "random", now=test.clock.now - 15)
    assert (early.impressions, "click window" in early.warnings[-1]) == (300, True)


def test_intervals_cover_at_their_stated_rate_with_rare_clicks_and_uneven_weights():
    rng, covered = np.random.default_rng(0), np.zeros(3)
    logging, target = np.array([0.8, 0.15, 0.05]), np.array([0.1, 0.3, 0.6])
    rates, guesses = np.array([0.02, 0.03, 0.05]), np.array([0.03, 0.03, 0.02])
    for _ in range(400):
        ads = rng.choice(3, 2000, p=logging)
        clicks, estimators = rng.random(2000) < rates[ads], Estimators()
        columns = range(2000), logging[ads], target[ads], 0, clicks, clicks, guesses[ads]
        estimators.add(list(np.column_stack(np.broadcast_arrays(*columns, target @ guesses, 1))))
        found = estimators.result("some", "ctr").estimates
        covered += [covers(found[name], target @ rates) for name in ESTIMATORS[1:]]
    print(covered / 400)
    assert (covered >= 0.94 * 400).all()


class Player(Log):
    def update(self):
        pass


@pytest.mark.release
@pytest.mark.slow
def test_intervals_cover_the_simulators_truth():
    market = {"ctr": 0.06, "candidates": 12, "quality": 0.7, "explained": 0.3, "interaction": 0.6}
    spec, runs, covered = load_world("demo", **market), 40, np.zeros(4)
    top = {"random_share": 0.5, "candidate_sample": 0.5}
    for seed in range(runs):
        world, teacher = spec.build(seed), Experiment({"default": {"policy": "random"}})
        teacher.update = lambda: None
        turns = (game := Game(world, teacher)).turns()
        list(islice(turns, 500))
        teacher.read()
        model, settings = teacher.snapshot(), settings_of({"default": {}}, **top)
        game.agent, greedy = Player(settings), Log(settings_of({"default": {"policy": "greedy"}}))
        game.agent.clock.now += 1
        for log in (game.agent, greedy):
            log.ranker.load("default", model)
        truths = [
            visit.truth[visit.ids.index(greedy.rank(visit.request).ads[0].id)]
            for visit, _, _ in islice(turns, 1500)
        ]
        game.deliver()
        found = evaluate(game.agent, settings, "greedy", model).estimates
        covered += [covers(found[name], np.mean(truths)) for name in ESTIMATORS]
    print(dict(zip(ESTIMATORS, covered, strict=True)))
    assert (covered >= 35).all()  # 95% intervals fall short of this once in seventy tries


def test_missing_impression_events_change_no_estimate():
    test, model = trained_then_logged(1000, random_share=1)
    confirming = test.settings.model_copy(update={"impressions": "confirmed"})
    found = evaluate(test, confirming, "random", model)
    assert found == evaluate(test, test.settings, "random", model)
    assert covers(found.estimates["ips"], 0.2)
