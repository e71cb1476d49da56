"""Matches, vectors and text: what tells the rate of an ad that was never seen."""

import json
from dataclasses import replace

import numpy as np
import pytest

from adbandit.core.errors import InvalidRequest
from adbandit.evaluation.quality import quality
from adbandit.model.features import Example, outcomes_of
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.training.learner import Learner
from benchmarks.signals import SIGNALS, share_of_auc
from tests.support.click_files import opened
from tests.support.experiment import Experiment
from tests.support.loop import arm_settings, teach

SMALL = {"model": "blr", "hash_bits": 16}


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.slow
def test_a_signal_is_found_in_live_traffic_and_carries_to_unseen_ads(signal):
    assert share_of_auc(signal, 4000, **SMALL) > 0.85


def mixed(count, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        taste, look = rng.normal(size=(2, 4)).round(2).tolist()
        seen, asked = (number - rng.integers(3, size=2)).tolist()
        context = {"Seen": [seen], "taste": taste, "q": f"Item{asked}", "size": 7, "lang": "de"}
        ad = {"look": look, "title": f"New: ITEM{number}!", "size": 7, "lang": "de"}
        rate = 0.05 + 0.3 * sum([seen == number, asked == number, np.dot(taste, look) > 0])
        rows.append(Example(context, str(number), ad, bool(rng.random() < rate)))
    return rows


@pytest.mark.parametrize("model", ["hybrid-bayes", "wide-deep"])
def test_the_ranker_and_the_learner_agree_on_every_kind(model):
    settings = arm_settings({"features": {"text": ["q", "title"]}}, model=model, hash_bits=14)
    teach(learner := Learner("default", settings), mixed(2000))
    snapshot = Snapshot.from_bytes(learner.snapshot(1, 0.0).to_bytes())
    pairs = {(pair.context, pair.ad) for pair in snapshot.encoder.pairs}
    assert pairs == {
        ("seen", None),
        ("taste", "look"),
        ("q", "title"),
    }  # and none that says nothing
    (ranker := Ranker(settings)).load("default", snapshot)
    rows = mixed(20, seed=1)
    rows[0].ad["look"], rows[1].ad["look"], rows[2].context["taste"] = [1, 0, 0, 2], [0.5], None
    bodies = [
        {"context": r.context, "candidates": [{"id": r.ad_id, "features": r.ad}]} for r in rows
    ]
    served = [ranker.rank(body).response.ads[0].ctr for body in bodies]
    assert served == pytest.approx(learner.predict(outcomes_of(rows)), rel=1e-3)


@pytest.mark.parametrize("exposed", [0, 3])
def test_clicks_that_come_apart_from_their_impressions_pair_nothing(exposed):
    rng, learner = np.random.default_rng(0), Learner("default", arm_settings(**SMALL))

    def drawn(count):
        names = (
            [f"v{value}" for value in rng.integers(size, size=count).tolist()] for size in (30, 5)
        )
        pairs = zip(*names, strict=True)
        return outcomes_of([Example({"c": own}, "ad", {"a": ad}, False) for own, ad in pairs])

    for _ in range(5):
        learner.learn(drawn(3000), 0.0)
        learner.flush()
        new = 1.0 * (np.arange(300) < exposed)
        learner.learn(replace(drawn(300), shown=new, exposure=new, clicks=1 - new), 0.0)
        learner.flush()
    assert not learner.inputs.encoder.pairs


def test_a_file_teaches_the_same_and_names_a_bad_vector(tmp_path):
    rows = mixed(3000)
    rows[5].ad["look"][0] = float("nan")
    cells = [(r.ad_id, r.context["taste"], r.ad["look"], int(r.click)) for r in rows]
    text = "ad_id;taste;look;click\n" + "".join(";".join(map(str, row)) + "\n" for row in cells)
    log = opened(tmp_path, text, ad_features=["look"])
    assert "line 7" in log.warnings[0] and "NaN" in log.warnings[0]
    assert ("look", "ad feature", "vector") in log.roles
    learner = Learner("default", arm_settings(**SMALL))
    learner.survey(log.sample())
    learner.warm_start(lambda: log.outcomes(0, 2000), 2000)
    (held,) = log.outcomes(2000)
    assert quality(held.clicks, learner.predict(held)).auc > 0.63


@pytest.mark.parametrize("vector", [[0.5, float("nan")], [0.5] * 2049, [0.5, "a"], [0.5, None]])
def test_a_bad_vector_is_refused_by_name(vector):
    body = json.dumps({"candidates": [{"id": "a", "features": {"look": vector}}]}).encode()
    with pytest.raises(InvalidRequest, match=r"look.*vector"):
        Ranker(arm_settings()).rank(body)


def test_a_changed_length_is_warned_of():
    test = Experiment()
    test.play(100, context={"taste": [0.5] * 2048})
    test.snapshot()
    assert not test.report().warnings
    test.play(100, context={"taste": [0.5, 1.5]})
    test.snapshot()
    assert "'taste' has changed its length, in about 100" in test.report().warnings[0]
