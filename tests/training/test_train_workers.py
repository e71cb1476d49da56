"""Several workers that learn one file give the model of one worker."""

from contextlib import closing

import numpy as np
import pytest

from adbandit.core.errors import Unavailable
from adbandit.core.stored import checkpoint
from adbandit.datasets import sorting, source
from adbandit.datasets.log import ClickLog
from adbandit.training.learner import Learner
from adbandit.training.pipeline import Pipeline
from adbandit.training.warm_start import TrainingPlan, learn_log, run
from tests.support.click_files import write
from tests.support.loop import arm_settings
from tests.support.ranks import on_ranks


def text_of(rows, step):
    """The rates change along the file, so another order would give another model."""
    luck = np.random.default_rng(0).random(rows)
    lines = (
        f"{1_700_000_000 + step * n},ad{n % 7},s{n % 5},{int(luck[n] < (n % 7 + n / 900) / 20)}\n"
        for n in range(rows)
    )
    return "time,ad_id,site,click\n" + "".join(lines)


@pytest.mark.parametrize("step", [60, -60], ids=["in order", "sorted"])
def test_dealt_rows_are_learnt_once_and_in_order(tmp_path, monkeypatch, step):
    monkeypatch.setattr(run, "_LEAST_TO_DEAL", 0)
    monkeypatch.setattr(source, "READ_BYTES", 15_000)
    monkeypatch.setattr(sorting, "BATCH_ROWS", 700)
    paths = [write(tmp_path, text_of(rows, step), f"{rows}.csv") for rows in (2_000, 5_000)]

    def train(group):
        settings = arm_settings(model="blr", hash_bits=14)
        folder = tmp_path / f"{group.rank} of {group.size}"
        with closing(Pipeline("default", settings, folder, process_group=group)) as pipeline:
            logs = (ClickLog([path], process_group=group) for path in paths)
            return [learn_log(pipeline, log, TrainingPlan(), print, lambda _: None) for log in logs]

    (wanted,) = on_ranks(1, train)
    assert wanted[1]["skipped"] > 1_800
    for found in on_ranks(3, train):
        assert found == [pytest.approx(result, rel=1e-4) for result in wanted]


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_network_learns_on_the_last_rank_as_it_would_on_the_first(tmp_path, monkeypatch, ranks):
    monkeypatch.setattr(run, "_LEAST_TO_DEAL", 0)
    monkeypatch.setattr(source, "READ_BYTES", 15_000)
    path = write(tmp_path, text_of(3_000, 60))

    def train(group):
        settings, folder = arm_settings(hash_bits=14), tmp_path / f"{group.rank} of {group.size}"
        with closing(Pipeline("default", settings, folder, process_group=group)) as pipeline:
            log = ClickLog([path], process_group=group)
            learn_log(pipeline, log, TrainingPlan(epochs=2), print, lambda _: None)
            return checkpoint.dump(pipeline.learner.state())

    assert on_ranks(ranks, train)[0] == on_ranks(1, train)[0]


@pytest.mark.parametrize("holdout", [0, 0.2])
def test_all_workers_judge_the_model_that_the_first_has_learnt(tmp_path, monkeypatch, holdout):
    monkeypatch.setattr(run, "_LEAST_TO_DEAL", 0)
    monkeypatch.setattr(source, "READ_BYTES", 5_000)
    path = write(tmp_path, text_of(3_000, 60))

    def train(group):
        settings, folder = arm_settings(hash_bits=14), tmp_path / f"{group.rank} of {group.size}"
        with closing(Pipeline("default", settings, folder, process_group=group)) as pipeline:
            log, warnings = ClickLog([path], process_group=group), []
            plan = TrainingPlan(holdout, whole=False)
            result = learn_log(pipeline, log, plan, warnings.append, lambda _: None)
            return result["log_loss"] or 0, pipeline.learner.predict(log.sample()), warnings

    ((loss, rates, warnings),) = on_ranks(1, train)
    wanted = pytest.approx(loss, rel=1e-4), pytest.approx(rates, rel=1e-4), warnings
    assert on_ranks(2, train) == [wanted] * 2


@pytest.mark.parametrize(
    "failing",
    [
        "bayes.regression.Regression.partial_fit",
        "bayes.residual.Residual.learn",
        "rows.RowEncoder.pack",
    ],
)
def test_an_error_in_any_stage_ends_all_workers(tmp_path, monkeypatch, failing):
    def fail(*_):
        raise Unavailable("no room")

    monkeypatch.setattr(run, "_LEAST_TO_DEAL", 0)
    monkeypatch.setattr(source, "READ_BYTES", 5_000)
    path = write(tmp_path, text_of(3_000, 60))

    def train(group):
        settings, folder = arm_settings(hash_bits=14), tmp_path / str(group.rank)
        with closing(Pipeline("default", settings, folder, process_group=group)) as pipeline:
            log = ClickLog([path], process_group=group)
            with pytest.raises(Unavailable, match="no room"), group.together():
                learn_log(pipeline, log, TrainingPlan(), print, lambda _: None)

    monkeypatch.setattr(Learner, "survey", lambda *_: None)  # its scout is a regression too
    monkeypatch.setattr(f"adbandit.training.{failing}", fail)
    on_ranks(3, train)
