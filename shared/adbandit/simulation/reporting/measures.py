"""The figures and curves of one run. A figure that a world cannot give is NaN."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.evaluation.quality import quality
from adbandit.simulation.trace import Trace

_POINTS = 100
_FINAL = 0.05
_CHANCES = 20
_AGES = np.geomspace(25, 25_600, 11)  # in requests


class Measured(NamedTuple):
    figures: dict[str, float]
    curves: dict[str, tuple[Floats, Floats]]
    """(x, y), with as many points for every seed."""


def measure(trace: Trace) -> Measured:
    with np.errstate(all="ignore"):  # 0 / 0 is how a figure comes out as missing
        figures = _earnings(trace) | _predictions(trace) | _finding(trace)
        curves = _over_time(trace) | {"calibration": _calibration(trace), "found": _found(trace)}
    return Measured({name: float(value) for name, value in figures.items()}, curves)


def _earnings(trace: Trace) -> dict[str, float]:
    requests, shown, count = trace.requests, trace.impressions, len(trace.requests)
    clicks, impressions = shown["click"], np.float64(len(shown))
    random_ctr = requests["random_clicks"].sum() / requests["slots"].sum()
    served = np.float64(len(np.unique(shown["request"])))  # in a replayed log, the matched rows
    return {
        "impressions": impressions,
        "clicks": clicks.sum(),
        "ctr": clicks.sum() / impressions,
        "random_ctr": random_ctr,
        "oracle_ctr": requests["oracle_clicks"].sum() / requests["slots"].sum(),
        "lift": shown["chance"].sum() / impressions / random_ctr - 1,
        "regret": trace.regret,
        "final_regret": trace.regrets[-math.ceil(count * _FINAL) :].mean(),
        "value": 1000 * (shown["bid"] @ clicks) / served,
        "revenue": 1000 * (shown["price"] @ clicks) / served,
        "dismiss_rate": shown["dismissed"].sum() / impressions,
        "rank_us": 1e6 * trace.rank_seconds / count,
        "learn_us": 1e6 * trace.learn_seconds / count,
    }


def _predictions(trace: Trace) -> dict[str, float]:
    shown = trace.impressions
    test, train = (quality(*np.reshape(x, (-1, 2)).T) for x in (trace.holdout, trace.history))
    scores = {"pr_auc": test.pr_auc, "auc": test.auc, "rce": test.rce, "warm_pr_auc": train.pr_auc}
    figures = {name: math.nan if score is None else score for name, score in scores.items()}
    later = shown[shown["request"] >= len(trace.requests) // 2]
    return figures | {"calibration": later["ctr"].sum() / later["truth"].sum()}


def _over_time(trace: Trace) -> dict[str, tuple[Floats, Floats]]:
    count, shown = len(trace.requests), trace.impressions
    ends = np.unique(np.linspace(0, count, _POINTS + 1).round().astype(int))[1:]

    def so_far(weights: Array | None) -> Floats:
        totals = np.bincount(shown["request"], weights, count).cumsum()
        return np.asarray(totals[ends - 1], float)

    regret, x = trace.regrets.cumsum()[ends - 1], ends.astype(float)
    return {
        "regret": (x, np.diff(regret, prepend=0) / np.diff(ends, prepend=0)),
        "cumulative_regret": (x, regret),
        "ctr": (x, so_far(shown["click"]) / so_far(None)),
        "revenue": (
            x,
            1000 * so_far(shown["price"] * shown["click"]) / so_far(shown["position"] == 0),
        ),
    }


def _calibration(trace: Trace) -> tuple[Floats, Floats]:
    """Mean predicted and true rates in each tenth of the predictions, in the run's second half."""
    later = trace.impressions[trace.impressions["request"] >= len(trace.requests) // 2]
    tenths = np.array_split(later[np.argsort(later["ctr"], kind="stable")], 10)
    sizes = np.array([len(tenth) for tenth in tenths])
    predicted, true = (np.array([t[key].sum() for t in tenths]) / sizes for key in ("ctr", "truth"))
    return predicted, true


def _new_and_best(trace: Trace) -> tuple[Array, Floats]:
    """The requests whose best ad was launched during the run, and that ad's age in requests."""
    requests = trace.requests
    new = requests[np.isfinite(requests["best_age"])]
    return new, new["best_age"] * (len(requests) - 1) / requests["time"][-1]


def _found(trace: Trace) -> tuple[Floats, Floats]:
    """By its age, how often a new ad was shown when it was the best one."""
    new, ages = _new_and_best(trace)
    bins, size = np.searchsorted(_AGES, ages), len(_AGES) + 1
    totals = np.bincount(bins, minlength=size)
    shares = np.bincount(bins, new["best_shown"], size) / np.where(
        totals < _CHANCES, np.nan, totals
    )
    return _AGES, shares[:-1]


def _finding(trace: Trace) -> dict[str, float]:
    """How many good new ads are found, and at what age; one never found counts at its last age.

    Good is the best ad in 100 requests or more. Found is shown in 10 of the last 20 of those.
    """
    new, ages = _new_and_best(trace)
    rows = defaultdict(list)
    for row, ad in enumerate(new["best_ad"]):
        rows[ad].append(row)
    waits, successes = [], []
    for own in (own for own in rows.values() if len(own) >= 5 * _CHANCES):
        recent = np.convolve(new["best_shown"][own], np.ones(_CHANCES))[: len(own)]
        found = np.flatnonzero(recent >= _CHANCES / 2)
        waits.append(ages[own[found[0] if len(found) else -1]])
        successes.append(len(found) > 0)
    if not waits:
        return {"found": math.nan, "found_after": math.nan}
    return {"found": float(np.mean(successes)), "found_after": float(np.median(waits))}
