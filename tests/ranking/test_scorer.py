from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from adbandit.core.arrays import sigmoid
from adbandit.core.config import ArmSettings
from adbandit.core.errors import FormatError
from adbandit.model.features import Encoder, Example, Tokens, outcomes_of
from adbandit.model.features.tokens import TOKEN, pack
from adbandit.model.snapshot import Snapshot, WideWeights
from adbandit.ranking import ad_cache
from adbandit.ranking.deep import DeepScorer
from adbandit.ranking.layers import embed
from adbandit.ranking.scorer import Ads, Scorer
from adbandit.ranking.scores import LOGIT
from adbandit.ranking.wide import WideScorer
from adbandit.training.deep.network import DeepNetwork
from adbandit.training.learner import Learner
from tests.support.loop import MODELS, arm_settings, encoded, examples, teach, trained


@cache
def fitted(model):
    settings = arm_settings(model=model)
    learner = trained(settings, 8000)
    return learner, learner.snapshot(1, 0.0), settings.arms["default"]


def score(scorer, context, candidates, position=0):
    ids = [ad_id for ad_id, _ in candidates]
    found = Ads(
        ids,
        [repr(candidate) for candidate in candidates],
        lambda rows: [candidates[i][1] for i in rows],
    )
    return scorer.score(context, found, True, position)


def new_ads(count):
    return [(f"new{i}", {"topic": "c1"}) for i in range(count)]


@pytest.mark.parametrize("model", MODELS)
def test_numpy_gives_the_trainers_rates(model):
    learner, snapshot, arm = fitted(model)
    assert model == "blr" or snapshot.deep.weights[-1].any()
    scorer, rows = Scorer(snapshot, arm), examples(20, seed=1)
    candidates = [(row.ad_id, row.ad) for row in rows[:3]] + [
        ("unseen", {"other": 2, "price": 1e30})
    ]
    for row in rows:
        wanted = learner.predict(
            outcomes_of([Example(row.context, *candidate, False) for candidate in candidates])
        )
        assert score(scorer, row.context, candidates).ctr == pytest.approx(wanted, rel=1e-4)


def test_they_also_agree_when_a_row_has_too_many_features_to_cross():
    rng, settings = np.random.default_rng(0), arm_settings(model="blr")

    def many(count):
        return {f"f{i}": str(rng.integers(2)) if i % 3 else rng.normal() for i in range(count)}

    rows = [Example(many(40), "a", many(20), rng.random() < 0.3, i % 2) for i in range(300)]
    learner = Learner("default", settings)
    teach(learner, rows)
    scorer = Scorer(learner.snapshot(1, 0.0), settings.arms["default"])
    found = [score(scorer, r.context, [("a", r.ad)], r.position).ctr[0] for r in rows[:10]]
    assert found == pytest.approx(learner.predict(outcomes_of(rows[:10])), rel=1e-4)


def test_each_head_is_the_torch_network_under_one_mask():
    arm = arm_settings(model="hybrid", exploration=1).arms["default"]
    network = DeepNetwork(arm, np.random.default_rng(0), torch.device("cpu"))
    blank = Snapshot.untrained("hybrid")
    deep = network.export()
    candidates = new_ads(60)
    scores = score(Scorer(replace(blank, deep=deep), arm), {"os": "ios"}, candidates)
    rows = encoded(Encoder(blank.encoder), [Example({"os": "ios"}, *c, False) for c in candidates])
    units = np.hstack([embed(deep.embeddings, *side.arrays) for side in (rows.contexts, rows.ads)])
    for weights, bias in zip(deep.weights[:-1], deep.biases, strict=False):
        units = np.maximum(units @ weights + bias, 0)
    assert units @ deep.weights[-1][:, 0] == pytest.approx(network.logits(rows), abs=1e-6)
    parts = units * deep.weights[-1][:, 0] / (1 - arm.dropout)
    alive = (parts != 0).sum(axis=0) > 30
    masks = np.linalg.lstsq(parts[:, parts.any(axis=0)], scores.heads + 3, rcond=None)[0]
    masks = masks[alive[parts.any(axis=0)]]
    assert masks == pytest.approx(masks.round().clip(0, 1), abs=0.02)
    assert masks.mean() == pytest.approx(1 - arm.dropout, abs=0.06)


