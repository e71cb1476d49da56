"""Models and checkpoints as each format's first release wrote them. Every release must read them.

Each was made from `batches()[:4]`; the rate is what it then gave for the request below.
"""

import gzip
from contextlib import closing
from pathlib import Path

import pytest

from adbandit.events import Batch
from adbandit.features import Example
from adbandit.learning import Learner, state
from adbandit.ranking import Ranker
from adbandit.snapshot import Snapshot
from tests.support.loop import arm_settings, batches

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


@pytest.mark.parametrize(("name", "rate"), RATES.items())
def test_a_stored_checkpoint_predicts_as_it_did_and_learns_on(name, rate):
    checkpoint = read(f"{name}.checkpoint")
    with closing(Learner.restore(checkpoint, "default", settings_of(name))) as learner:
        assert learner.predict([Example(CONTEXT, "ad7", AD, False)]) == pytest.approx(
            rate, rel=1e-4
        )
        learner.reindex([Batch([record for batch in batches() for record in batch.records])])
        learner.consume(batches()[4])
        assert learner.snapshot(2, 0.0).trained.impressions == 1500


@pytest.mark.parametrize("name", RATES)
def test_a_checkpoint_keeps_the_fields_that_its_formats_first_release_reads(name):
    """Or an older standby would crash on it, in the middle of an upgrade."""
    first = state.load(read(f"{name}.checkpoint"))
    with closing(Learner("default", settings_of(name))) as learner:
        assert state.load(learner.checkpoint()).keys() >= first.keys()
