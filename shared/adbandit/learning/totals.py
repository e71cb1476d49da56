"""Each ad's exposures and clicks: what is left to go by when some of them are taken back."""

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.checkpoint import State
from adbandit.learning.rows import Rows

_LARGE_SHARE, _MOST_CLICKS = 0.1, 200


class AdTotals:
    def __init__(self, bits: int) -> None:
        self._bits, self._sums = bits, np.zeros((2, 1 << bits))

    def add(self, rows: Rows) -> None:
        buckets = rows.id_buckets(self._bits)
        for sums, counts in zip(self._sums, (rows.exposures, rows.clicks), strict=True):
            np.add.at(sums, buckets, counts.astype(float))

    def take_back(self, rows: Rows) -> tuple[Ints, Floats, Floats]:
        """The id buckets of their ads; for each, the clicks over its usual rate, and the rest.

        The rest is (2, ads): exposures and clicks.
        """
        ads = np.unique(rows.id_buckets(self._bits))
        gone = sums_by_ad(rows, ads, self._bits)
        self._sums[:, ads] = left = (self._sums[:, ads] - gone).clip(min=0)
        return ads, gone[1] - gone[0] * left[1] / left[0].clip(min=1), left

    def state(self) -> State:
        used = np.flatnonzero(self._sums.any(axis=0)).astype(np.int32)
        return {"used": used, "sums": self._sums[:, used]}

    def restore(self, state: State | None) -> None:
        if state:
            self._sums[:, state["used"]] = state["sums"]


def sums_by_ad(rows: Rows, ads: Ints, bits: int) -> Floats:
    """(2, ads): the exposures and clicks of these id buckets, which are in order."""
    own = np.isin(buckets := rows.id_buckets(bits), ads)
    places = ads.searchsorted(buckets[own])
    counts = rows.exposures[own], rows.clicks[own]
    return np.array([np.bincount(places, column, len(ads)) for column in counts], float)


def is_large(excess: Floats, clicks: Floats) -> np.ndarray:
    """Whether so many clicks have moved an ad too far for one step back to undo."""
    return np.asarray(np.abs(excess) > _LARGE_SHARE * np.minimum(clicks + 1, _MOST_CLICKS))
