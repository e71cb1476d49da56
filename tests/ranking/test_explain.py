"""`explain` on /rank."""

import math

import numpy as np
import pytest

from adbandit.model.features import Example
from adbandit.ranking import Ranker
from adbandit.training.learner import Learner
from tests.support.loop import MODELS, arm_settings, examples, teach, trained


def explained(settings, learner, context, *ads):
    ranker = Ranker(settings)
    ranker.load("default", learner.snapshot(1, 0.0))
    body = {"context": context, "candidates": list(ads), "k": len(ads)}
    assert all(ad.explanation is None for ad in ranker.rank(body).response.ads)
    found = []
    for ad in ranker.rank(body | {"explain": True}).response.ads:
        found.append(parts := {part.feature: part.logit for part in ad.explanation})
        assert next(iter(parts)) == "base" and len(parts) == len(ad.explanation) <= 18
        assert sum(parts.values()) == pytest.approx(math.log(ad.ctr / (1 - ad.ctr)), abs=1e-6)
    return found


@pytest.mark.parametrize("model", MODELS)
def test_the_parts_add_up_and_leave_little_over(model):
    settings = arm_settings(model=model)
    learner = trained(settings)
    for row in examples(10, seed=1):
        (parts,) = explained(settings, learner, row.context, {"id": row.ad_id, "features": row.ad})
        assert abs(parts["other"]) < (0.04 if model == "blr" else 0.2)
        names = {name for part in parts for name in part.split(" x ")}
        assert names <= {"base", "other", "ad_id", *row.context, *row.ad}


def test_a_cross_and_a_match_carry_both_names_as_they_were_spelt():
    rng, rows = np.random.default_rng(0), []
    for n in range(8000):
        device, size, likes, topic = (str(x) for x in rng.integers([2, 2, 30, 30]))
        topic = likes if n % 4 == 0 else topic
        rate = (0.3 if device == size else 0.05) * (3 if likes == topic else 1)
        context = {"Device": f"d{device}", "likes": [f"t{likes}"], "kind": "a"}
        ad = {"size": f"s{size}", "topic": f"t{topic}", "kind": "b"}
        rows.append(Example(context, "ad", ad, bool(rng.random() < rate)))
    teach(learner := Learner("default", settings := arm_settings(model="blr")), rows)
    context = {"Device": "d1", "likes": ["new"], "kind": "a"}
    good, poor = explained(
        *(settings, learner, context),
        {"id": "good", "features": {"size": "s1", "topic": "new", "kind": "b"}},
        {"id": "poor", "features": {"size": "s0", "topic": "t1"}},
    )
    assert good["Device x size"] > 0.5 > -0.5 > poor["Device x size"]
    assert good["likes x topic"] > 1 > poor.get("likes x topic", 0)
    assert not any("kind" in name.split(" x ") for name in good) and abs(good["other"]) < 0.05


def test_an_untrained_model_has_only_a_base():
    body = {"candidates": [{"id": "a", "features": {"base": 1}}], "explain": True}
    (ad,) = Ranker(arm_settings()).rank(body).response.ads
    assert [(part.feature, round(part.logit, 5)) for part in ad.explanation] == [
        ("base", -3),
        ("other", 0),
    ]
