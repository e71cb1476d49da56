"""The figures and curves of one run. A figure that a world cannot give is NaN."""

import math
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.evaluation.quality import quality
from adbandit.simulation.trace import Trace

_POINTS = 100
_FINAL = 0.05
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


def _found(trace: Trace) -> tuple[Floats, Floats]:
    """The share of the good new ads that were found by each age."""
    waits = sorted(ad.wait for ad in trace.good_new_ads.values() if ad.found)
    return _AGES, np.searchsorted(waits, _AGES, "right") / np.float64(len(trace.good_new_ads))


def _finding(trace: Trace) -> dict[str, float]:
    ads = trace.good_new_ads.values()
    return {
        "good_new_ads": len(ads),
        "found": sum(ad.found for ad in ads) / np.float64(len(ads)),
        # Over all of them, or an agent that finds only the obvious ones would look quick.
        "found_after": float(np.median([ad.wait for ad in ads])) if ads else math.nan,
    }
