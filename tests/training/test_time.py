"""What the model forgets as time passes, and what it does not."""

import numpy as np
import pytest

from benchmarks.learning.returning import requests_until_it_leads
from benchmarks.money.shop import DAY, Shop
from tests.support.loop import Market, ads, click

SMALL = {"model": "blr", "hash_bits": 14}
YOUNG_OR_NOT = pytest.mark.parametrize("rows", [100_000, 500], ids=["young", "mature"])
RATES = {"a": 0.02, "b": 0.05, "c": 0.1, "d": 0.2}


def play(market, count, rates, **more):
    market.play(count, lambda: ads(*rates) | {"k": len(rates)}, lambda _, ad: rates[ad.id], **more)


def looks(market, rates):
    return {name: market.look(name).ctr for name in rates}


@pytest.mark.parametrize("idle", [False, True])
@pytest.mark.slow
def test_an_ad_that_returns_as_the_best_is_tried_again(idle):
    assert requests_until_it_leads(100, idle, **SMALL) <= 10_000


@YOUNG_OR_NOT
@pytest.mark.parametrize("factor", [0.25, 4])
@pytest.mark.slow
def test_a_change_in_all_rates_is_followed_and_the_ads_keep_their_order(rows, factor):
    market = Market(**SMALL, replay_rows=rows, click_window=600)  # for so long, a fall is doubted
    play(market, 4000, RATES)
    play(market, 2000, after := {name: rate * factor for name, rate in RATES.items()})
    found = looks(market, RATES)
    assert sorted(found, key=found.get) == list(RATES)
    assert sum(found.values()) == pytest.approx(sum(after.values()), rel=0.25)


@YOUNG_OR_NOT
@pytest.mark.slow
def test_two_ads_that_change_places_are_followed(rows):
    market = Market(**SMALL, replay_rows=rows)
    play(market, 4000, RATES)
    play(market, 1500, after := RATES | {"a": 0.2, "d": 0.02})
    assert market.look("a").ctr > 3 * market.look("d").ctr
    # The jump is not taken for a lasting unrest, and the rows from before it do not come back.
    play(market, 2500, after)
    found = market.look("a")
    assert found.ctr == pytest.approx(0.2, rel=0.2) and found.uncertainty < 0.025


@pytest.mark.slow
def test_an_idle_year_forgets_the_ads_own_rates_and_not_their_features():
    market = Market(**SMALL)
    body = {"candidates": [{"id": "a"}]}

    def traffic(count):
        contexts = ({"hour": "day" if n % 2 else "night"} for n in range(count))
        rates = {"day": 0.3, "night": 0.05}
        market.play(
            count,
            lambda: body | {"context": next(contexts)},
            lambda b, _: rates[b["context"]["hour"]],
        )

    traffic(4000)
    before = market.look("a", hour="day")
    market.clock.now += 365 * DAY
    traffic(250)
    assert market.look("new", hour="day").ctr > 2 * market.look("new", hour="night").ctr
    assert market.look("a", hour="day").uncertainty > before.uncertainty


@pytest.mark.slow
@YOUNG_OR_NOT
def test_clicks_that_come_in_a_burst_long_after_their_impressions_do_not_overshoot(rows):
    market = Market(**SMALL, replay_rows=rows)
    play(market, 1000, RATES, step=0.01)
    shown = []
    for _ in range(8):
        shown += [market.bandit.rank(ads("slow")) for _ in range(250)]
        play(market, 250, RATES, step=0.01)
    for response in shown[::10]:
        market.bandit.feedback(click(response.request_id, "slow"))
    play(market, 500, RATES, step=0.01)
    assert market.look("slow").ctr == pytest.approx(0.1, rel=0.5)


@pytest.mark.slow
def test_the_conversion_model_follows_a_change_within_days():
    shop = Shop(**SMALL)
    for day in range(16):
        rates = {"a": 0.3, "b": 0.05} if day < 10 else {"a": 0.05, "b": 0.3}
        for number in range(600):
            shop.send(ids := shop.show(ad := "ab"[number % 2], bid_per="conversion"), "click")
            if shop.rng.random() < rates[ad]:
                shop.send(ids, "conversion", shop.rng.exponential(3600))
            shop.wait(DAY / 600)
        shop.bandit.update()
    found = [shop.look(ad, bid_per="conversion").cvr for ad in rates]
    assert found == pytest.approx(np.array(list(rates.values())), abs=0.06)
