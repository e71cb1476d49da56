"""Counts that are held back from the models. Their features stay in the window."""

import numpy as np

from adbandit.arrays import Array
from adbandit.outcomes import Outcomes

MOVED = ("shown", "exposure", "clicks")
HELD = np.dtype(
    [("key", "<i8"), ("time", "<f8"), ("request", "<u4"), ("position", "<i4"), ("learnt", "?")]
    + [(name, "i1") for name in MOVED]
)
NOTHING = np.zeros(0, HELD)


def hold(rows: Outcomes, chosen: Array) -> Array:
    """Of the chosen rows, those that a model would learn or be tried on."""
    chosen = chosen & (rows.learnt | rows.randomized)
    held = np.zeros(np.count_nonzero(chosen), HELD)
    for name in ("key", "time", "request", "position", "learnt", *MOVED):
        held[name] = getattr(rows, name)[chosen]
    return held


def totals(held: Array) -> Array:
    """The impressions and the clicks that this arm would have learnt."""
    return np.array([held[name][held["learnt"]].sum(dtype=int) for name in ("shown", "clicks")])