def test_skipping_the_units_that_are_off_changes_no_other():
    arm = arm_settings(model="hybrid", hidden=[200, 150, 40]).arms["default"]
    rng = np.random.default_rng(0)
    deep = DeepNetwork(arm, rng, torch.device("cpu")).export()
    biases = [rng.normal(0, 1, len(bias)).astype(np.float32) for bias in deep.biases]
    ads = rng.normal(0, 0.3, (100, deep.embeddings.shape[1])).astype(np.float32)
    wanted = np.hstack([np.zeros_like(ads), ads])
    for weights, bias in zip(deep.weights[:-1], biases, strict=False):
        wanted = np.maximum(wanted @ weights + bias, 0)
        assert 0.1 < wanted.any(axis=0).mean() < 0.8
    scorer = DeepScorer(replace(deep, biases=biases), 10, 1.0, rng)
    logits, context = wanted @ deep.weights[-1][:, 0] + biases[-1], np.zeros(0, TOKEN)
    assert logits.std() > 0.01
    for count in (1, 7, 100):
        found = scorer.given(context, ads[:count]).exact(False)[:, LOGIT]
        assert found == pytest.approx(logits[:count], abs=1e-5)
    # So near to one ad, hardly a unit changes its state.
    network = scorer.given(context, ads[0] + ads / 100)
    exact, tangent = network.exact(False)[:, LOGIT], scorer.tangent(*network[1:])[:, LOGIT]
    assert np.abs(tangent - exact).mean() < 0.05 * exact.std()


def test_layers_that_do_not_fit_are_refused():
    _, snapshot, arm = fitted("hybrid")
    first, *rest = snapshot.deep.weights
    with pytest.raises(FormatError, match="layers differ"):
        Scorer(replace(snapshot, deep=replace(snapshot.deep, weights=[first[:, :-1], *rest])), arm)


def test_weights_that_do_not_fit_their_table_are_refused():
    _, snapshot, arm = fitted("blr")
    wide, before = snapshot.wide, Scorer(snapshot, arm)
    for part, values, cause in (
        ("buckets", wide.buckets + (2 << wide.bits), "outside its table"),
        ("buckets", -1 - wide.buckets, "outside its table"),
        ("means", wide.means[1:], "differ in number"),
    ):
        with pytest.raises(FormatError, match=cause):
            Scorer(replace(snapshot, wide=replace(wide, **{part: values})), arm, before)


def test_an_ads_heads_do_not_depend_on_its_rivals():
    _, snapshot, arm = fitted("hybrid-bayes")
    a, b, c = new_ads(3)
    one, other = (
        score(Scorer(snapshot, arm), {"age": 3}, candidates) for candidates in ([a, b], [b, c])
    )
    assert one.heads[1] == pytest.approx(other.heads[0], abs=1e-5)
    assert one.ctr[1] == pytest.approx(other.ctr[0], rel=1e-5)


def test_wide_noise_is_independent_between_ads():
    _, snapshot, arm = fitted("blr")
    heads = score(Scorer(snapshot, arm), {}, new_ads(40)).heads
    assert np.abs(np.corrcoef(heads)[np.triu_indices(40, 1)]).mean() < 0.1


def test_uncertainty_is_the_deviation_of_the_rate():
    _, snapshot, arm = fitted("blr")
    scores = score(Scorer(snapshot, arm), {}, new_ads(1))
    draws = np.random.default_rng(0).normal(scores.logit[0], np.sqrt(scores.variance[0]), 50_000)
    rates, ctr = sigmoid(draws), scores.ctr[0]
    wanted = rates.std() * ctr * (1 - ctr) / (rates.mean() * (1 - rates.mean()))
    assert scores.uncertainty(0) == pytest.approx(wanted, rel=0.03)


