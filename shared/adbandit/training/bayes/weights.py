"""The hashed table of the regression's weights."""

from typing import TypeAlias

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import AHEAD, hashed_zeros, prefetch
from adbandit.core.compiled import compiled
from adbandit.core.stored.checkpoint import State
from adbandit.model.features.tokens import ID, MOST_FIELDS

DAY = 86400.0
_ABSENCE, _PAUSES = 7.0, 3  # days, and an id's usual pauses, after which it is absent
Arrays: TypeAlias = tuple[Array, ...]

# A weight is in units of its group's prior deviation, so each has the prior N(0, 1). That makes
# collisions mild: a group that explains nothing has a small scale, so it neither disturbs the
# buckets that it shares nor is disturbed by them.
CELL = np.dtype(
    [
        ("mean", "<f8"),  # a busy weight's steps would be lost in 32 bits
        ("precision", "<f8"),  # from the data, without the prior's 1
        ("group", "<i4"),  # the one that has given the bucket most of that
        ("lead", "<f4"),  # how much more than the other groups
        ("used", "<f4"),  # the model's day at its last row; 0 for never
        ("pause", "<f4"),  # the longest recent time between two of its rows, in days
    ]
)


@compiled
def aged(mean: float, precision: float, kept: float) -> tuple[float, float]:
    """Equation 7: the mean keeps this share, and the variance returns towards the prior's."""
    return mean * kept, precision * kept**2 / (1 + precision * (1 - kept**2))


class WeightTable:
    def __init__(self, bits: int) -> None:
        self.cells, self.buckets = hashed_zeros(2 << bits, CELL), np.zeros(2 << bits, np.int32)
        self.bits, self.count = bits, 0

    @property
    def in_use(self) -> Ints:
        return self.buckets[: self.count]

    def age(self, kept: Floats, places: Ints, days: tuple[float, float]) -> bool:
        """From the first day to the second; `kept` is by group. Returns whether an ad is absent."""
        return _age(self.cells, self.in_use, places, kept, days)

    def rescale(self, ratios: Floats, places: Ints) -> None:
        """Keep what the data have said, while each group's unit grows by its ratio."""
        _rescale(self.cells, self.in_use, places, ratios)

    def state(self) -> State:
        cells = self.cells.take(self.in_use)
        return {"buckets": self.in_use} | {name: cells[name] for name in CELL.names or ()}

    def restore(self, state: State) -> None:
        self.count = len(state["buckets"])
        self.in_use[:] = state["buckets"]
        cells = np.zeros(self.count, CELL)
        for name in CELL.names or ():
            cells[name] = state[name]
        self.cells.view("V32")[self.in_use] = cells.view("V32")


@compiled
def _age(cells: Array, in_use: Ints, places: Ints, kept: Floats, days: tuple[float, ...]) -> bool:
    found = False
    for i, bucket in enumerate(in_use):
        prefetch(cells, in_use, i + AHEAD)
        cell = cells[bucket]
        own = kept[places[cell["group"]]]
        absent_from = cell["used"] + _ABSENCE + _PAUSES * cell["pause"]
        if days[1] > absent_from and cell["group"] // MOST_FIELDS == ID:
            own *= np.exp((max(days[0], absent_from) - days[1]) / _ABSENCE)
            found = True
        cell["mean"], cell["precision"] = aged(cell["mean"], cell["precision"], own)
        # With one type this needs no branch, which would often be mispredicted.
        cell["lead"] = min(cell["lead"], np.float32(cell["precision"]))
    return found


@compiled
def _rescale(cells: Array, in_use: Ints, places: Ints, ratios: Floats) -> None:
    for i, bucket in enumerate(in_use):
        prefetch(cells, in_use, i + AHEAD)
        cell = cells[np.uint32(bucket)]
        ratio = ratios[np.uint32(places[np.uint32(cell["group"])])]
        shift = cell["mean"] * (1 + cell["precision"]) * ratio
        cell["precision"] *= ratio**2
        cell["mean"] = shift / (1 + cell["precision"])
        cell["lead"] *= ratio**2
