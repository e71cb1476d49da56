"""The most recent training rows, oldest first."""

from collections import Counter
from dataclasses import replace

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

    def add_oldest(self, rows: Rows) -> None:
        if self._capacity and len(rows):
            self._parts, self.marked = [rows, *self._parts], self.marked + len(rows)
            self._drifts = np.pad(self._drifts, ((0, 0), (len(rows), 0)))

    def strike(self, rows: Rows) -> Rows:
        """Sets these counts to 0. Returns the rows with only the counts that were not here."""
        left = {name: getattr(rows, name).copy() for name in ("exposures", "clicks")}
        for part in self._parts:
            if not len(matches := np.flatnonzero(np.isin(part.keys, rows.keys))):
                continue
            for name, counts in left.items():
                wanted, own = Counter(rows.keys[counts > 0].tolist()), getattr(part, name)
                found = []
                for i, key in zip(matches.tolist(), part.keys[matches].tolist(), strict=True):
                    if own[i] > 0 and wanted[key]:
                        own[i], wanted[key] = 0, wanted[key] - 1
                        found.append(key)
                counts[np.isin(rows.keys, found)] = 0
        return replace(rows, **left)

    def forget_drift(self, rows: Ints | None = None) -> None:
        """That of these rows' ads; or all of it."""
        if self._parts:
            self.whole()[1][np.s_[:] if rows is None else np.s_[1, rows]] = 0

    def fade(self, kept: float) -> None:
        for part in self._parts:
            part.exposures[:] *= kept
            part.clicks[:] *= kept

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
