"""Each campaign's lost auctions of today, added up over the rankers."""

import math
from itertools import islice

import numpy as np
from sqlalchemy import Connection, select

from adbandit.campaigns.campaign import Directory
from adbandit.campaigns.schema import LOSSES
from adbandit.campaigns.store.bulk import upsert
from adbandit.campaigns.store.tables import losses
from adbandit.core.arrays import Array

_ROWS_A_TURN = 500  # so that a hundred thousand campaigns cannot hold up the bills
_RECENT = 200  # auctions, on which the suggested bid mostly rests


class Losses:
    def __init__(self, db: Connection, directory: Directory, day: str) -> None:
        self._directory, self.day = directory, day
        self._counts = np.zeros((len(directory), len(LOSSES)), "<i8")
        self._needed = np.full(len(directory), np.nan)
        """The log of a bid."""
        self._unwritten: dict[int, None] = {}
        for row in db.execute(select(losses).where(losses.c.day == day)):
            number = directory.numbers[row.campaign]
            self._counts[number] = np.frombuffer(row.counts, "<i8")
            self._needed[number] = math.log(row.suggested_bid or math.nan)

    def add(self, lost: Array) -> None:
        """Rows of `plan.LOST`, no campaign twice."""
        if missing := len(self._directory) - len(self._needed):
            self._counts = np.pad(self._counts, ((0, missing), (0, 0)))
            self._needed = np.pad(self._needed, (0, missing), constant_values=np.nan)
        lost = lost[lost["campaign"] < len(self._needed)]
        rows, new = lost["campaign"], lost["counts"].sum(axis=1)
        weight = new / (new + self._counts[rows].sum(axis=1).clip(max=_RECENT)).clip(min=1)
        old, needed = self._needed[rows], lost["needed"].clip(-40, 40)
        mixed = old + weight * (needed - old)
        self._needed[rows] = np.where(np.isnan(mixed), np.fmax(old, needed), mixed)
        self._counts[rows] += lost["counts"]
        self._unwritten.update(dict.fromkeys(rows.tolist()))

    def write(self, db: Connection, most: int | None = _ROWS_A_TURN) -> None:
        """Those that have waited longest."""
        rows = []
        for number in list(islice(self._unwritten, most)):
            del self._unwritten[number]
            campaign, counts = self._directory.campaigns[number].id, self._counts[number].tobytes()
            rows.append((campaign, self.day, counts, _rounded_up(self._needed.item(number))))
        upsert(db, losses, rows)


def _rounded_up(log_bid: float) -> float | None:
    """To three digits, as a lower bid might just lose."""
    if math.isnan(log_bid):
        return None
    bid = math.exp(log_bid)
    step = 10.0 ** max(math.floor(math.log10(bid)) - 2, -6)
    return round(math.ceil(bid * (1 - 1e-6) / step) * step, 6)
