"""From each run's figures to the tables of the manual."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from adbandit.arrays import Floats
from adbandit.simulation.discovery import GoodAd
from adbandit.simulation.reporting.summary import estimate
from benchmarks.regret.agents import CONTROL, DEFAULT, ENTRANTS, GREEDY, LINEAR, THOMPSON
from benchmarks.table import Line

Runs = Mapping[str, Mapping[str, Sequence[Mapping[str, Any]]]]
"""By world, then agent, then seed."""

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


def _good_ads(runs: Runs, worlds: Sequence[str], agent: str) -> list[GoodAd]:
    """Of the seeds that both twins played, so that both are judged on the same ads."""
    played = [run for w in worlds for run in runs[w][agent][: len(runs[w][GREEDY])]]
    return [GoodAd(*ad) for run in played for ad in run["good_new_ads"]]


def _never_found(runs: Runs, worlds: Sequence[str]) -> tuple[int, int]:
    ours, twin = (sum(not ad.found for ad in _good_ads(runs, worlds, a)) for a in (DEFAULT, GREEDY))
    return ours, twin


def discovery(runs: Runs) -> Iterator[str]:
    """Counts are pooled over seeds, since one run may have only a few good new ads."""
    if not (worlds := [world for world in runs if _good_ads(runs, [world], DEFAULT)]):
        return
    yield "| World | Good new ads | Never found | By greedy | Ratio | Found after | By greedy |"
    yield "|---" * 7 + "|"
    for name, pooled in {**{world: [world] for world in worlds}, "all": worlds}.items():
        twins = [_good_ads(runs, pooled, agent) for agent in (DEFAULT, GREEDY)]
        count, (ours, twin) = len(twins[0]), _never_found(runs, pooled)
        shares = [f"{missed} ({missed / count:.0%})" for missed in (ours, twin)]
        waits = [f"{np.median([ad.wait for ad in ads]):,.0f}" for ads in twins]
        cells = [name, str(count), *shares, f"{ours / twin:.2f}" if twin else "-", *waits]
        yield f"| {' | '.join(cells)} |"
    yield ""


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
    ours, twin = _never_found(runs, list(runs))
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
