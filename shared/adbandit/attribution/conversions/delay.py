"""Estimating how long conversions take, though most clicks are still open (docs/model.md, 15)."""

from collections.abc import Callable

import numpy as np

from adbandit.core.arrays import Array, Floats

_EDGES = 2 ** np.linspace(-12, 0, 37)  # in windows; what comes before the first is immediate
_MEANS = 2 ** np.linspace(-12, 0, 97)[:, None]
_TAILS = -np.diff(np.exp(-np.append(0, _EDGES) / _MEANS)).clip(max=-1e-200)
"""(exponential delays, bins): the share of each that falls into each."""
_TAIL_BINS = 13  # the last that have been seen, from a twentieth of their age on
_WATCHED, _KEPT = 1000, 8192  # clicks
SAMPLED = np.dtype([("clicked", "<f8"), ("sold", "<f8"), ("own", "?"), ("weight", "<f8")])
"""`own`: its ad bids per conversion."""


def sampled(rows: Array, count: int) -> Array:
    """At most so many, evenly spread and equally weighted."""
    if len(rows) <= count:
        return rows
    sums = rows["weight"].cumsum()
    picked: Array = rows[sums.searchsorted((np.arange(count) + 0.5) * sums[-1] / count)]
    picked["weight"] = sums[-1] / count
    return picked


def extended(sample: Array, new: Array) -> Array:
    """Bounded, and exact for the newest."""
    if len(sample := np.concatenate([sample, new])) <= _KEPT:
        return sample
    return np.concatenate([sampled(sample[: -_KEPT // 4], _KEPT // 2), sample[-_KEPT // 4 :]])


class ConversionDelay:
    def __init__(self, window: float) -> None:
        self.instant = window * float(_EDGES[0])
        self._edges, self._knots = window * _EDGES, np.append(0, window * _EDGES[1:])
        self.shares: Floats = np.ones(len(_EDGES))
        """Of the conversions, those that come within each edge."""

    def arrived(self, ages: Floats) -> Floats:
        return np.asarray(np.interp(ages, self._knots, self.shares, left=0))

    def quantiles(self, shares: Floats) -> Floats:
        return np.asarray(np.interp(shares, self.shares, self._knots))

    def fit(self, clicks: Array, sales: Array, watched: Callable[[Floats], Floats]) -> None:
        """`watched` gives, for times, the seconds up to each in which conversions could come."""
        clicks, delays = sampled(clicks, _WATCHED), sales["sold"] - sales["clicked"]
        # The first bin stands for the moment of the click.
        edges = np.append([-self.instant / 64, 0], self._edges[1:])
        seconds = np.diff(watched(clicks["clicked"][:, None] + edges))
        at_risk = (clicks["weight"] @ seconds / np.diff(edges)).clip(min=0)
        bins = self._edges.searchsorted(delays).clip(max=len(_EDGES) - 1)
        counts = np.bincount(bins, sales["weight"], len(_EDGES))
        if not len(delays) or at_risk.max() < 1:
            return
        rates = counts / at_risk.clip(min=1)
        tail = slice(max(np.flatnonzero(at_risk > at_risk.max() / 50)[-1] - _TAIL_BINS, 1), None)
        if counts[tail].any():
            smooth = _exponential(counts[tail], at_risk[tail], _TAILS[:, tail])
            rates[tail] = smooth * (counts[tail] + 1) / (smooth * at_risk[tail] + 1)
        self.shares = (total := rates.cumsum()) / total[-1]


def _exponential(counts: Array, at_risk: Floats, shapes: Floats) -> Floats:
    """The posterior mean. Each shape pays for its total, as most of a long one is never seen."""
    shapes = shapes / shapes.sum(axis=1, keepdims=True)
    totals = counts.sum() / (shapes @ at_risk).clip(min=1e-9)
    fits = np.log(shapes) @ counts + (counts.sum() - 2) * np.log(totals)
    rates: Floats = np.average(shapes * totals[:, None], axis=0, weights=np.exp(fits - fits.max()))
    return rates
