"""Which traffic an arm's weights have learnt, given its rollbacks and the arm that it began as.

With this, no row is learnt twice, and none is retracted that a rollback has already undone.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adbandit.core.arrays import Array
from adbandit.core.config import Settings
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.core.wire.schema import Trained
from adbandit.model.snapshot import Snapshot

EVER = -1e12
_MOST_SPANS, _MOST_VERSIONS = 16, 1000
_LEARNT = {"shown": "impressions", "clicks": "clicks", "conversions": "conversions"}
_LEARNT |= {"exposure": "", "trials": ""}
"""The counts that are learnt, and their totals in `Trained`."""


class Lineage:
    def __init__(self, arm: str, settings: Settings) -> None:
        self._arm, source = arm, settings.arms[arm].start_from or arm
        self.inherited = settings.sources(source) if source in settings.arms else [source]
        self._sources = settings.sources(arm)
        self.inherited_until = EVER
        """The model that this began as had learnt those arms' traffic, up to this time."""
        self.undone: list[list[float]] = []
        """The times of the traffic that each rollback undid."""
        self.rolled_back = Trained()
        """What was learnt, and then undone."""
        self._versions: list[tuple[int, float, list[list[float]]]] = []
        """The last ones, each with its `Snapshot.until`, and `undone` as it then was."""
        self.retracted: list[list[int]] = []
        """The first and the last of some versions that have traffic which was retracted later."""

    def lessons(self, rows: Outcomes, retracted_since: float) -> Iterator[Outcomes]:
        """What the learner is to have of these rows."""
        known = rows.time <= self.inherited_until
        known &= ~rows.arm.equals(self._arm)
        yield self._not_again(rows.take(rows.learnt & rows.trusted & ~known))
        if known.any() and retracted_since > self.inherited_until:
            theirs = known & rows.arm.among(self.inherited) & rows.trusted & ~rows.randomized
            rows = rows.take(theirs & (rows.shown < 0))
            yield replace(rows, exposure=rows.shown)

    def still_wanted(self, rows: Outcomes) -> Outcomes:
        """Of traffic that is read again, without what a rollback has undone."""
        undone = self._undone(rows)
        left = {name: getattr(rows, name) * ~undone[name] for name in _LEARNT}
        return replace(rows, **left).take(rows.learnt & rows.trusted)

    def undo(self, version: int | None, since: float, now: float) -> None:
        """The learner is set to this version, whose traffic ends at `since`."""
        earlier = [span for span in self.undone if span[1] <= since]
        own = next((spans for number, _, spans in self._versions if number == version), earlier)
        self.undone = [*own, [since, now]][-_MOST_SPANS:]

    @property
    def inherits_unlogged(self) -> bool:
        """Whether it began as a model of traffic that it does not learn itself."""
        return self.inherited_until > EVER and not set(self.inherited) <= set(self._sources)

    def lose(self, before: Trained, after: Trained) -> None:
        """The learner's totals have changed so, by something other than new traffic."""
        counts = zip(self.rolled_back, before, after, strict=True)
        self.rolled_back = Trained(**{n: a + b - c for (n, a), (_, b), (_, c) in counts})

    def note_version(self, snapshot: Snapshot) -> None:
        new = snapshot.version, snapshot.until, self.undone
        self._versions = [*self._versions[-_MOST_VERSIONS:], new]

    def note_retraction(self, ranked: float) -> None:
        """Of traffic from this time on."""
        if having := [version for version, until, _ in self._versions if until >= ranked]:
            first = 0 if len(having) > _MOST_VERSIONS else having[0]
            earlier = [span for span in self.retracted if span[1] < first]
            first = min([first, *(span[0] for span in self.retracted[len(earlier) :])])
            self.retracted = [*earlier[-_MOST_SPANS:], [first, having[-1]]]

    def state(self) -> State:
        own = {name: vars(self)[name] for name in ("inherited_until", "undone", "retracted")}
        return own | {"rolled_back": self.rolled_back.model_dump(), "versions": self._versions}

    def restore(self, state: State) -> None:
        self.inherited_until, self.undone = state["inherited_until"], state["undone"]
        self.retracted, self._versions = state["retracted"], state["versions"]
        self.rolled_back = Trained.model_validate(state["rolled_back"])

    def _undone(self, rows: Outcomes) -> dict[str, Array]:
        times = np.array([rows.time, rows.heard])
        spans = [(a < times) & (times <= b) for a, b in self.undone]
        ranked, heard = np.any([np.zeros(times.shape, bool), *spans], axis=0)
        return {name: ranked if name in ("shown", "exposure") else heard for name in _LEARNT}

    def _not_again(self, rows: Outcomes) -> Outcomes:
        """What a rollback has taken back, a retraction must not take back again."""
        if not self.undone:
            return rows
        retracted, left = (rows.shown < 0) | (rows.conversions < 0) | (rows.trials < 0), {}
        for name, undone in self._undone(rows).items():
            left[name] = (counts := getattr(rows, name)) * ~(retracted & undone)
            if total := _LEARNT[name]:
                vars(self.rolled_back)[total] += int(counts[retracted & undone].sum())
        return replace(rows, **left)
