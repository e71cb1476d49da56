"""A paced week, beside two other ways to keep budgets on the very same auctions.

All three rank by one fixed model with no exploration, so that they differ in their pacing alone.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
from numba import njit

from adbandit.campaigns.days import DAY, HOUR
from adbandit.ranking.scorer import Ads, Scorer
from adbandit.simulation.play import Game
from adbandit.simulation.worlds.budgets import MONDAY
from benchmarks.campaigns.market import Market, world_of

_GREEDY = {"random_share": 0, "arms": {"default": {"model": "blr", "policy": "greedy"}}}
_TRAINING, _ROUNDS = 10_000, 150


class Week(NamedTuple):
    """Sums over the days from the second on. Value is bid x the true chance of a click."""

    value: float
    dropping: float
    hindsight: float
    budgets: float
    spent: float
    """Those two are of the campaigns' days that spend their budgets under the best multipliers."""
    days: int
    lasting: int
    """How many such days there are, and in how many of them it won in the last two hours."""
    charged: float
    given_away: float


def week(seed, **keys):
    world = world_of(seed, **keys)
    market, snapshot = Market(world, **_GREEDY), _trained(world)
    market.serve("default", snapshot)
    scorer = Scorer(snapshot, market.settings.arms["default"])
    days = round(world.requests / world.rate / DAY)
    value, lasting = np.zeros(days), np.zeros((days, len(world.names)), bool)
    auctions, first_day = [[] for _ in range(days)], None
    for visit, response, shown in (game := Game(world, market)).turns():
        day, second = divmod(visit.time - MONDAY, DAY)
        if day >= days:
            break
        if day and first_day is None:
            first_day = market.campaigns.given_away
        value[int(day)] += sum(ad.bid * ad.chance for ad in shown)
        for ad in response.ads if second >= DAY - 2 * HOUR else ():
            lasting[int(day), world.names.index(ad.campaign)] = True
        features = [ad["features"] for ad in visit.request["candidates"]]
        ads = Ads(visit.ids, visit.ids, lambda rows, known=features: [known[i] for i in rows])
        rates = scorer.score(visit.request["context"], ads, False).ctr
        auctions[int(day)].append(
            (world.owners[world.products(visit)], rates, visit.truth, visit.coins)
        )
    game.deliver()
    rows = market.campaigns.accounts().statement()
    names, spent = sorted({row.day for row in rows}), np.zeros((days + 1, len(world.names)))
    for row in rows:
        spent[names.index(row.day), world.names.index(row.campaign)] = row.charged
    others = [_others(world, own) for own in auctions[1:]]
    could = np.array([bound for *_, bound in others])
    return Week(
        value[1:].sum(),
        *(sum(one[i] for one in others) for i in (0, 1)),
        *((could * amounts).sum() for amounts in (world.budgets, spent[1:days])),
        *(could.sum(), (could & lasting[1:]).sum()),
        *(spent[1:].sum(), market.campaigns.given_away - first_day),
    )


def _trained(world):
    """On later visits than the week's, with no budgets."""
    market = Market(world, learning=True, **_GREEDY | {"random_share": 0.5})
    rng, began = np.random.default_rng(world.seed), world.now
    for number, visit in enumerate(
        islice(world.visits(), world.requests, world.requests + _TRAINING)
    ):
        ads = [{"id": ad["id"], "features": ad["features"]} for ad in visit.request["candidates"]]
        world.now = visit.time
        slate = market.rankers[0].rank(visit.request | {"candidates": ads})
        market.log([slate.message])
        for ad, seen in zip(slate.response.ads, world.visibility, strict=True):
            if rng.random() < visit.truth[visit.ids.index(ad.id)] * seen:
                click = {"request_id": slate.response.request_id, "ad_id": ad.id, "event": "click"}
                market.log(market.rankers[0].feedback(click))
        if number % 2500 == 2499:
            market.update()
            market.publish()
    snapshot, world.now = market.pipelines["default"].snapshot(9, world.now), began
    return snapshot


def _others(world, auctions):
    """One day's value when campaigns are dropped, and under the best fixed multipliers.

    Those are the ones at which each campaign expects to spend its budget, or bids in full.
    """
    day = *map(np.array, zip(*auctions, strict=True)), np.array(world.visibility), world.bids
    logs, unlimited = np.zeros(len(world.bids)), np.full(len(world.bids), np.inf)
    dropping = _replay(*day, np.exp(logs), world.budgets)[0]
    for step in np.geomspace(0.25, 0.05, _ROUNDS):
        best, spend = _replay(*day, np.exp(logs), unlimited)
        logs = (logs + step * np.log(world.budgets / (spend + 1e-9)).clip(-1, 1)).clip(max=0)
    return dropping, best, (logs < 0) & (spend > 0.98 * world.budgets)


@njit
def _replay(owners, rates, truth, coins, slots, bids, multipliers, budgets):
    """The value, and each campaign's expected spend. One whose clicks reach its budget stops."""
    value, expected, spent = 0.0, np.zeros(len(bids)), np.zeros(len(bids))
    offers, worth = bids * multipliers, np.zeros(owners.shape[1])
    for i in range(len(owners)):
        for ad in range(len(worth)):
            owner = owners[i, ad]
            worth[ad] = offers[owner] * rates[i, ad] * (spent[owner] < budgets[owner])
        for seen in slots:
            ad = worth.argmax()
            if not worth[ad]:
                break
            owner, rival = owners[i, ad], 0.0
            worth[ad] = 0.0
            for other in range(len(worth)):
                if owners[i, other] != owner and worth[other] > rival:
                    rival = worth[other]
            price, chance = rival / rates[i, ad], truth[i, ad] * seen
            value += bids[owner] * chance
            expected[owner] += price * chance
            spent[owner] += price * (coins[i, ad] < chance)
    return value, expected
