"""Each ad's total exposures and clicks, from which its rate is restored after a retraction."""

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.stored.checkpoint import State
from adbandit.training.rows import Rows

LARGE_SHARE, _MOST_CLICKS = 0.1, 200


class AdTotals:
    def __init__(self, bits: int) -> None:
        self.bits, self._sums = bits, np.zeros((2, 1 << bits))
        self.whole = True
        """False if the weights have a history that these lack, as those of format 1 do."""

    @property
    def exposures(self) -> float:
        return float(self._sums[0].sum())

    def add(self, rows: Rows) -> None:
        buckets = rows.id_buckets(self.bits)
        for sums, counts in zip(self._sums, (rows.exposures, rows.clicks), strict=True):
            np.add.at(sums, buckets, counts.astype(float))

    def of(self, ads: Ints) -> Floats:
        """(2, ads): the exposures and the clicks under these id buckets."""
        return self._sums[:, ads]

    def take_back(self, rows: Rows) -> tuple[Ints, Floats, Floats]:
        """The id buckets of their ads; for each, the clicks over its usual rate, and the rest.

        The rest is (2, ads): exposures and clicks.
        """
        ads = np.unique(rows.id_buckets(self.bits))
        gone = sums_by_ad(rows, ads, self.bits)
        self._sums[:, ads] = left = (self._sums[:, ads] - gone).clip(min=0)
        return ads, gone[1] - gone[0] * left[1] / left[0].clip(min=1), left

    def export(self) -> Floats | None:
        return self._used() if self.whole else None

    def adopt(self, totals: Floats | None) -> None:
        self.whole = totals is not None
        if totals is not None:
            self._sums[:, totals[0].astype(int)] = totals[1:]

    def state(self) -> State:
        return {"used": self._used(), "whole": self.whole}

    def restore(self, state: State) -> None:
        self.adopt(state["used"])
        self.whole = state["whole"]

    def _used(self) -> Floats:
        used = np.flatnonzero((self._sums[0] != 0) | (self._sums[1] != 0))
        return np.vstack([used, self._sums[:, used]])


def sums_by_ad(rows: Rows, ads: Ints, bits: int) -> Floats:
    """(2, ads): the exposures and clicks of these id buckets, which are in order."""
    own = np.isin(buckets := rows.id_buckets(bits), ads)
    places = ads.searchsorted(buckets[own])
    counts = rows.exposures[own], rows.clicks[own]
    return np.array([np.bincount(places, column, len(ads)) for column in counts], float)


def is_large(excess: Floats, clicks: Floats) -> np.ndarray:
    """Whether so many clicks have moved an ad too far for one step back to undo."""
    return np.asarray(np.abs(excess) > LARGE_SHARE * np.minimum(clicks + 1, _MOST_CLICKS))
