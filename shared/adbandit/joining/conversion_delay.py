"""How long conversions take, from clicks that are mostly too young to tell (docs/model.md, 15)."""

from collections.abc import Callable

import numpy as np

from adbandit.arrays import Floats, Ints

_EDGES = 2 ** np.linspace(-12, 0, 37)  # in windows; what comes before the first is immediate
_MEANS = 2 ** np.linspace(-12, 0, 97)[:, None]
_TAILS = -np.diff(np.exp(-np.append(0, _EDGES) / _MEANS)).clip(max=-1e-200)
"""(exponential delays, bins): the share of each that falls into each."""
_TAIL_BINS = 13  # the last that have been seen, from a twentieth of their age on
_SAMPLE = 1000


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

    def fit(self, clicked: Floats, delays: Floats, watched: Callable[[Floats], Floats]) -> None:
        """`watched` gives, for times, the seconds up to each in which conversions could come."""
        sample = clicked[:: len(clicked) // _SAMPLE + 1]
        # The first bin stands for the moment of the click.
        edges = np.append([-self.instant / 64, 0], self._edges[1:])
        at_risk = np.diff(watched(sample[:, None] + edges).mean(axis=0)) / np.diff(edges)
        at_risk = at_risk.clip(min=0) * len(clicked)
        bins = self._edges.searchsorted(delays).clip(max=len(_EDGES) - 1)
        counts = np.bincount(bins, minlength=len(_EDGES))
        if not len(delays) or at_risk.max() < 1:
            return
        rates = counts / at_risk.clip(min=1)
        tail = slice(max(np.flatnonzero(at_risk > at_risk.max() / 50)[-1] - _TAIL_BINS, 1), None)
        if counts[tail].any():
            smooth = _exponential(counts[tail], at_risk[tail], _TAILS[:, tail])
            rates[tail] = smooth * (counts[tail] + 1) / (smooth * at_risk[tail] + 1)
        self.shares = (total := rates.cumsum()) / total[-1]


def _exponential(counts: Ints, at_risk: Floats, shapes: Floats) -> Floats:
    """The posterior mean. Each shape pays for its total, as most of a long one is never seen."""
    shapes = shapes / shapes.sum(axis=1, keepdims=True)
    totals = counts.sum() / (shapes @ at_risk).clip(min=1e-9)
    fits = np.log(shapes) @ counts + (counts.sum() - 2) * np.log(totals)
    rates: Floats = np.average(shapes * totals[:, None], axis=0, weights=np.exp(fits - fits.max()))
    return rates
