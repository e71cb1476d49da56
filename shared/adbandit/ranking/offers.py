"""A ranker's count of every offer: whether the ad won, and if not, why (docs/inspect.md)."""

import math
import os
import threading
import zlib
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.core.errors import FormatError
from adbandit.core.events import OffersEvent
from adbandit.core.outcomes import UNITS
from adbandit.ranking.auction import Entrants
from adbandit.ranking.index import Index

RESULTS = (
    *("won", "bid", "rate", "boost", "reserve", "group"),
    *("exploration", "tie", "policy", "campaign"),
)
_WON, _BID, _RATE, _BOOST, _RESERVE, _GROUP, _EXPLORATION, _TIE, _POLICY, _CAMPAIGN = range(10)
NO_VERDICTS = np.zeros((0, 2))
FADING = 0.98  # of an ad's recent sums, at each of its offers

SUMS = np.dtype(
    [
        ("counts", "<f4", len(RESULTS)),
        ("recent", "<f4", len(RESULTS)),  # this and the next two fade
        ("needed", "<f4"),  # the logs of the bids that would have won what it lost,
        ("priced", "<f4"),  # and how many those are
        ("first", "<f4"),  # the numbers of its first and its last request
        ("last", "<f4"),
        ("seconds", "<f4"),  # this and the rest are of its last offer
        ("bid", "<f4"),
        ("unit", "<f4"),
        ("floor", "<f4"),
    ]
)
"""One ad's part of an `OffersEvent`. Requests and seconds count from the event's start."""

_COLUMNS, _RECENT = SUMS.itemsize // 4, len(RESULTS)
_NEEDED, _PRICED, _FIRST, _LAST, _SECONDS, _LAST_BID, _UNIT, _FLOOR = range(2 * _RECENT, _COLUMNS)
_ADS_AN_EVENT = 500  # so that the longest ids fit into a Kafka record
_FULL, _OVERFULL = 50_000, 200_000  # ads
_SOONEST, _LATEST = 2.0, 30.0  # seconds
_ADS_A_REQUEST, _FEW = 3, 1000  # more ads than this wait, or their sums would outweigh decisions
_UNITS = len(UNITS)
_MORE = 1.001  # of a tying bid


class _Window:
    """One arm's sums, since they were last taken."""

    def __init__(self, since: float) -> None:
        self.since = self.until = since
        self.requests = 0
        self.ids: list[str] = []
        self.sums = np.zeros((0, _COLUMNS), np.float32)
        self._index = Index()

    def rows(self, ids: Sequence[str], hashed: Ints) -> Ints:
        """Of `sums`. Ads that are new get one."""
        rows, new = self._index.find(hashed)
        if len(new):
            rows[new] = added = np.arange(len(self.ids), len(self.ids) + len(new))
            self._index.add(hashed[new], added)
            self.ids += map(ids.__getitem__, new.tolist())
            if len(self.ids) > len(self.sums):
                before, self.sums = self.sums, np.zeros((2 * len(self.ids), _COLUMNS), np.float32)
                self.sums[: len(before)] = before
        return rows

    def is_due(self, now: float) -> bool:
        if not self.since <= now < self.since + _LATEST or len(self.ids) >= _FULL:
            return True
        small = len(self.ids) <= max(_ADS_A_REQUEST * self.requests, _FEW)
        return now >= _SOONEST + (self.since if small else self.until)


class OfferCounter:
    """Safe to call from several threads."""

    def __init__(self) -> None:
        self._name, self._serials = os.urandom(8).hex(), count(1)
        self._windows: dict[str, _Window] = {}
        self._lock = threading.Lock()
        self.full = False
        """It is time to `take` its sums. Far beyond that it drops them, to bound its memory."""

    def count(
        self,
        arm: str,
        time: float,
        ids: Sequence[str],
        hashed: Ints,
        k: int,
        slate: Ints,
        entrants: Entrants,
        verdicts: Floats = NO_VERDICTS,
    ) -> None:
        """`verdicts`, unless empty, gets each ad's result and the bid that would have won."""
        with self._lock:
            window = self._windows.get(arm)
            if window is None or len(window.ids) > _OVERFULL:
                window = self._windows[arm] = _Window(time)
            rows, k = window.rows(ids, hashed), min(k, len(ids))
            window.requests, window.until = window.requests + 1, max(window.until, time)
            seconds, slate = time - window.since, np.ascontiguousarray(slate)
            _count(window.sums, rows, window.requests, seconds, slate, k, *entrants, verdicts)
            self.full |= len(window.ids) >= _FULL

    def take(self, now: float | None = None) -> list[OffersEvent]:
        """The sums that are due by `now`, or else all. One thread at a time may call this."""
        with self._lock:
            arms = [arm for arm, one in self._windows.items() if now is None or one.is_due(now)]
            taken, self.full = [(arm, self._windows.pop(arm)) for arm in arms], False
        return [event for arm, window in taken for event in self._events(arm, window)]

    def _events(self, arm: str, window: _Window) -> Iterator[OffersEvent]:
        ids = window.ids
        for start in range(0, len(ids), _ADS_AN_EVENT):
            own = ids[start : start + _ADS_AN_EVENT]
            columns = window.sums[start : start + len(own)].T.astype("<f4", "C")
            yield OffersEvent(
                time=window.since,
                request_id=f"offers-{self._name}",
                serial=next(self._serials),
                arm=arm,
                requests=window.requests,
                continued=start > 0,
                ids=own,
                sums=zlib.compress(columns.data, 1),
            )


