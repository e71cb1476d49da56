"""A ranker's count of the auctions that each campaign lost, and of the bids that would have won."""

import math
import threading

import numpy as np

from adbandit.campaigns.plan import LOST
from adbandit.campaigns.schema import LOSSES
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.ranking.offers import RESULTS

NOT_RUNNING, NO_BUDGET, CAP_REACHED = 1, 2, 3
"""Why the ad of a campaign is barred from an auction."""

_PACING, _BUDGET, _CAP = map(LOSSES.index, ("pacing", "budget", "cap"))
_WON = RESULTS.index("won")
# A higher bid also beats a tie or a bonus. A random slate is no auction that was lost.
_AS = {"exploration": "bid", "tie": "bid"}
_CAUSES = np.array(
    [LOSSES.index(n) if (n := _AS.get(one, one)) in LOSSES else -1 for one in RESULTS]
)
_MEDIAN, _SPREAD, _PRICED, _SEAT, _COLUMNS = range(len(LOSSES), len(LOSSES) + 5)
_REMEMBERED = 200  # auctions, over which the median follows a change
_ROWS_A_REQUEST, _FEW, _LATEST_SECONDS = 3, 1000, 30.0


class LossCounter:
    def __init__(self) -> None:
        self._sums = np.zeros((0, _COLUMNS), np.float32)
        self._lock = threading.Lock()
        self._taken, self._requests = -math.inf, 0

    def count(
        self, size: int, campaigns: Ints, barred: Ints, bids: Floats, verdicts: Floats
    ) -> None:
        """`size` is the number of campaigns. The other arguments are as in `Entry`."""
        with self._lock:
            if size > len(self._sums):
                self._sums = np.pad(self._sums, ((0, size + size // 8 - len(self._sums)), (0, 0)))
            _count(self._sums, campaigns, barred, bids, verdicts, _CAUSES)

    def take(self, now: float, requests: int, at_once: bool) -> Array:
        """Rows of `LOST`. Many rows wait for many requests, or they would swamp the log."""
        with self._lock:
            counts, self._requests = self._sums[:, : len(LOSSES)], self._requests + requests
            rows = np.flatnonzero(counts @ np.ones(len(LOSSES), np.float32))
            many = len(rows) > max(_ROWS_A_REQUEST * self._requests, _FEW)
            if many and not at_once and 0 <= now - self._taken < _LATEST_SECONDS:
                return np.zeros(0, LOST)
            lost, sums = np.zeros(len(rows), LOST), self._sums[rows]
            lost["campaign"], lost["counts"] = rows, sums[:, : len(LOSSES)]
            lost["needed"] = np.where(sums[:, _PRICED] > 0, sums[:, _MEDIAN], np.nan)
            counts[rows], self._taken, self._requests = 0, now, 0
        return lost


@compiled_short
def _count(
    sums: Floats, campaigns: Ints, barred: Ints, bids: Floats, verdicts: Floats, causes: Ints
) -> None:
    """A campaign with several ads in an auction counts once, by the one that came closest."""
    gaps = np.empty(len(campaigns))
    for ad, row in enumerate(campaigns):
        if row >= 0:
            needed = verdicts[ad, 1]
            gaps[ad] = -1 if verdicts[ad, 0] == _WON else needed if needed else np.inf
            seat = int(sums[row, _SEAT]) - 1
            if seat < 0 or gaps[ad] < gaps[seat]:
                sums[row, _SEAT] = ad + 1
    for ad, row in enumerate(campaigns):
        if row < 0 or sums[row, _SEAT] != ad + 1:
            continue
        sums[row, _SEAT] = 0
        cause, needed = causes[int(verdicts[ad, 0])], verdicts[ad, 1]
        if barred[ad] > NOT_RUNNING:
            cause = _BUDGET if barred[ad] == NO_BUDGET else _CAP
        elif cause >= 0 and bids[ad, 2] < needed <= bids[ad, 0]:  # its whole bid would have won
            cause = _BUDGET if needed <= bids[ad, 1] else _PACING
        if cause >= 0:
            sums[row, cause] += 1
            if needed:
                _follow_median(sums[row], math.log(needed))


@compiled_part
def _follow_median(sums: Floats, value: float) -> None:
    """Robbins and Monro's steps towards the value, each in proportion to the mean deviation."""
    count = sums[_PRICED] = min(sums[_PRICED] + 1, _REMEMBERED)
    gap = value - sums[_MEDIAN]
    if count == 1:
        sums[_MEDIAN] = value
        return
    sums[_SPREAD] += (abs(gap) - sums[_SPREAD]) / (count - 1)
    sums[_MEDIAN] += math.copysign(min(2 * sums[_SPREAD] / count, abs(gap)), gap)
