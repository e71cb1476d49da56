from contextlib import closing

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from adbandit.core.errors import ConfigError, FormatError
from adbandit.model.features import Example, outcomes_of
from adbandit.training.learner import Learner
from adbandit.training.pipeline import Pipeline
from tests.support.loop import (
    MODELS,
    Log,
    ads,
    arm_settings,
    batches,
    click,
    examples,
    reader,
    teach,
    trained,
)

SHORT_WINDOW = {"trainer": {"click_window": "10m"}}


def step(pipeline, batch):
    pipeline.feed.consume(batch)
    return pipeline.learner.snapshot(1, 0.0).to_bytes(), pipeline.checkpoint()


def weights(model):
    return model[8 + int.from_bytes(model[:8], "little") :]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_restart_changes_no_weight(model, tmp_path):
    settings = arm_settings(SHORT_WINDOW, model=model, replay_rows=700)
    unbroken = Pipeline("default", settings)
    wanted = [step(unbroken, batch) for batch in batches()][-1][0]

    with closing(Pipeline("default", settings, tmp_path)) as first:
        checkpoint = [step(first, batch) for batch in batches()[:5]][-1][1]
    with closing(Pipeline.restore(checkpoint, "default", settings, tmp_path)) as heir:
        heir.feed.rebuild(reader([record for batch in batches() for record in batch.records]))
        found = [step(heir, batch) for batch in batches()[5:]][-1][0]
    assert weights(found) == weights(wanted)
    assert (heir.learner.trained, heir.join.tally) == (
        unbroken.learner.trained,
        unbroken.join.tally,
    )
    assert heir.learner.trained.impressions == 2400


@pytest.mark.slow
def test_a_restart_between_refits_changes_no_weight():
    settings = arm_settings(model="blr", replay_rows=500, hash_bits=12)
    unbroken, broken = Pipeline("default", settings), Pipeline("default", settings)
    for batch in batches():
        for pipeline in (unbroken, broken):
            pipeline.feed.consume(batch)
            checkpoint = pipeline.checkpoint()
        broken = Pipeline.restore(checkpoint, "default", settings)
        broken.feed.rebuild(reader([record for batch in batches() for record in batch.records]))
    found, wanted = (one.learner.snapshot(1, 0.0).to_bytes() for one in (broken, unbroken))
    assert weights(found) == weights(wanted)


def test_a_checkpoint_for_another_network_is_refused_by_name():
    checkpoint = Pipeline("default", arm_settings()).checkpoint()
    with pytest.raises(ConfigError, match=r"arms.default.hidden is \[8\]"):
        Pipeline.restore(checkpoint, "default", arm_settings(hidden=[8]))
    with pytest.raises(FormatError, match="damaged"):
        Pipeline.restore(checkpoint[:-1], "default", arm_settings())


def test_a_non_finite_model_fails_the_check_and_is_undone():
    pipeline = Pipeline("default", arm_settings(model="hybrid"))
    state = pipeline.learner.state()
    state["model"]["wide"]["weights"][0] = torch.inf
    pipeline.learner.restore(state)
    assert pipeline.propose(1, 0.0)[1].cause == "non_finite"
    assert pipeline.propose(2, 0.0)[1] is None


@pytest.mark.slow
def test_the_deep_part_learns_what_crosses_cannot():
    held_out = examples(2000, seed=1)
    losses = {
        model: log_loss(
            [row.click for row in held_out],
            trained(arm_settings(model=model), 8000).predict(outcomes_of(held_out)),
        )
        for model in ("blr", "hybrid-bayes")
    }
    assert losses["hybrid-bayes"] < 0.9 * losses["blr"]


def test_a_network_that_finds_nothing_leaves_the_regression_as_it_is():
    rows = [Example({}, row.ad_id, {}, row.click) for row in examples(4000)]
    alone, joined = (
        warm(rows, model).predict(outcomes_of(rows[:50])) for model in ("blr", "hybrid-bayes")
    )
    assert (alone == joined).all()


def warm(rows, model="hybrid-bayes", **options):
    learner = Learner("default", arm_settings(model=model, replay_rows=5000))
    teach(learner, rows, **options)
    return learner


def plain(rate, count, position=0):
    return [Example({}, "a", {}, i % round(1 / rate) == 0, position) for i in range(count)]


@pytest.mark.parametrize("model", ["hybrid-bayes", "hybrid"])
def test_subsampled_non_clicks_come_out_calibrated(model):
    learner = warm(plain(0.5, 8000), model, negative_rate=0.1)
    assert learner.predict(outcomes_of(plain(1, 1))) == pytest.approx(1 / 11, rel=0.1)


def test_further_epochs_do_not_make_the_posterior_surer():
    once, thrice = (warm(plain(0.1, 1000), epochs=n).snapshot(1, 0.0).wide for n in (1, 3))
    assert thrice.variances == pytest.approx(once.variances, rel=0.05)


def test_position_is_learnt_apart_from_the_ad():
    rows = plain(0.2, 2000) + plain(0.05, 2000, position=2)
    learner = warm([rows[i] for i in np.random.default_rng(0).permutation(4000)])
    assert learner.predict(outcomes_of([rows[0], rows[-1]])) == pytest.approx([0.2, 0.05], rel=0.1)


@pytest.mark.parametrize(("before", "after"), [(0.02, 0.2), (0.2, 0.02)])
@pytest.mark.slow
def test_after_a_long_warm_start_the_rate_follows_a_tenfold_change(before, after):
    pipeline, log = Pipeline("default", arm_settings()), Log(arm_settings())
    learner = pipeline.learner = warm(plain(before, 60_000))
    for i in range(3000):
        log.clock.now += 1
        response = log.rank(ads("a"))
        if i % round(1 / after) == 0:
            log.feedback(click(response.request_id, "a"))
        if i % 500 == 499:
            pipeline.feed.consume(log.batch())
            learner.snapshot(1, 0.0)
    assert learner.predict(outcomes_of(plain(1, 1))) == pytest.approx(after, rel=0.25)


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(ConfigError, match=r"trainer\.device"):
        Learner("default", arm_settings({"trainer": {"device": "cuda:99"}}))
