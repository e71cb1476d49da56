"""Figures across seeds, in the shape of `results.json`."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from adbandit.core.arrays import Floats
from adbandit.simulation.reporting.measures import Measured, measure
from adbandit.simulation.runner import AgentFactory, play_all
from adbandit.simulation.world import WorldSpec

Results: TypeAlias = dict[str, Any]

FORMAT = 1
_PAIRED = ("regret", "ctr", "lift", "revenue", "pr_auc", "auc", "rce", "found", "found_after")


def compare(
    spec: WorldSpec,
    agents: Mapping[str, AgentFactory],
    seeds: Sequence[int],
    jobs: int = 0,
    ran: Callable[[], object] = lambda: None,
) -> Results:
    """Play every agent on every seed. Differences are from the first agent."""
    done = {}
    for name, seed, trace in play_all(spec, agents, seeds, jobs):
        done[name, seed] = measure(trace)
        ran()
    runs = {name: [done[name, seed] for seed in seeds] for name in agents}
    baseline = next(iter(agents))
    return {
        "format": FORMAT,
        "world": spec.model_dump(mode="json"),
        "seeds": list(seeds),
        "baseline": baseline,
        "agents": {name: _agent(own, runs[baseline]) for name, own in runs.items()},
    }


def _agent(runs: list[Measured], baseline: list[Measured]) -> Results:
    by_seed = {name: [run.figures[name] for run in runs] for name in runs[0].figures}
    estimates = {name: estimate(values) for name, values in by_seed.items()}
    paired = {
        name: estimate(np.subtract(by_seed[name], [run.figures[name] for run in baseline]))
        for name in _PAIRED
    }
    return {name: _plain(mean) for name, (mean, _) in estimates.items()} | {
        "margins": {name: _plain(margin) for name, (_, margin) in estimates.items()},
        "paired": {
            name: {"difference": _plain(mean), "margin": _plain(margin)}
            for name, (mean, margin) in paired.items()
        },
        "by_seed": {name: _plain(values) for name, values in by_seed.items()},
        "curves": {name: _curve([run.curves[name] for run in runs]) for name in runs[0].curves},
    }


def _curve(lines: list[tuple[Floats, Floats]]) -> Results:
    (x, _), (y, margin) = estimate([x for x, _ in lines]), estimate([y for _, y in lines])
    return {"x": _plain(x), "y": _plain(y), "margin": _plain(margin)}


def estimate(by_seed: ArrayLike) -> tuple[Floats, Floats]:
    """The mean over the seeds that have a value, and half of its 95% Student interval."""
    values = np.asarray(by_seed, float)
    values = np.where(np.isfinite(values), values, np.nan)
    count = np.isfinite(values).sum(axis=0)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # too few values
        error = np.nanstd(values, axis=0, ddof=1) / np.sqrt(count)
        return np.nanmean(values, axis=0), stdtrit(count - 1, 0.975) * error


def _plain(value: ArrayLike) -> Any:
    """For JSON, which has null and no NaN."""
    array = np.asarray(value, float)
    if array.ndim:
        return [_plain(item) for item in array]
    return float(f"{array:.7g}") if math.isfinite(array) else None
