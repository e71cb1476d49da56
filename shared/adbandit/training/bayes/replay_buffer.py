"""The replay buffer: the newest rows, oldest first. Their times are in the model's own days."""

from collections import Counter

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.stored.checkpoint import State
from adbandit.training.rows import Rows

_TOKENS_A_ROW = 40  # wider rows fill the buffer sooner, which bounds its size
_SHORT = 1024  # rows; shorter parts are joined, as each part costs a little in every `take`


class ReplayBuffer:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._parts: list[Rows] = []
        self._load = 0.0

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    @property
    def clicks(self) -> Floats:
        """Of the rows of `whole`."""
        self._trim()
        return np.concatenate([part.clicks for part in self._parts])

    def add(self, rows: Rows) -> None:
        if self._capacity:
            self._load += _loads(rows).sum()
            if self._parts and len(self._parts[-1]) + len(rows) < _SHORT:
                rows = Rows.join([self._parts.pop(), rows])
            self._parts.append(rows)
            if self._load > 2 * self._capacity:
                self._trim()

    def whole(self) -> Rows:
        """The newest rows that fit. There must be one."""
        self._trim()
        if len(self._parts) > 1:
            self._parts = [Rows.join(self._parts)]
        return self._parts[0]

    def take(self, rows: Ints) -> Rows:
        """As from `whole`, without copying the others. There must be one."""
        self._trim()
        return Rows.picked(self._parts, rows)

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

    def _trim(self) -> None:
        """Drops the oldest rows until the rest fit, but never the last."""
        while self._load > self._capacity and len(self) > 1:
            loads = _loads(oldest := self._parts[0]).cumsum()
            most = len(oldest) - (len(self._parts) == 1)
            count = min(int(loads.searchsorted(self._load - self._capacity)) + 1, most)
            self._parts[:1] = [oldest.between(count, len(oldest))] if count < len(oldest) else []
            self._load -= loads[count - 1]


def _loads(rows: Rows) -> np.ndarray:
    """How many ordinary rows each counts as."""
    return np.asarray(-(-(rows.contexts.sizes + rows.ads.sizes) // _TOKENS_A_ROW))