def sums_of(event: OffersEvent) -> Array:
    try:
        data = zlib.decompressobj().decompress(event.sums, len(event.ids) * SUMS.itemsize + 1)
        rows = np.frombuffer(data, "<f4").reshape(_COLUMNS, len(event.ids)).T.copy()
    except (zlib.error, ValueError):
        raise FormatError("not a valid event: its sums are damaged") from None
    sums = rows.view(SUMS)[:, 0]
    if not np.isfinite(rows).all() or (sums["counts"].sum(axis=1) < 1).any():
        raise FormatError("not a valid event: its sums are impossible")
    return sums


@compiled_short
def _count(
    sums: Floats,
    rows: Ints,
    request: int,
    seconds: float,
    slate: Ints,
    k: int,
    bids: Floats,
    rates: Floats,
    scores: Floats,
    boosts: Floats,
    reserve: float,
    units: Ints,
    ctr: Floats,
    groups: Ints,
    most: int,
    barred: Ints,
    verdicts: Floats,
) -> None:
    """An ad had to beat the weakest of the slate, or of its own group there if that was full."""
    count = len(rows)
    values, won, weakest = np.empty(count), np.zeros(count, np.int64), -1
    totals = np.zeros((2, _UNITS))  # their ratios restate bids per click, at the mean rates
    for ad in range(count):
        boost = boosts[ad] if len(boosts) else 1.0
        values[ad] = bids[ad] * boost * scores[ad] if len(scores) else bids[ad]
        if len(units):
            totals[0, units[ad]] += rates[ad]
            totals[1, units[ad]] += ctr[ad]
    filled, of_group = np.zeros(len(groups), np.int64), np.zeros(len(groups), np.int64)
    for ad in slate:
        won[ad] = True
        if weakest < 0 or values[ad] < values[weakest]:
            weakest = ad
        if most:
            group = groups[ad]
            if not filled[group] or values[ad] < values[of_group[group]]:
                of_group[group] = ad
            filled[group] += 1
    for ad in range(count):  # a loop of its own, so that the cache misses overlap
        row = rows[ad]
        sums[row, _LAST], sums[row, _SECONDS], sums[row, _LAST_BID] = request, seconds, bids[ad]
        sums[row, _FIRST] = sums[row, _FIRST] or request
        for i in range(_RECENT, _PRICED + 1):
            # What is left of an old result must not become a denormal number, which is slow.
            sums[row, i] = sums[row, i] * np.float32(FADING) * (abs(sums[row, i]) > 1e-9)
    for ad in range(count):
        floor = reserve if rates[ad] == ctr[ad] else reserve * (ctr[ad] / rates[ad])
        blocked = most and filled[groups[ad]] >= most
        boost = boosts[ad] if len(boosts) else 1.0
        rival, needed = of_group[groups[ad]] if blocked else weakest, 0.0
        absent = len(barred) and barred[ad]
        if not won[ad] and not absent and (len(scores) or not len(slate)):
            bar = values[rival] if blocked or len(slate) == k else 0.0
            needed = min(max(_MORE * bar / (scores[ad] * boost) if bar else 0.0, floor), 1e30)
        if won[ad]:
            result = _WON
        elif absent:
            result = _CAMPAIGN
        elif bids[ad] < floor:
            result = _RESERVE
        elif not len(scores):
            result = _POLICY
        elif blocked and (len(slate) < k or values[ad] >= values[weakest]):
            result = _GROUP
        elif values[ad] >= values[rival] * (1 - 1e-6):
            result = _TIE
        else:
            restated = 1.0
            if len(units) and units[ad] != units[rival]:
                own, other = units[ad], units[rival]
                restated = totals[0, own] / totals[1, own] * totals[1, other] / totals[0, other]
            bid, rate = bids[ad] / bids[rival] * restated, rates[ad] / rates[rival] / restated
            result = _shortest(bid, rate, boost / boosts[rival] if len(boosts) else 1.0)
        if len(verdicts):
            verdicts[ad, 0], verdicts[ad, 1] = result, needed
        row = rows[ad]
        sums[row, result] += 1
        sums[row, _RECENT + result] += 1
        if needed:
            sums[row, _NEEDED] += math.log(needed)
            sums[row, _PRICED] += 1
        sums[row, _UNIT], sums[row, _FLOOR] = units[ad] if len(units) else 0, floor


@compiled_part
def _shortest(bid: float, rate: float, boost: float) -> int:
    """Of a loser's ratios to its rival. If they are no reason, the scores' bonuses were."""
    if bid * rate * boost >= 1:
        return _EXPLORATION
    return _BID if bid <= min(rate, boost) else _RATE if rate <= boost else _BOOST
