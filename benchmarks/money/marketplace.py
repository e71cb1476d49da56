"""Regret in advertisers' value: the default, against itself where it may only chase clicks."""

from collections.abc import Iterator
from functools import partial
from statistics import mean
from typing import Any

from adbandit.core.wire.schema import RankResponse
from adbandit.simulation.agents import agent_factory
from adbandit.simulation.play import Agent
from adbandit.simulation.runner import play_all
from adbandit.simulation.world import World
from adbandit.simulation.worlds import load_world
from benchmarks.regret.peers.base import restated
from benchmarks.table import Line

_SEEDS = range(3)


class _ByClicks:
    """It ranks the same ads by ctr; or, with `sizes`, by ctr x a bid that is restated per click."""

    def __init__(self, sizes: dict[str, float] | None, world: World) -> None:
        self._agent: Agent = agent_factory("hybrid-bayes:ucb")(world)
        self._sizes, self.update = sizes, self._agent.update

    def rank(self, body: dict[str, Any]) -> RankResponse:
        ads = [
            ad
            | {
                "bid_per": "click",
                "bid": ad["bid"] * self._sizes[ad["bid_per"]] if self._sizes else 1,
            }
            for ad in body["candidates"]
        ]
        return self._agent.rank(body | {"candidates": ads})

    def feedback(self, body: list[dict[str, Any]]) -> None:
        if kept := [event for event in body if event["event"] != "conversion"]:
            self._agent.feedback(kept)


def measure() -> Iterator[Line]:
    spec: Any = load_world("marketplace")
    agents = {
        "by money": agent_factory("hybrid-bayes:ucb"),
        "by clicks": partial(_ByClicks, None),
        "by clicks x bids restated at typical rates": partial(_ByClicks, restated(spec)),
    }
    runs = [(run.agent, run.trace.regret) for run in play_all(spec, agents, _SEEDS)]
    regrets = {name: mean(regret for agent, regret in runs if agent == name) for name in agents}
    own, clicks, converted = regrets.values()
    yield from (Line(f"regret in `marketplace`, {name}", regrets[name]) for name in regrets)
    yield Line("the first over the second", own / clicks, most=0.5)
    yield Line("the first over the third", own / converted)
