"""One arm's view of a join that it may share with other arms: which rows are the arm's to learn.

An arm that had a join of its own before must take an impression back as it has learnt it. So the
view keeps the verdicts on which the two joins differed.
"""

from dataclasses import replace

import numpy as np

from adbandit.attribution import Join
from adbandit.attribution.outages.guard import NEVER
from adbandit.attribution.outages.held import is_within
from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.config import Settings
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State


class View:
    def __init__(self, arm: str, settings: Settings, inherited: list[str]) -> None:
        """`inherited` are the arms whose traffic the model that it began as had learnt."""
        self._since = dict.fromkeys(settings.sources(arm), -NEVER)
        """The arms that it learns from, each with the time from which it has done so."""
        self._concerned = {arm, *self._since, *inherited}
        self._memory = max(settings.storage.retention, 2 * settings.trainer.conversion_window)
        self.set_aside: Ints = np.zeros(2, np.int64)
        """Its impressions and clicks that are held back, or were dropped, as feedback was lost."""
        self._moved_at = -NEVER
        """The start of the click window when it last moved to another join."""
        self._levels: Ints = np.zeros((2, 0), np.int64)
        """In order, the keys that the contribution cap had judged otherwise; and how."""
        self._lost: Floats = np.zeros(0)
        """As `Held.lost`, for the time before it moved."""

    def learns(self, rows: Outcomes) -> Array:
        return np.asarray(rows.learnt & rows.arm.among(self._since))

    def judged(self, rows: Outcomes) -> Outcomes:
        """With this arm's verdicts."""
        if self._levels.size:
            rows = replace(rows, limited=self._own_levels(rows.key, rows.limited))
        if (old := (rows.retracted > 0) & (rows.time < self._moved_at)).any():
            trusted = np.where(old, ~is_within(self._lost, rows.time), rows.trusted)
            rows = replace(rows, trusted=trusted)
        return rows

    def narrowed(self, rows: Outcomes) -> Outcomes:
        """Without the rows that only other arms need."""
        rows = rows.take(rows.randomized | rows.arm.among(self._concerned))
        learnt = self.learns(rows)
        for source, since in self._since.items():
            if since > -NEVER:  # earlier impressions can be neither trials nor taken back
                earlier = rows.arm.equals(source) & (rows.time <= since)
                learnt &= ~(earlier & (rows.tracked | (rows.shown < 0)))
        return replace(rows, learnt=learnt, exposure=rows.exposure * learnt)

    def count(self, rows: Outcomes, now: float) -> None:
        """These are new, and narrowed."""
        if (aside := rows.learnt & ~rows.trusted).any():
            self.set_aside += [int(rows.shown[aside].sum()), int(rows.clicks[aside].sum())]
        if self._levels.size and now > self._moved_at + self._memory:
            self._levels = np.zeros((2, 0), np.int64)

    def move(self, old: Join, new: Join) -> None:
        keys = np.unique(np.concatenate([self._levels[0], old.cap.keys(), new.cap.keys()]))
        own = self._own_levels(keys, old.cap.recall(keys))
        self._levels = np.array([keys, own])[:, own != new.cap.recall(keys)]
        earlier, later = (spans.reshape(-1, 2) for spans in (self._lost, old.held.lost))
        self._lost = np.append(
            earlier[earlier[:, 0] < self._moved_at].clip(max=self._moved_at),
            later[later[:, 1] >= self._moved_at].clip(min=self._moved_at),
        )
        self._moved_at = old.window_start

    def state(self) -> State:
        own = {"since": self._since, "set_aside": self.set_aside, "moved_at": self._moved_at}
        return own | {"levels": self._levels, "lost": self._lost}

    def restore(self, state: State, now: float) -> None:
        """`now` is how far the log had been read."""
        if (known := state["since"]) is not None:
            self._since = {source: known.get(source, now) for source in self._since}
        self.set_aside, self._moved_at = state["set_aside"], state["moved_at"]
        self._levels, self._lost = state["levels"], state["lost"]

    def _own_levels(self, keys: Ints, levels: Ints) -> Ints:
        if not self._levels.size:
            return levels
        found = self._levels[:, self._levels[0].searchsorted(keys) % self._levels.shape[1]]
        return np.where(found[0] == keys, found[1], levels).astype(np.int8)
