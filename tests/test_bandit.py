import doctest
import math

import numpy as np
import pytest

from adbandit import Bandit
from adbandit import bandit as bandit_module
from adbandit.core.errors import ConfigError, InvalidRequest
from tests.support.loop import Market, ads, click


def test_the_docstring_example_runs():
    result = doctest.testmod(bandit_module)
    assert result.attempted and not result.failed


def test_a_seed_repeats_a_run():
    def run():
        return Market(seed=3).play(300, lambda: ads("a", "b", "c"), lambda *_: 0.2, every=100)

    assert run() == run()


def test_an_update_with_nothing_new_keeps_the_version():
    bandit = Bandit(random_share=0)
    bandit.update()
    response = bandit.rank(ads("a"))
    bandit.feedback(click(response.request_id, "a"))
    bandit.update()
    bandit.update()
    status = bandit.status()
    assert (response.model_version, status.model_version) == (0, 1)
    assert (status.trained.impressions, status.trained.clicks) == (1, 1)


def test_feedback_is_all_or_nothing():
    bandit = Bandit(random_share=0)
    good = click(bandit.rank(ads("a")).request_id, "a")
    with pytest.raises(InvalidRequest, match=r"1\.event"):
        bandit.feedback([good, good | {"event": "purchase"}])
    bandit.update()
    assert bandit.status().trained.clicks == 0


def test_an_unknown_keyword_is_named():
    with pytest.raises(ConfigError, match="hiden"):
        Bandit(hiden=[8])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "policy"), [("hybrid-bayes", "ucb"), ("blr", "thompson"), ("hybrid", "epsilon")]
)
def test_each_segment_gets_its_own_winner(model, policy):
    market = Market(model=model, policy=policy)
    shown = market.play(
        3000,
        lambda: ads("a", "b") | {"context": {"likes": "ab"[market.rng.integers(2)]}},
        lambda body, ad: 0.4 if ad.id == body["context"]["likes"] else 0.1,
        every=100,
    )
    assert np.mean([ad.ctr for ad in shown[-500:]]) == pytest.approx(0.4, abs=0.08)
    for liked, other in ("ab", "ba"):
        assert market.look(liked, likes=liked).ctr > market.look(other, likes=liked).ctr


@pytest.mark.slow
def test_winners_that_differ_by_one_point_are_learnt():
    market = Market()
    market.play(
        60_000,
        lambda: ads("a", "b") | {"context": {"likes": "ab"[market.rng.integers(2)]}},
        lambda body, ad: 0.04 if ad.id == body["context"]["likes"] else 0.03,
        every=1000,
    )
    for liked, other in ("ab", "ba"):
        assert market.look(liked, likes=liked).ctr > market.look(other, likes=liked).ctr


@pytest.mark.parametrize("model", ["hybrid-bayes", "hybrid"])
def test_extreme_features_and_no_clicks_keep_scores_finite(model):
    market = Market(model=model)
    shown = market.play(
        1500,
        lambda: ads("a", "b") | {"context": {"x": market.rng.choice([1e30, -1e308, 0, 1e-300])}},
        lambda *_: 0,
    )
    assert all(0 < ad.ctr < 1 and math.isfinite(ad.score + ad.uncertainty) for ad in shown)
    assert shown[-1].ctr < 0.005


def half_late(market):
    return lambda: 3000 * market.rng.integers(2)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["hybrid-bayes", "hybrid"])
def test_late_clicks_do_not_bias_the_rate(model):
    market = Market(model=model)
    shown = market.play(6000, lambda: ads("a"), lambda *_: 0.3, half_late(market), step=6)
    assert np.mean([ad.ctr for ad in shown[-2000:]]) == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_late_clicks_in_large_batches_do_not_pass_for_drift():
    served = []
    for market in (Market(seed, model="blr") for seed in range(4)):
        shown = market.play(6000, lambda: ads("a"), lambda *_: 0.3, half_late(market), step=6)
        served += shown[-2000:]
    assert np.mean([ad.ctr for ad in served]) == pytest.approx(0.3, abs=0.02)


def test_clicks_that_outlive_their_impressions_in_the_memory_do_not_run_away():
    market = Market(model="blr", hash_bits=14, replay_rows=500)

    def others(count):
        market.play(count, lambda: ads(*"abc") | {"k": 3}, lambda *_: 0.05, step=0.01, every=100)

    others(500)
    shown = [market.bandit.rank(ads("brief")) for _ in range(50)]
    others(1500)
    for response in shown[:20]:
        market.bandit.feedback(click(response.request_id, "brief"))
    others(800)
    assert 0.2 < market.look("brief").ctr < 0.7


@pytest.mark.slow
def test_a_young_ad_does_not_look_bad_while_its_clicks_are_on_their_way():
    market = Market()
    market.play(3000, lambda: ads("old"), lambda *_: 0.1, half_late(market), step=4)
    market.play(3000, lambda: ads("young"), lambda *_: 0.1, half_late(market), step=0.5)
    assert market.look("young").ctr == pytest.approx(0.1, rel=0.2)


@pytest.fixture(scope="module")
def established():
    market = Market()
    market.play(4000, lambda: ads("a", "b"), lambda *_: 0.05)
    return market


def test_an_unseen_ad_is_far_less_certain(established):
    known = min((established.look(ad) for ad in "ab"), key=lambda ad: ad.uncertainty)
    unseen = established.look("new")
    assert unseen.uncertainty / unseen.ctr > 3 * known.uncertainty / known.ctr


def test_exploring_an_ad_is_bounded_between_two_models(established):
    shown = established.play(2000, lambda: ads("a", "b", "bad"), lambda *_: 0, every=math.inf)
    tries = [ad.id == "bad" for ad in shown]
    assert np.mean(tries[:100]) > 0.9
    assert np.mean(tries[-500:]) < 0.2


@pytest.mark.slow
def test_a_new_ad_is_tried_although_the_best_known_ones_are_far_above_average():
    market, rates = Market(), {f"ad{i}": 0.04 + 0.01 * i for i in range(20)}
    market.play(3000, lambda: ads(*rates), lambda _, ad: rates[ad.id], every=100)
    rates["new"] = 0.4
    shown = market.play(800, lambda: ads(*rates), lambda _, ad: rates[ad.id], every=100)
    assert np.mean([ad.id == "new" for ad in shown[-200:]]) > 0.9
