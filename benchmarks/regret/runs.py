"""Playing agents on the benchmark's worlds. Each result is kept, so a run can be resumed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from adbandit.core.arrays import Array
from adbandit.simulation.runner import play_all
from adbandit.simulation.trace import Trace
from adbandit.simulation.world import WorldSpec
from adbandit.simulation.worlds import load_world
from benchmarks.regret.agents import ENTRANTS

WORLDS = ("turnover", "drift", "nonlinear", "late-clicks", "slots", "marketplace")
LARGE = ("large", "large-drift", "large-marketplace")
FROM_DATA = {"fitted": "coat", "movielens": "movielens", "upworthy": "upworthy"}
"""Further worlds, and the folders that they read."""


class Bench:
    def __init__(self, folder: Path, data: Mapping[str, Path], **keys: object) -> None:
        """`keys` replace those of every world."""
        self._folder, self._data, self._keys = folder, data, keys

    def spec(self, world: str) -> WorldSpec:
        return load_world(world, data=self._data.get(world), **self._keys)

    def result(self, world: str, agent: str, settings: Mapping[str, Any], seed: int) -> Any:
        label = "".join(f",{key}={value}" for key, value in sorted(settings.items()))
        path = self._folder / world / f"{agent.replace(':', '+')}{label},seed={seed}.json"
        if not path.exists():
            spec = self.spec(world)
            (run,) = play_all(spec, {agent: ENTRANTS[agent].make(**settings)}, [seed], jobs=1)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(_measure(run.trace, getattr(spec, "click_delay", 0.0))))
        return json.loads(path.read_text())


def _measure(trace: Trace, click_delay: float) -> dict[str, Any]:
    """Calibration and coverage leave out the first fifth, when there is hardly a model."""
    shown = trace.impressions[trace.impressions["request"] >= len(trace.requests) // 5]
    shown = shown[shown["chance"] > 0]  # not a bot's
    _, ad = np.unique(shown["ad"].astype(str), return_inverse=True)
    mostly_low = np.bincount(ad, shown["position"] > 0) > 0.75 * np.bincount(ad)
    spread = 1.645 * shown["uncertainty"] / (shown["ctr"] * (1 - shown["ctr"]))
    low, high = (expit(logit(shown["ctr"]) + sign * spread) for sign in (-1, 1))
    return {
        "regret": trace.regret,
        "good_new_ads": list(trace.good_new_ads.values()),
        "calibration": _sums(shown),
        "young": _sums(shown[shown["age"] < click_delay]),
        "low": _sums(shown[mostly_low[ad]]),
        "whole_bid": float((shown["price"] >= shown["bid"] * (1 - 1e-9)).mean()),
        "coverage": float(((low < shown["truth"]) & (shown["truth"] < high)).mean()),
    }


def _sums(shown: Array) -> list[float]:
    return [float(shown["ctr"].sum()), float(shown["truth"].sum())]
