"""The most recent training rows, oldest first."""

import numpy as np

from adbandit.arrays import Floats
from adbandit.learning.bayes.design import Design
from adbandit.learning.rows import Rows
from adbandit.learning.state import State

_ENTRIES_A_ROW = 40  # wide rows fill the memory sooner, which bounds its size and a refit's cost


class Memory:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._rows: list[Rows] = []
        self._designs: list[Design] = []
        self._drifts: Floats = np.zeros((2, 0), np.float32)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def add(self, rows: Rows, design: Design) -> None:
        if self._capacity:
            self._rows.append(rows)
            self._designs.append(design)
            self._length += len(rows)

    def whole(self) -> tuple[Rows, Design, Floats]:
        """Also each row's offsets for the drift of the base rate and of its ad, to be updated."""
        if len(self._rows) > 1:
            self._rows, self._designs = [Rows.join(self._rows)], [Design.join(self._designs)]
        self._drifts = np.pad(self._drifts, ((0, 0), (0, len(self) - self._drifts.shape[1])))
        return self._rows[0], self._designs[0], self._drifts

    def excess(self) -> int:
        """How many of the oldest rows no longer fit."""
        room = self._capacity * _ENTRIES_A_ROW / self.whole()[1].size
        return len(self) - max(min(self._capacity, int(len(self) * min(room, 1))), 1)

    def drop(self, count: int) -> None:
        rows, design, drifts = self.whole()
        kept = rows.take(np.arange(count, len(rows)))
        self.restore(kept, design.between(count, len(rows)), drifts[:, count:])

    def state(self) -> State:
        if not self._rows:
            return {}
        rows, _, drifts = self.whole()
        return {"rows": rows.state(), "drifts": drifts}

    def restore(self, rows: Rows, design: Design, drifts: Floats) -> None:
        self._rows, self._designs, self._drifts, self._length = [rows], [design], drifts, len(rows)
