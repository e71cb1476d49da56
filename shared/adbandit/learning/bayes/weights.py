"""The wide table's weights, and what is known about each."""

from dataclasses import dataclass, fields

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.checkpoint import State

CELL = np.dtype([("mean", "<f4"), ("precision", "<f4"), ("group", "<i4"), ("used", "<i4")])


@dataclass
class Weights:
    """They are in units of their group's prior deviation, so each has the prior N(0, 1).

    That makes hash collisions mild: a group that explains nothing has a small scale, so it neither
    disturbs the buckets that it shares nor is disturbed by them. Precisions omit the prior's 1.
    """

    groups: Ints
    means: Floats
    precisions: Floats
    old_precisions: Floats
    """From rows that have left the memory; `old_shifts` is that precision x their mean."""
    old_shifts: Floats
    anchors: Floats
    """For a drifting weight: its value when the memory begins, less its value now."""

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, places: Ints) -> "Weights":
        return Weights(**{name: values[places] for name, values in vars(self).items()})

    def put(self, places: Ints, part: "Weights") -> None:
        for name, values in vars(self).items():
            values[places] = getattr(part, name)

    def centres(self, prior: Floats | float = 1.0) -> Floats:
        """The weights as the rows that have left the memory would have them now."""
        centres: Floats = self.old_shifts / (prior + self.old_precisions) - self.anchors
        return centres

    def fade(self, kept: Floats | float) -> None:
        """Forget part of the old rows, which moves weights back towards the prior."""
        self.old_precisions *= kept
        self.old_shifts *= kept

    def cap(self, most: Floats) -> None:
        """Fade the old rows' precisions down to these, where these are above 0."""
        capped = (self.old_precisions > most) & (most > 0)
        self.fade(np.divide(most, self.old_precisions, np.ones_like(most), where=capped))

    def rescale(self, ratios: Floats) -> None:
        """Keep what the data have said, while each weight's unit grows by its ratio."""
        shifts = self.means * (1 + self.precisions) * ratios
        self.precisions *= ratios**2
        self.means = shifts / (1 + self.precisions)
        self.anchors /= ratios
        self.old_precisions *= ratios**2
        self.old_shifts *= ratios


class Table:
    """The filter works on `cells`, at one cache line a weight. The rest use `read`."""

    def __init__(self, bits: int) -> None:
        # Zeros cost no memory until they are written.
        self.cells, self.buckets = np.zeros(2 << bits, CELL), np.zeros(2 << bits, np.int32)
        self.count = 0
        """The first so many of `buckets` are in use."""
        self._old = np.zeros((3, 0), np.float32)
        self._mark = np.zeros(0, CELL)
        self._kept = 1.0

    def among(self, buckets: Ints) -> tuple[Ints, Ints]:
        """The places in `read()` of the buckets that occur, and `buckets` numbered among those."""
        occurs, in_use = np.zeros(len(self.cells), bool), self.buckets[: self.count]
        occurs[buckets] = True
        used, numbers = np.flatnonzero(occurs[in_use]), np.zeros(len(occurs), np.int32)
        numbers[in_use[used]] = np.arange(len(used))
        return used, numbers.take(buckets)

    def in_use(self) -> tuple[Ints, Array]:
        """Copies of those buckets, and of their cells."""
        return (buckets := self.buckets[: self.count].copy()), self.cells.take(buckets)

    def place(self, buckets: Ints, cells: Array) -> None:
        """Fill a new table."""
        self.count, self.buckets[: len(buckets)] = len(buckets), buckets
        self.cells.view("V16")[buckets] = cells.view("V16")

    def read(self) -> Weights:
        used = self.cells.take(self.buckets[: self.count])
        now = (used[name].copy() for name in ("group", "mean", "precision"))
        weights = Weights(*now, *np.pad(self._old, ((0, 0), (0, self.count - self._old.shape[1]))))
        weights.fade(self._kept)
        return weights

    def write(self, weights: Weights) -> None:
        """Also sets the mark."""
        self._mark = used = np.empty(self.count, CELL)
        used["mean"], used["precision"] = weights.means, weights.precisions
        used["group"], used["used"] = weights.groups, 1
        self.cells.view("V16")[self.buckets[: self.count]] = used.view("V16")
        self._old = np.array([weights.old_precisions, weights.old_shifts, weights.anchors])
        self._kept = 1.0

    def fade(self, kept: float) -> None:
        self._kept *= kept

    def mark(self) -> None:
        """Remember the filter as it is now."""
        self._mark = self.cells.take(self.buckets[: self.count])

    def retire_to_mark(self) -> None:
        """The rows before the mark leave the memory; the filter of that time stands for them."""
        means, precisions = self._mark["mean"], self._mark["precision"]
        self._old = np.array([precisions, means * (1 + precisions), np.zeros_like(means)])
        self._kept = 1.0

    def adopt(self, buckets: Ints, group: int, means: Floats, precisions: Floats) -> None:
        old = precisions, means * (1 + precisions), np.zeros_like(means)
        weights = Weights(np.full(len(buckets), group, np.int32), means, precisions, *old)
        self.restore({"slots": buckets, **vars(weights)})

    def state(self) -> State:
        self._old = np.array((weights := list(vars(self.read()).values()))[3:])
        self._kept = 1.0  # as after a restore
        named = dict(zip([field.name for field in fields(Weights)], weights, strict=True))
        mark = {name: self._mark[name] for name in ("mean", "precision")}
        if np.array_equal(mark["mean"], named["means"]) and np.array_equal(
            mark["precision"], named["precisions"]
        ):
            mark = {}  # as just after a refit
        return {"slots": self.buckets[: self.count], "mark": mark, **named}

    def restore(self, state: State) -> None:
        self.count = len(state["slots"])
        self.buckets[: self.count] = state["slots"]
        self.write(Weights(*(state[field.name] for field in fields(Weights))))
        if mark := state.get("mark"):
            self._mark = self._mark[: len(mark["mean"])]
            self._mark["mean"], self._mark["precision"] = mark["mean"], mark["precision"]
