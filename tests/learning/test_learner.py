from contextlib import closing

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from adbandit.errors import ConfigError, FormatError
from adbandit.events import Batch
from adbandit.features import Example
from adbandit.learning import Learner
from adbandit.learning.background import Background
from tests.support.loop import MODELS, Log, ads, arm_settings, batches, click, examples, trained

SHORT_WINDOW = {"trainer": {"click_window": "10m"}}


def step(learner, batch):
    learner.consume(batch)
    model = learner.snapshot(1, 0.0).to_bytes()
    checkpoint = learner.checkpoint()
    learner.committed()
    return model, checkpoint


def weights(model):
    return model[8 + int.from_bytes(model[:8], "little") :]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("disk", ["kept", "empty"])
def test_a_restart_changes_no_weight(model, disk, tmp_path):
    settings = arm_settings(SHORT_WINDOW, model=model, replay_rows=700)
    unbroken = Learner("default", settings)
    wanted = [step(unbroken, batch) for batch in batches()][-1][0]

    index = tmp_path / "join.sqlite"
    learner = Learner("default", settings, index)
    checkpoint = [step(learner, batch) for batch in batches()[:5]][-1][1]
    learner.consume(batches()[5])  # work that the crash will lose
    learner.close()
    index = index if disk == "kept" else tmp_path / "other.sqlite"
    learner = Learner.restore(checkpoint, "default", settings, index)
    assert (learner.unindexed is None) == (disk == "kept")
    if learner.unindexed:
        start, _ = learner.unindexed
        records = [
            r for batch in batches() for r in batch.records if r.offset >= start[r.partition]
        ]
        learner.reindex([Batch(records)])
    found = [step(learner, batch) for batch in batches()[5:]][-1][0]
    assert weights(found) == weights(wanted)
    assert (learner.trained, learner.outcomes) == (unbroken.trained, unbroken.outcomes)
    assert learner.trained.impressions == 2400


def test_a_second_thread_changes_no_weight():
    found = []
    for threaded in (False, True):
        settings = arm_settings(SHORT_WINDOW, replay_rows=3000)
        with closing(Learner("default", settings, threaded=threaded)) as learner:
            learner.warm_start(lambda: [examples(8000)], epochs=2)
            models = [step(learner, batch)[0] for batch in batches()]
            assert learner.snapshot(1, 0.0).deep.weights[-1].any()
            found.append(list(map(weights, models)))
    assert found[0] == found[1]


def test_an_error_in_the_second_thread_is_raised_in_the_first():
    with closing(Background(threaded=True)) as beside:
        beside.run(int, "not a number")
        with pytest.raises(ValueError, match="not a number"):
            beside.wait()


def test_a_damaged_index_is_rebuilt(tmp_path):
    settings, index = arm_settings(model="blr"), tmp_path / "join.sqlite"
    _, checkpoint = step(Learner("default", settings), batches()[0])
    index.write_bytes(b"not a database" * 100)
    assert Learner.restore(checkpoint, "default", settings, index).unindexed


def test_a_checkpoint_for_another_network_is_refused_by_name():
    checkpoint = Learner("default", arm_settings()).checkpoint()
    with pytest.raises(ConfigError, match=r"arms.default.hidden is \[8\]"):
        Learner.restore(checkpoint, "default", arm_settings(hidden=[8]))
    with pytest.raises(FormatError, match="damaged"):
        Learner.restore(checkpoint[:-1], "default", arm_settings())


def test_a_non_finite_model_is_never_handed_out():
    learner = trained(arm_settings(model="hybrid"), 100)
    learner._model._wide.weights[0] = torch.inf
    with pytest.raises(FormatError, match="non-finite"):
        learner.snapshot(1, 0.0)


def test_the_deep_part_learns_what_crosses_cannot():
    held_out = examples(2000, seed=1)
    losses = {
        model: log_loss(
            [row.click for row in held_out],
            trained(arm_settings(model=model), 8000).predict(held_out),
        )
        for model in ("blr", "hybrid-bayes")
    }
    assert losses["hybrid-bayes"] < 0.9 * losses["blr"]


def test_a_network_that_finds_nothing_leaves_the_regression_as_it_is():
    rows = [Example({}, row.ad_id, {}, row.click) for row in examples(4000)]
    alone, joined = (warm(rows, model).predict(rows[:50]) for model in ("blr", "hybrid-bayes"))
    assert (alone == joined).all()


def warm(rows, model="hybrid-bayes", **options):
    learner = Learner("default", arm_settings(model=model, replay_rows=5000))
    learner.warm_start(lambda: [rows], **options)
    return learner


def plain(rate, count, position=0):
    return [Example({}, "a", {}, i % round(1 / rate) == 0, position) for i in range(count)]


@pytest.mark.parametrize("model", ["hybrid-bayes", "hybrid"])
def test_subsampled_non_clicks_come_out_calibrated(model):
    learner = warm(plain(0.5, 8000), model, negative_rate=0.1)
    assert learner.predict(plain(1, 1)) == pytest.approx(1 / 11, rel=0.1)


def test_further_epochs_do_not_make_the_posterior_surer():
    once, thrice = (warm(plain(0.1, 1000), epochs=n).snapshot(1, 0.0).wide for n in (1, 3))
    assert thrice.variances == pytest.approx(once.variances, rel=0.05)


def test_position_is_learnt_apart_from_the_ad():
    rows = plain(0.2, 2000) + plain(0.05, 2000, position=2)
    learner = warm([rows[i] for i in np.random.default_rng(0).permutation(4000)])
    assert learner.predict([rows[0], rows[-1]]) == pytest.approx([0.2, 0.05], rel=0.1)


@pytest.mark.parametrize(("before", "after"), [(0.02, 0.2), (0.2, 0.02)])
def test_after_a_long_warm_start_the_rate_follows_a_tenfold_change(before, after):
    learner, log = warm(plain(before, 60_000)), Log(arm_settings())
    for i in range(3000):
        response = log.rank(ads("a"))
        if i % round(1 / after) == 0:
            log.feedback(click(response.request_id, "a"))
        if i % 500 == 499:
            learner.consume(log.batch())
            learner.snapshot(1, 0.0)
    assert learner.predict(plain(1, 1)) == pytest.approx(after, rel=0.25)


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(ConfigError, match=r"trainer\.device"):
        Learner("default", arm_settings({"trainer": {"device": "cuda:99"}}))
