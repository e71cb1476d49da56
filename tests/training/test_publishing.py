from dataclasses import replace

import numpy as np
import pytest

from adbandit.core.errors import ConfigError
from adbandit.evaluation.check import Check
from adbandit.model.features import Example, outcomes_of
from adbandit.training.learner import Learner
from adbandit.training.pipeline import Pipeline
from tests.support.experiment import RATES, Experiment, settings_of
from tests.support.loop import MODELS, arm_settings, examples, teach, trained


def healthy(random_share=0.3, **settings):
    test = Experiment({"default": {"policy": "random"}}, random_share=random_share, **settings)
    for _ in range(4):
        test.play(500)
        assert test.publish() is None
    return test


def poison(test, rates):
    rows = [Example({}, ad, {}, i % 100 < 100 * rates[ad]) for i in range(3000) for ad in rates]
    teach(test.pipelines["default"].learner, rows)


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ({"poor": 0.4, "fair": 0.15, "good": 0.05}, "worse"),
        ({"poor": 0.6, "fair": 0.7, "good": 0.9}, "miscalibrated"),
        ({"poor": 0.01, "fair": 0.01, "good": 0.02}, "miscalibrated"),
    ],
)
def test_a_bad_version_is_held_back_also_after_a_restart(rates, cause):
    test = healthy()
    serving = test.snapshot()
    poison(test, rates)
    assert test.publish().cause == cause
    heir = test.restored()
    heir.holdout.serve(serving)
    assert heir.propose(9, test.clock.now)[1].cause == cause


def test_a_bad_version_is_held_back_with_no_random_traffic():
    test = healthy(random_share=0)
    poison(test, {"poor": 0.4, "fair": 0.15, "good": 0.05})
    assert "recent impressions" in test.publish().reason


def test_a_first_version_that_is_worse_than_a_constant_is_held_back():
    test = Experiment({"default": {"policy": "random"}})
    test.play(1000)
    poison(test, {"poor": 0.9, "fair": 0.15, "good": 0.001})
    assert "a constant" in test.publish().reason


def test_an_arm_that_has_met_only_one_ad_is_not_blamed_for_the_random_ones():
    test = Experiment({"default": {"policy": "passthrough"}}, random_share=0.3)
    test.play(2000)
    assert test.publish() is None


def test_a_version_that_mends_the_serving_one_is_not_blamed_for_that_one_s_rates():
    test = Experiment({"default": {"policy": "random"}}, random_share=0)
    pipeline = test.pipelines["default"]

    def learner(rows):
        """Until it has learnt the rows it is version 2, but for rounding."""
        rates = [RATES[ad] for ad in rows.ad_id]
        return np.full(len(rows), 0.8 + 1e-7) if rows.key.any() else np.array(rates)

    def predictor_of(snapshot):
        return lambda rows: np.full(len(rows), 0.6 + snapshot.version / 10)

    pipeline.check = Check(learner, predictor_of, pipeline.join.arrived)
    assert [test.publish(), test.publish()] == [None, None]
    pipeline.check.trust(replace(test.snapshot(), version=1))
    test.play(600)
    assert test.publish() is None


def test_an_inconclusive_check_passes():
    test = Experiment({"default": {"policy": "random"}})
    test.play(40)
    poison(test, {"poor": 0.4, "fair": 0.15, "good": 0.05})
    assert test.publish() is None


@pytest.mark.slow
@pytest.mark.parametrize("flattered", [False, True])
def test_a_model_cannot_decay_by_small_steps(flattered):
    """If `flattered`, it also predicts what it has learnt so well that no version looks bad."""
    test = Experiment({"default": {"policy": "random"}})
    pipeline, fault, served = test.pipelines["default"], [0.0], []
    turned = {"poor": RATES["good"], "fair": RATES["fair"], "good": RATES["poor"]}

    def predictor(step):
        return lambda rows: np.array([(1 - step) * RATES[a] + step * turned[a] for a in rows.ad_id])

    def learner(rows):
        learnt = not rows.key.any()  # the check's rows have no keys
        return predictor(0 if flattered and learnt else fault[0])(rows)

    pipeline.check = Check(learner, lambda one: predictor(one.version / 100), pipeline.join.arrived)
    for _ in range(60):
        fault[0] = (test.version + 1) / 100
        test.play(500)
        served += [] if test.publish() else [fault[0]]
    assert served[:5] == [0.01, 0.02, 0.03, 0.04, 0.05] and max(served) < 0.4


@pytest.mark.parametrize(
    "after",
    [
        {ad: rate / 10 for ad, rate in RATES.items()},
        {ad: rate * 2.4 for ad, rate in RATES.items()},
        {"poor": 0.4, "fair": 0.15, "good": 0.05},
    ],
)
@pytest.mark.slow
def test_a_sudden_change_in_the_world_holds_back_nothing_for_long(after):
    test, held = healthy(trainer={"click_window": 60}), []  # for so long, a fall is doubted
    for _ in range(10):
        test.play(300, after)
        held.append(test.publish())
    assert sum(map(bool, held)) <= 1
    assert test.ctr("good") == pytest.approx(after["good"], rel=0.5)


@pytest.mark.slow
def test_old_random_traffic_cannot_freeze_the_model():
    test = healthy()
    test.change({"default": {"policy": "random"}})
    test.clock.now += 3600
    test.play(1500, {"poor": 0.4, "fair": 0.15, "good": 0.05})
    assert test.publish() is None


@pytest.mark.slow
def test_clicks_still_on_their_way_hold_back_nothing():
    test = Experiment({"default": {"policy": "random"}}, random_share=0.3)
    for _ in range(8):
        test.play(400, delay=lambda: test.rng.exponential(60) * (test.rng.random() < 0.7))
        assert test.publish() is None


@pytest.mark.slow
def test_a_rollback_restores_the_weights_keeps_the_offsets_and_counts_the_gap():
    test = healthy(random_share=0)
    good, pipeline = test.snapshot(), test.pipelines["default"]
    before = test.ctr("poor")
    test.play(1000, dict.fromkeys(RATES, 0.9))
    offsets = pipeline.join.watermark.end
    pipeline.roll_back(good)
    assert (pipeline.join.watermark.end, pipeline.learner.trained) == (offsets, good.trained)
    test.publish()
    assert test.ctr("poor") == pytest.approx(before, rel=0.02)
    assert test.restored().lineage.rolled_back.impressions == 1000


@pytest.mark.parametrize("model", MODELS)
def test_a_new_arm_predicts_as_the_model_it_starts_from(model):
    source, rows = trained(arm_settings(model=model, hash_bits=12), 500), examples(50, seed=1)
    heir = Learner("default", arm_settings(model=model, hash_bits=12), seed=1)
    heir.adopt(source.snapshot(1, 0.0))
    assert heir.predict(outcomes_of(rows)) == pytest.approx(
        source.predict(outcomes_of(rows)), rel=1e-3
    )


def test_a_new_arm_does_not_learn_again_what_its_source_had():
    test = healthy(random_share=0)
    heir = Pipeline("new", settings_of({"default": {}, "new": {"learn_from": ["default"]}}))
    heir.start_from(test.snapshot())
    test.pipelines["new"] = heir
    test.rewind()
    test.play(100)
    assert heir.learner.trained == test.pipelines["default"].learner.trained


def test_a_model_of_another_shape_is_refused_by_name():
    other = Learner("default", arm_settings(hidden=[8])).snapshot(1, 0.0)
    with pytest.raises(ConfigError, match=r"cannot start from hybrid-bayes .* layers \[8, 25\]"):
        Learner("default", arm_settings()).adopt(other)
