"""Target returns, a spike on several rankers, and an A/B test in which one arm spends faster."""

from dataclasses import replace
from itertools import islice

from adbandit import Bandit
from adbandit.campaigns.days import HOUR
from adbandit.evaluation.experiment.verdict import build_report
from adbandit.ranking.split import Split
from adbandit.simulation.play import Game
from adbandit.simulation.worlds.budgets import MONDAY
from adbandit.storage import Catalog
from benchmarks.campaigns.market import Market, world_of

_SMALL = {"model": "blr", "hash_bits": 14, "replay_rows": 5000}


def returns(seed, requests=None):
    """With default settings: each campaign's return over its target, if it has 50 sales."""
    world = world_of(seed, target_sellers=1, update_every=500, requests=requests)
    game = Game(world, bandit := Bandit(seed=seed, clock=world.clock))
    for _ in islice(game.turns(), world.requests):
        pass
    game.deliver()
    found = [one for name in world.names if (one := bandit.campaign(name))["conversions"] >= 50]
    return [one["sales"] / one["spend_total"] / one["target_roas"] for one in found]


def spike(seed, requests=30_000):
    """What is given away over what is charged, when the last half of the requests come tenfold.

    Budgets are for two hours, and the spike begins shortly before their end.
    """
    rate, calm = requests / 2 / (1.7 * HOUR), requests // 2
    world = world_of(seed, flat=True, rate=rate, budget=0.5 / 12, requests=requests)
    market, visits = (
        Market(world, rankers=4, every=1.0, learning=True, arms={"a": _SMALL}),
        world.visits,
    )
    flight = {"daily_budget": None, "end": "2023-11-20T02:00"}
    market.put_campaign = lambda name, fields: market.campaigns.put(
        name, fields | flight | {"total_budget": fields["daily_budget"]}
    )
    began = MONDAY + calm / rate
    world.visits = lambda: (
        replace(one, time=min(one.time, began + (one.time - began) / 10)) for one in visits()
    )
    game = Game(world, market)
    for number, _ in enumerate(islice(game.turns(), requests)):
        if number % 2500 == 500:
            market.publish()
    game.deliver()
    charged = sum(row.charged for row in market.campaigns.accounts().statement())
    return market.campaigns.given_away, charged


def faster_arm_wins(seed, requests=8000):
    """In a day when all budgets bind, and one arm fills two slots where the other fills one.

    Returns whether any of twenty looks at the revenue named that arm, and the arms' revenues.
    """
    rate = requests / (24 * HOUR)
    world = world_of(seed, rate=rate, sellers=8, budget=0.15, budget_spread=0.3, requests=requests)
    arms, experiment = dict.fromkeys(("slow", "fast"), _SMALL), {"metric": "revenue"}
    market = Market(world, learning=True, arms=arms, experiment=experiment, reserve_price=0.3)
    split, rank = Split(market.settings), market.rank
    market.rank = lambda body: rank(body | {"k": 1 + (split.arm_of(body["user_id"]) == "fast")})
    named, revenue = False, dict.fromkeys(arms, 0.0)
    for number, (_, response, shown) in enumerate(islice(Game(world, market).turns(), requests), 1):
        revenue[response.arm] += sum(ad.price * ad.click for ad in shown)
        if number % (requests // 20) == 0:
            figures = {arm: pipeline.figures() for arm, pipeline in market.pipelines.items()}
            report = build_report(
                market.settings, figures, dict.fromkeys(arms, Catalog()), world.now
            )
            named |= report.arms["fast"].standing == "better"
    return named, revenue
