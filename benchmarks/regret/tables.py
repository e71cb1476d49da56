"""From each run's figures to the tables of the manual."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from adbandit.core.arrays import Floats
from adbandit.simulation.reporting.summary import estimate
from benchmarks.regret.agents import CONTROL, DEFAULT, ENTRANTS, GREEDY, LINEAR, THOMPSON
from benchmarks.regret.discovery import Runs, never_found
from benchmarks.table import Line

_TURNOVER = ("turnover", "late-clicks", "slots")
_NON_LINEAR = ("nonlinear", "fitted")


def _half_width(values: Floats) -> float:
    return float(estimate(values)[1])


def _regrets(runs: Runs, world: str, agent: str) -> Floats:
    return np.array([run["regret"] for run in runs[world][agent]])


def regrets(runs: Runs, agents: Sequence[str]) -> Iterator[str]:
    yield f"| Regret | {' | '.join(runs)} |\n|---|{'---|' * len(runs)}"
    for agent in agents:
        columns = [_regrets(runs, world, agent) for world in runs]
        cells = [f"{values.mean():,.0f} ± {_half_width(values):,.0f}" for values in columns]
        yield f"| `{agent}` | {' | '.join(cells)} |"


def _best_peer(runs: Runs, world: str) -> str:
    peers = [name for name, entrant in ENTRANTS.items() if entrant.peer]
    return min(peers, key=lambda name: _regrets(runs, world, name).mean())


def _logs(runs: Runs, rival: str | None) -> dict[str, Floats]:
    """Paired by seed: the log of the default's regret over a rival's; None is the best peer."""
    theirs = {world: _regrets(runs, world, rival or _best_peer(runs, world)) for world in runs}
    return {w: np.log(_regrets(runs, w, DEFAULT)[: len(theirs[w])] / theirs[w]) for w in runs}


def ratios(
    runs: Runs, rivals: Sequence[str | None] = (CONTROL, None, GREEDY, LINEAR)
) -> Iterator[str]:
    yield f"| The default's regret over | {' | '.join(runs)} | all |\n|---|{'---|' * len(runs)}---|"
    for rival in rivals:
        logs = list(_logs(runs, rival).values())
        cells = []
        for values in [*logs, np.mean(logs, axis=0)]:
            middle, low, high = np.exp(values.mean() + np.array([0, -1, 1]) * _half_width(values))
            cells.append(f"{middle:.2f} ({low:.2f}-{high:.2f})")
        yield f"| {f'`{rival}`' if rival else 'the best peer'} | {' | '.join(cells)} |"


def targets(runs: Runs) -> Iterator[Line]:
    def ratio(rival: str | None, worlds: Sequence[str] = tuple(runs)) -> Floats:
        logs = _logs(runs, rival)
        return np.exp([logs[world].mean() for world in worlds if world in runs])

    linear = [world for world in runs if world not in _NON_LINEAR]
    yield Line(f"over `{CONTROL}`, geometric mean", stats.gmean(ratio(CONTROL)), most=0.7)
    yield Line("over the best peer, geometric mean", stats.gmean(ratio(None)), most=0.7)
    yield Line("over the best peer, worst world", ratio(None).max(), most=1)
    yield Line("over greedy, worst world with turnover", ratio(GREEDY, _TURNOVER).max(), most=0.85)
    yield Line("over greedy, worst world", ratio(GREEDY).max(), most=1)
    yield Line("over greedy, geometric mean", stats.gmean(ratio(GREEDY)), most=0.85)
    ours, twin = never_found(runs, list(runs), (DEFAULT, GREEDY))
    if twin:
        yield Line("good new ads never found, over greedy", ours / twin, most=0.5)
    yield Line("`thompson` over the default", 1 / stats.gmean(ratio(THOMPSON)), most=1.1)
    yield Line("over `blr`, worst non-linear world", ratio(LINEAR, _NON_LINEAR).max(), most=1)
    yield Line("over `blr`, worst linear world", ratio(LINEAR, linear).max(), most=1.03)


def calibration(runs: Runs) -> Iterator[Line]:
    def error(world: str, key: str) -> float:
        predicted, true = np.sum([run[key] for run in runs[world][DEFAULT]], axis=0)
        return float(abs(predicted / true - 1) * 100)

    worst = max(error(world, "calibration") for world in runs)
    yield Line("calibration error, worst world", worst, "%", most=5)
    for world, key, ads in (
        ("late-clicks", "young", "young ads"),
        ("slots", "low", "ads mostly in low slots"),
    ):
        if world in runs:
            yield Line(f"calibration error, {ads}", error(world, key), "%", most=15)
    if "marketplace" in runs:
        share = np.mean([run["whole_bid"] for run in runs["marketplace"][DEFAULT]]) * 100
        yield Line("slots that pay their whole bid, marketplace", float(share), "%", most=15)
    for world in runs:
        covered = np.mean([run["coverage"] for run in runs[world][DEFAULT]]) * 100
        yield Line(f"90% intervals cover, {world}", float(covered), "%", least=85, most=95)
