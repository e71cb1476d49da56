"""Models and checkpoints as each format's first release wrote them. Every release must read them.

All but the `Bandit` were made from `batches()[:4]`. Each rate is what it then gave for the request.
"""

import gzip
from contextlib import closing
from pathlib import Path

import pytest

from adbandit import Bandit
from adbandit.model.features import Example, outcomes_of
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.training.pipeline import Pipeline
from tests.support.loop import arm_settings, batches, click, reader

SAMPLES = Path(__file__).parent / "samples"
CONTEXT = {"left": "l1", "right": True, "age": 33.5, "tags": ["t1", "t4"]}
AD = {"topic": "c1", "price": 10.5}
RATES = {"hybrid-bayes-1": 0.210765, "hybrid-1": 0.190984}


def settings_of(name):
    return arm_settings(model=name.rpartition("-")[0], hash_bits=8, hidden=[16], replay_rows=600)


def read(name):
    return gzip.decompress((SAMPLES / f"{name}.gz").read_bytes())


@pytest.mark.parametrize(("name", "rate"), RATES.items())
def test_a_stored_model_ranks_as_it_did(name, rate):
    ranker = Ranker(settings_of(name))
    ranker.load("default", Snapshot.from_bytes(read(f"{name}.model")))
    body = {"context": CONTEXT, "candidates": [{"id": "ad7", "features": AD}]}
    assert ranker.rank(body).response.ads[0].ctr == pytest.approx(rate, rel=1e-4)


@pytest.mark.parametrize(("name", "rate"), (RATES | {"hybrid-bayes-2": 0.243784}).items())
def test_a_stored_checkpoint_predicts_as_it_did_and_learns_on(name, rate):
    checkpoint = read(f"{name}.checkpoint")
    with closing(Pipeline.restore(checkpoint, "default", settings_of(name))) as migrated:
        pipeline = Pipeline.restore(migrated.checkpoint(), "default", settings_of(name))
    predicted = pipeline.learner.predict(outcomes_of([Example(CONTEXT, "ad7", AD, False)]))
    assert predicted == pytest.approx(rate, rel=1e-4)
    pipeline.feed.rebuild(reader([record for batch in batches() for record in batch.records]))
    for batch in batches()[4:]:  # with clicks on impressions that the checkpoint had seen
        pipeline.feed.consume(batch)
    clicks = sum(record.partition == "feedback" for batch in batches() for record in batch.records)
    trained = pipeline.learner.snapshot(2, 0.0).trained
    assert (trained.impressions, trained.clicks) == (2400, clicks)


def test_a_saved_bandit_ranks_as_it_did_and_learns_on(tmp_path):
    (path := tmp_path / "saved").write_bytes(read("hybrid-bayes-2.bandit"))
    Bandit.load(path).save(path)
    bandit = Bandit.load(path)
    body = {
        "context": CONTEXT,
        "candidates": [{"id": "ad7", "features": AD, "bid_per": "conversion"}],
    }
    for number in range(3):
        response = bandit.rank(body)
        close = pytest.approx((0.200121, 0.290133), rel=0.2 if number else 1e-4)
        assert (response.ads[0].ctr, response.ads[0].cvr) == close
        bandit.feedback([click(response.request_id, "ad7")] * (number == 1))
        bandit.update()
    assert bandit.status().model_version > 7
