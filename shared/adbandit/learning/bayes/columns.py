"""The slots of the wide table that are in use, and what is known about the weight in each."""

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.learning.bayes.design import Design
from adbandit.learning.bayes.priors import NO_GROUP
from adbandit.learning.state import State

_FLOATS = ("means", "precisions", "old_precisions", "old_shifts", "anchors")


class Columns:
    """Weights are in units of their group's prior deviation, so each has the prior N(0, 1).

    That makes hash collisions mild: a group that explains nothing has a small scale, so it neither
    disturbs the slots that it shares nor is disturbed by them. Precisions leave out the prior's 1.
    """

    slots: Ints
    groups: Ints
    means: Floats
    precisions: Floats
    old_precisions: Floats
    """From rows that have left the memory; `old_shifts` is that precision x their mean."""
    old_shifts: Floats
    anchors: Floats
    """For a drifting weight: its value when the memory begins, less its value now."""

    def __init__(self, bits: int) -> None:
        self._column_of = np.full(2 << bits, -1, np.int32)
        self.slots, self.groups = np.zeros(0, np.int32), np.zeros(0, np.int32)
        for name in _FLOATS:
            setattr(self, name, np.zeros(0, np.float32))

    def __len__(self) -> int:
        return len(self.slots)

    def find(self, slots: Ints) -> Ints:
        """-1 for a slot that is not in use."""
        return self._column_of.take(slots)

    def admit(self, design: Design) -> Design:
        """Give each slot a column, and number the design's entries by column."""
        slots, groups = design.terms.columns, design.terms.groups
        columns = self.find(slots)
        if (new := np.unique(slots[columns < 0])).size:
            self._column_of[new] = np.arange(len(self), len(self) + len(new))
            self.slots = np.concatenate([self.slots, new])
            for name in ("groups", *_FLOATS):
                old = getattr(self, name)
                setattr(self, name, np.concatenate([old, np.zeros(len(new), old.dtype)]))
            columns = self.find(slots)
        # A slot belongs to the group that found it empty.
        empty = np.flatnonzero(((self.precisions < 0.01) | (self.groups == NO_GROUP)).take(columns))
        self.groups[columns[empty]] = groups[empty]
        return design.renumbered(columns)

    def rescale(self, ratios: Floats) -> None:
        """Keep what is known while each column's unit grows by its ratio."""
        self.means /= ratios
        self.anchors /= ratios
        self.precisions *= ratios**2
        self.old_precisions *= ratios**2
        self.old_shifts *= ratios

    def fade(self, kept: Floats | float) -> None:
        """Forget part of the old rows, which moves weights back towards the prior."""
        self.old_precisions *= kept
        self.old_shifts *= kept

    def adopt(self, slots: Ints, means: Floats, precisions: Floats) -> None:
        self.restore(
            {
                "slots": slots.copy(),
                "groups": np.full(len(slots), NO_GROUP, np.int32),
                "means": means.copy(),
                "precisions": precisions,
                "old_precisions": precisions.copy(),
                "old_shifts": means * (1 + precisions),
                "anchors": np.zeros_like(means),
            }
        )

    def state(self) -> State:
        return {name: getattr(self, name) for name in ("slots", "groups", *_FLOATS)}

    def restore(self, state: State) -> None:
        for name in self.state():
            setattr(self, name, state[name])
        self._column_of[self.slots] = np.arange(len(self))
