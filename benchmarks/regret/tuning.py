"""Tuning an entrant for one world, on a seed that is never reported, and then playing it."""

import sys
from typing import Any

from benchmarks.regret.agents import ENTRANTS, WAITS
from benchmarks.regret.runs import Bench

SEED = 100
BUDGET = 10


def tune(bench: Bench, world: str, agent: str) -> dict[str, Any]:
    """Walk each setting up or down for as long as regret falls, within `BUDGET` runs."""
    knobs = dict(ENTRANTS[agent].knobs)
    if ENTRANTS[agent].peer and getattr(bench.spec(world), "late_share", 0):
        knobs["wait"] = WAITS
    if not knobs:
        return {}
    tried: dict[tuple[int, ...], float] = {}

    def settings(point: tuple[int, ...]) -> dict[str, Any]:
        return {name: values[i] for (name, values), i in zip(knobs.items(), point, strict=True)}

    def regret(point: tuple[int, ...]) -> float:
        if point not in tried and len(tried) < BUDGET:
            tried[point] = bench.result(world, agent, settings(point), SEED)["regret"]
        return tried.get(point, float("inf"))

    best = tuple(len(values) // 2 for values in knobs.values())
    for axis, values in enumerate(knobs.values()):
        for step in (-1, 1):
            while 0 <= best[axis] + step < len(values):
                point = (*best[:axis], best[axis] + step, *best[axis + 1 :])
                if regret(best) <= regret(point):
                    break
                best = point
    return settings(best)


def compete(bench: Bench, world: str, agent: str, seeds: range) -> list[Any]:
    settings = tune(bench, world, agent)
    results = [bench.result(world, agent, settings, seed) for seed in seeds]
    print(
        world,
        agent,
        settings,
        [round(one["regret"]) for one in results],
        file=sys.stderr,
        flush=True,
    )
    return results