@pytest.mark.parametrize("shown", [0, 0.5, 40, 3000])
def test_the_variance_of_an_ads_weights_is_that_of_their_full_posterior(shown):
    sizes, from_others = np.array([0.6, 0.3, -0.5, 0.2]), np.array([0, 0, 25, 900])
    precision = np.diag(1 + from_others) + shown * np.outer(sizes, sizes)
    places, items = np.arange(4), np.zeros(4, TOKEN)
    items["key"], items["value"] = places, sizes
    means, variances = np.full(4, 0.1), 1 / precision.diagonal()
    weights = WideWeights(2, True, np.ones((1, 1)), places, means, variances)
    wide = WideScorer([weights], [ArmSettings()])
    ((found,),) = wide.ad_singles(Tokens(items, np.array([0, 4])))
    assert found.real == pytest.approx(0.1 * sizes.sum())
    assert found.imag == pytest.approx(sizes @ np.linalg.solve(precision, sizes), rel=1e-3)


def test_a_network_that_has_found_something_widens_the_uncertainty_and_no_head():
    _, snapshot, arm = fitted("hybrid-bayes")
    stored, sure = (
        Snapshot.from_bytes(snapshot.to_bytes()),
        replace(snapshot.deep, unlearnt_variance=0.0),
    )
    doubting, plain = (
        score(Scorer(one, arm), {}, new_ads(1)) for one in (stored, replace(snapshot, deep=sure))
    )
    assert doubting.uncertainty(0) > 1.1 * plain.uncertainty(0)
    assert doubting.heads == pytest.approx(plain.heads)


def test_a_full_cache_changes_no_score(monkeypatch):
    _, snapshot, arm = fitted("hybrid-bayes")
    candidates = [(f"ad{i}", {"price": i / 50}) for i in range(700)]
    wanted = score(Scorer(snapshot, arm), {}, candidates).ctr
    monkeypatch.setattr(ad_cache, "CAPACITY", 300)
    scorer = Scorer(snapshot, arm)
    for start in (0, 100, 90, 400, 0):
        found = score(scorer, {}, candidates[start : start + 280]).ctr
        assert found == pytest.approx(wanted[start : start + 280], rel=1e-5)


class Cache:
    """An ad's tokens, and all that is made of them, repeat its key."""

    def __init__(self, capacity, size=lambda key: key % 5):
        self.cache, self.size, self.missed = ad_cache.AdCache(1, capacity), size, []

    def get(self, keys, stamp=1):
        def encode(missing):
            self.missed += (new := [keys[i] for i in missing])
            ids = np.array(new, np.uint64)
            return ids, Tokens.from_rows([pack(key, 3, True, 1) * self.size(key) for key in new])

        def weigh(ads):
            sums = np.add.reduceat(ads.items["key"], ads.starts[:-1]) * float(stamp)
            return ad_cache.Weighed(sums, np.c_[sums].astype("c8"), np.c_[sums].astype("f4"))

        found = self.cache.get(np.array(keys), encode, weigh, stamp)
        wanted = [key * (self.size(key) + 1) * stamp for key in keys]
        assert found.id_keys.tolist() == keys
        assert found.ahead.tolist() == found.embedded[:, 0].tolist() == wanted


def test_the_cache_misses_only_for_want_of_room():
    assert ad_cache.CAPACITY >= 200_000
    test, rng = Cache(1000), np.random.default_rng(0)
    for _ in range(100):
        test.get(rng.choice(998, 100, replace=False).tolist(), int(rng.integers(1, 4)))
    assert len(test.missed) == 998
    for start in range(1000, 9000, 50):  # ads that come once leave the busy ones alone
        test.get([*range(50), *range(start, start + 50)], 1 + start // 2000)
    assert len(test.missed) == 998 + 8000 and len(test.cache) <= 1000


def test_fewer_ads_fit_if_they_are_large_but_always_those_of_one_call():
    test = Cache(100, size=lambda key: 500)
    for start in range(2, 100, 2):
        test.get([0, 1, start, start + 1], start)
    assert len(test.missed) == 100 and len(test.cache) <= 12
    test.get(list(range(40)), 100)
    test.get([39, 200, 0], 101)
    assert len(test.missed) == 139
