"""The replay buffer: the newest rows, oldest first. Their times are in the model's own days."""

from collections import Counter

import numpy as np

from adbandit.core.arrays import Ints
from adbandit.core.stored.checkpoint import State
from adbandit.training.rows import Rows

_TOKENS_A_ROW = 40  # wider rows fill the buffer sooner, which bounds its size


class ReplayBuffer:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._parts: list[Rows] = []
        self._load = 0.0

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def add(self, rows: Rows) -> None:
        if self._capacity:
            self._parts.append(rows)
            self._load += _loads(rows).sum()
            if self._load > 2 * self._capacity:
                self.whole()

    def whole(self) -> Rows:
        """The newest rows that fit. There must be one."""
        rows = self._parts[0] if len(self._parts) == 1 else Rows.join(self._parts)
        loads = _loads(rows)[::-1].cumsum()
        count = max(int(loads.searchsorted(self._capacity, "right")), 1)
        self._parts, self._load = [rows.between(len(rows) - count, len(rows))], loads[count - 1]
        return self._parts[0]

    def strike(self, rows: Rows) -> None:
        """Sets these counts to 0, where they are still here."""
        if not self._parts:
            return
        own = self.whole()
        matches = np.flatnonzero(np.isin(own.keys, rows.keys))
        for counts, gone in ((own.exposures, rows.exposures), (own.clicks, rows.clicks)):
            wanted = Counter(rows.keys[gone > 0].tolist())
            for i, key in zip(matches.tolist(), own.keys[matches].tolist(), strict=True):
                if counts[i] > 0 and wanted[key]:
                    counts[i], wanted[key] = 0, wanted[key] - 1

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        self._parts = [part.renumbered(contexts, ads) for part in self._parts]

    def state(self) -> State:
        return self.whole().state() if self._parts else {}

    def restore(self, state: State) -> None:
        if state:
            self.add(Rows.from_state(state))


def _loads(rows: Rows) -> np.ndarray:
    """How many ordinary rows each counts as."""
    return np.asarray(-(-(rows.contexts.sizes + rows.ads.sizes) // _TOKENS_A_ROW))
