"""A join, and the pipelines that it feeds. Arms at the same place in the log share one.

With several ranks, all call `rebuild`, `consume`, `pause`, `erase` and `merge`. The outcomes go to
rank 0, which has all the state that is saved.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from adbandit.attribution import Join, Read, merging
from adbandit.attribution.rebuilding import fill_store, place_of
from adbandit.attribution.retractions.sweep import Sweep
from adbandit.attribution.store import OutcomeStore
from adbandit.core.arrays import Array
from adbandit.core.config import Settings
from adbandit.core.errors import FormatError
from adbandit.core.events import Batch, Record
from adbandit.core.forgetting import NO_MARK, Forgotten
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.core.stored.checkpoint import State
from adbandit.training.erasing import erased_dump

if TYPE_CHECKING:
    from adbandit.training.pipeline import Pipeline


class Feed:
    """It is the `Courier` of its join."""

    def __init__(
        self,
        pipeline: "Pipeline",
        settings: Settings,
        sources: Iterable[str],
        folder: Path | None,
        outcomes: Path | None,
        clock: Callable[[], float],
    ) -> None:
        """`sources` has those of all arms that may come to share it."""
        self.pipelines, self._clock = [pipeline], clock
        self._group: ProcessGroup = pipeline.process_group
        self.join = Join(settings, sources, folder, self._group, OutcomeStore(outcomes), self)
        self.place: list[object] = []
        self._carried: Array | None = None
        """After a restore: what the outcome store should be at, or else all that it should hold."""
        self._erased, self._sent = NO_MARK, 0

    def state(self) -> State:
        self._count_malformed()
        return {"join": self.join.state(), "store": self._carried}

    def restore(self, state: State) -> None:
        self.join.restore(state["join"])
        self._carried, self.place = state["store"], place_of(self.join)

    def rebuild(self, read: Read, read_own: Read | None = None) -> None:
        """Bring back what a checkpoint leaves to the log. `read_own` gives a rank's part of it."""
        self._group.on_first(lambda: self._fill_store(read))
        self.join.refill(read_own or read)

    def consume(
        self, batch: Batch, meanwhile: Callable[[], None] = lambda: None
    ) -> list[tuple[Record, str]]:
        """Returns the malformed records, each with the reason. `meanwhile` is the join's."""
        for pipeline in self.pipelines:
            pipeline.amend()
            pipeline.learner.begin_batch()

        def others_work() -> None:
            for pipeline in self.pipelines:
                pipeline.learner.loan.exchange()
            meanwhile()

        self._add(self.join.consume(batch, self._clock(), others_work))
        for record, event in self.join.offers:
            try:
                for pipeline in self.pipelines:
                    pipeline.add_offers(event)
            except FormatError as error:
                self.join.rejects.append((record, str(error)))
        return self.join.rejects

    def pause(self, seconds: float) -> None:
        """The log has been idle for this long."""
        self._add(self.join.pause(seconds))

    def look_back(self, read: Read) -> None:
        """Apply the retractions of what has left the click window."""
        self._add(self.join.look_back(read))

    def finish(self, sweep: Sweep) -> None:
        """As `look_back`, for a caller that has had the sweep read a page at a time."""
        self._add(self.join.finish(sweep))

    def flush(self) -> None:
        for pipeline in self.pipelines:
            pipeline.learner.flush()

    def erase(self, forgotten: Forgotten, sweep: Sweep | None = None) -> None:
        """All that it holds of these users' ids and contexts. What it reads from now on has none.

        The weights and the totals stay. The next checkpoints are free of them.
        """
        new = forgotten.since(self._erased)
        for pipeline in self.pipelines:
            pipeline.erase(new)
        self.join.erase(new)
        if sweep:
            sweep.shard.erase(new)
        if self._carried is not None:
            self._carried = erased_dump(self._carried, forgotten)
        if self.join.needs_rebuilding:  # until then, `commit` does nothing
            self.join.store.erase_at_rest(forgotten)
        else:
            self.join.store.erase(forgotten)
        self._erased = forgotten.mark

    def commit(self) -> None:
        """All arms' checkpoints are stored, so the outcome store may keep what those counted."""
        if not self.join.needs_rebuilding:
            self.join.store.commit(place_of(self.join))

    def is_copy_of(self, other: "Feed") -> bool:
        """For two that have read nothing since they were made or restored."""
        plain = self._carried is None and other._carried is None
        return plain and self._erased == other._erased and merging.are_copies(self.join, other.join)

    def agrees_with(self, other: "Feed") -> bool:
        """For two at the same offsets, whose joins are settled."""
        return self._erased == other._erased and merging.agree(self.join, other.join)

    def merge(self, other: "Feed") -> None:
        """The arms of one that it agrees with, or that is its copy, go on from this join."""
        ours, theirs = self.join, other.join
        ours.take_history(theirs)
        if self._group.broadcast(bool(ours.watermark.end) and not ours.needs_rebuilding):
            for pipeline in self.pipelines + other.pipelines:  # which may have read no batch yet
                pipeline.learner.encoding.share(pipeline.learner.inputs)
            self._add(ours.expose_as(theirs))
            other._add(theirs.expose_as(ours))
            other._add(theirs.conversions.try_as(ours.conversions))
            other.flush()
            self._group.on_first(lambda: self._take_verdicts(other))
        theirs.close()
        for pipeline in other.pipelines:
            pipeline.feed = self
        self.pipelines += other.pipelines
        self._sent = max(self._sent, other._sent)

    def wait(self) -> None:
        for pipeline in self.pipelines:
            pipeline.learner.encoding.wait()

    def pack(self, rows: Outcomes) -> object:
        return [one.learner.encoding.pack(rows, one.view.learns(rows)) for one in self.pipelines]

    def unpack(self, rows: Outcomes, packed: Any) -> Outcomes:
        places, self._sent = self._sent + 1 + np.arange(len(rows)), self._sent + len(rows)
        for pipeline, own in zip(self.pipelines, packed, strict=True):
            pipeline.learner.encoding.unpack(places, own)
        return replace(rows, place=places)

    def _take_verdicts(self, other: "Feed") -> None:
        moved = self.join.stamp()
        for pipeline in other.pipelines:
            pipeline.view.move(other.join, self.join)
            self.join.store.copy_retractions(pipeline.arm, other.join.store, moved)

    def _fill_store(self, read: Read) -> None:
        store = self.join.store
        if self._carried is not None:
            store.clear()
            store.load(self._carried.tobytes())
            store.commit(self.place)
            self._carried = None
        fill_store(self.join, self.place, read, self._clock())

    def _add(self, batches: Iterable[Outcomes]) -> None:
        for rows in batches:
            for pipeline in self.pipelines:
                pipeline.add(rows)
        self._count_malformed()
        for pipeline in self.pipelines:
            pipeline.end_batch()
        self.join.strays.clear()

    def _count_malformed(self) -> None:
        for pipeline in self.pipelines:
            self.join.tally += Counter(malformed=pipeline.learner.malformed)
            pipeline.learner.malformed = 0
