"""The default and its greedy twin, played afresh, against the stored regrets of the others."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import stats

from benchmarks.regret.agents import DEFAULT, ENTRANTS, GREEDY
from benchmarks.regret.discovery import Runs

SEEDS = {DEFAULT: 5, GREEDY: 2}
"""The stored regrets are means of five seeds. The twin gets what time is left."""
_STORED = Path(__file__).with_name("stored.json")


def stored() -> dict[str, dict[str, int]]:
    return json.loads(_STORED.read_text())


def _means(runs: Runs, world: str) -> dict[str, float]:
    return {
        agent: float(np.mean([run["regret"] for run in of])) for agent, of in runs[world].items()
    }


def store(runs: Runs) -> None:
    """The peers' mean regrets in a full run. They change only with a world or a peer."""
    known = stored()
    for world in runs:
        means = _means(runs, world)
        known[world] = {name: round(means[name]) for name in ENTRANTS if ENTRANTS[name].peer}
    _STORED.write_text(json.dumps(known, indent=2) + "\n")


def over_best_peer(runs: Runs) -> Iterator[str]:
    """A ratio of means, so it has no interval."""
    if not (known := stored()).keys() >= runs.keys():
        return
    ratios = [_means(runs, world)[DEFAULT] / min(known[world].values()) for world in runs]
    cells = [f"{ratio:.2f}" for ratio in [*ratios, stats.gmean(ratios)]]
    yield f"| the best peer | {' | '.join(cells)} |"
