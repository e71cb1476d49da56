"""The most recent training rows, oldest first."""

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.checkpoint import State
from adbandit.learning.rows import Rows

_ENTRIES_A_ROW = 40  # wide rows fill the memory sooner, which bounds its size and a refit's cost


class Memory:
    def __init__(self, capacity: int) -> None:
        self._capacity, self.marked = capacity, 0
        """The rows before the mark."""
        self.room = capacity
        """How many rows fit."""
        self._parts: list[Rows] = []
        self._drifts: Floats = np.zeros((2, 0), np.float32)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def measure(self, entries: float) -> None:
        """Rows now take so many entries each."""
        self.room = max(int(self._capacity * min(_ENTRIES_A_ROW / entries, 1)), 1)

    def add(self, rows: Rows) -> None:
        self._parts.append(rows)

    def whole(self) -> tuple[Rows, Floats]:
        """Also each row's offsets for the drift of the base rate and of its ad, to be updated."""
        if len(self._parts) > 1:
            self._parts = [Rows.join(self._parts)]
        self._drifts = np.pad(self._drifts, ((0, 0), (0, len(self) - self._drifts.shape[1])))
        return self._parts[0], self._drifts

    def drop(self, count: int) -> None:
        self._drifts = self._drifts[:, count:]
        while self._parts and count >= len(self._parts[0]):
            count -= len(self._parts.pop(0))
        if count:
            self._parts[0] = self._parts[0].between(count, len(self._parts[0]))

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        self._parts = [part.renumbered(contexts, ads) for part in self._parts]

    def state(self) -> State:
        if not self._parts:
            return {}
        rows, drifts = self.whole()
        return {"rows": rows.state(), "drifts": drifts, "marked": self.marked, "room": self.room}

    def restore(self, state: State) -> None:
        if state and self._capacity:
            self._parts, self._drifts = [Rows.from_state(state["rows"])], state["drifts"]
            self.marked, self.room = state.get("marked", len(self)), state.get("room", self.room)
