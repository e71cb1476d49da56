"""Training the arms of one feed, on every rank: read a page, learn it, publish when due."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import takewhile
from pathlib import Path

from adbandit.attribution import merging
from adbandit.attribution.store import FILE_NAME
from adbandit.core.arrays import Array
from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.core.events import Offsets
from adbandit.core.forgetting import Forgotten
from adbandit.core.process_group import ProcessGroup
from adbandit.storage import EventLog, Page, Publisher, replay
from adbandit.storage.rejects import MALFORMED
from adbandit.training.publishing import resume
from adbandit_services.trainer import metrics
from adbandit_services.trainer.pages import Pages
from adbandit_services.trainer.publishing import Publishing
from adbandit_services.trainer.rejects import keep_rejects
from adbandit_services.trainer.saving import Saver
from adbandit_services.trainer.source import LogSource
from adbandit_services.trainer.stores import fetch_store
from adbandit_services.trainer.sweeper import Sweeper

logger = logging.getLogger(__name__)


class Training:
    """Starts with one arm, from its checkpoint. What it has not saved is read from the log again.

    Rank 0 holds the publishers' leases, and does all that concerns the registry.
    """

    def __init__(
        self,
        settings: Settings,
        publisher: Publisher,
        log: EventLog,
        pages: Pages | None = None,
        beside: Sequence[str] = (),
    ) -> None:
        """It may later `merge` with trainings of the arms `beside` it."""
        pages = pages or Pages(ProcessGroup())
        self.arms, self._settings, self._group = [publisher.arm], settings, pages.process_group
        outcomes = None if self._group.rank else publisher.folder / FILE_NAME
        with ExitStack() as stack, ExitStack() as reading:
            self.pipeline, restored = resume(publisher, settings, self._group, outcomes, beside)
            """Of the first arm."""
            self.learner = stack.enter_context(closing(self.pipeline)).learner
            self._feed, self._join = self.pipeline.feed, self.pipeline.join
            source = LogSource(self.arms, settings, log, pages, self._join.watermark, self._check)
            self._source = reading.enter_context(closing(source))
            self._sweeper = reading.enter_context(closing(Sweeper(self._feed, source.again)))
            publishing = Publishing(settings, publisher, self.pipeline)
            self._saver = Saver(settings, publishing, self._feed, source)
            reading.callback(self._saver.close)
            self._outcomes, self.tried_offsets = Counter(self._join.tally), source.offsets
            self._last_event, self._down = time.monotonic(), frozenset[str]()
            self.begun = False
            self._group.on_first(partial(publishing.start, restored))
            self._pipelines, self._reading = stack.pop_all(), reading.pop_all()

    @property
    def offsets(self) -> Offsets:
        return self._source.offsets

    @property
    def folders(self) -> list[Path]:
        """Rank 0's."""
        return self._saver.folders

    def fetch_store(self, starting: Sequence[Path]) -> None:
        """For rank 0, before it has begun. The argument is as in `stores.fetch_store`."""
        if self._join.needs_rebuilding:
            fetch_store(self._feed, self.folders, starting)

    def step(self, most: Offsets | None = None) -> bool:
        """It reads no further than `most`. Returns whether more is waiting."""
        self._begin()
        if self._group.on_first(self._needs_rebuilding):
            self._feed.rebuild(self._source.again, self._source.own_again)
        self._group.on_first(self._saver.amend)
        began, behind = time.monotonic(), False
        try:
            behind = self._take_page(most or {})
        finally:  # an arm that cannot read has time to publish
            self._saver.worked(time.monotonic() - began, behind)
        return self._group.on_first(partial(self._sweep, behind)) or behind

    def save_if_due(self) -> None:
        if self._group.on_first(self._saver.is_due):
            began = time.monotonic()
            self._feed.flush()
            self._group.on_first(partial(self._saver.save_on_schedule, began))

    def save(self, publish: bool = True) -> None:
        """Write the checkpoints, with a new version of each arm that has learnt anything."""
        self._feed.flush()
        self._group.on_first(partial(self._saver.save, publish))

    def report(self) -> None:
        """Obey the operator, and tell rankers the arms' figures."""
        if self._group.on_first(self._saver.was_rolled_back):
            self.save()
        self._erase()
        self._group.on_first(self._saver.report)

    def finish(self) -> None:
        self._begin()
        self._saver.hurry()
        self.save()
        self.report()

    def is_copy_of(self, other: "Training") -> bool:
        """For rank 0: whether both are about to begin from checkpoints of the same join."""
        return not (self.begun or other.begun) and self._feed.is_copy_of(other._feed)

    def is_ready_to_merge(self, past: Offsets) -> bool:
        """For rank 0. It must have shown that it can learn and save up to these offsets."""
        saved = self._saver.saved_offsets
        sound = self._saver.has_saved and all(saved.get(p, at) >= at for p, at in past.items())
        return sound and not self._sweeper.busy and merging.is_settled(self._join)

    def agrees_with(self, other: "Training") -> bool:
        """For rank 0, if both are ready to merge."""
        return self.offsets == other.offsets and self._feed.agrees_with(other._feed)

    def is_older_than(self, other: "Training") -> bool:
        """For rank 0: whether its join has seen more of the log."""
        return self._join.watermark.segment > other._join.watermark.segment

    def merge(self, other: "Training") -> None:
        """Takes over the arms of one that is its copy, or that it agrees with."""
        try:
            self._feed.merge(other._feed)
        except Unavailable as error:  # halfway, so these learners must not be saved
            raise AdbanditError(str(error)) from None
        self.arms += other.arms
        self._saver.arms += other._saver.arms
        self._saver.unsaved |= self.begun
        self._source.quarantine.merge(other._source.quarantine)
        self._pipelines.push(other._pipelines.pop_all())
        other.close()

    def find_culprits(self) -> None:
        """For rank 0 after an error, among the events that were read since the last checkpoint."""
        pages = replay(self._source.whole, self._saver.saved_offsets, self.tried_offsets)
        self._source.quarantine.search(takewhile(lambda _: not self._group.stopping(), pages))

    def close(self) -> None:
        with self._pipelines:
            self._reading.close()

    def _begin(self) -> None:
        """Until now the outcome store lay untouched, as another arm may have needed a copy."""
        if self.begun:
            return
        if not self._join.needs_rebuilding:  # it has read nothing, so the store is another's
            self._join.store.clear()
        self._erase()
        self.begun = True

    def _check(self) -> None:
        self._saver.check()

    def _needs_rebuilding(self) -> bool:
        self._check()
        if needed := self._join.needs_rebuilding:
            self._source.verify()
            for arm in self.arms:
                logger.info("arm %s: reading the open click window from the log", arm)
        return needed

    def _sweep(self, behind: bool) -> bool:
        """Returns whether one goes on."""
        if self._sweeper.step(behind):
            self._count_outcomes()
        return self._sweeper.busy

    def _erase(self) -> None:
        new: Array | None = self._group.on_first(self._saver.new_erasures)
        if new is not None:
            self._source.forgotten = forgotten = Forgotten(self._source.forgotten.erasures, new)
            self._feed.erase(forgotten, self._sweeper.sweep)
            self._group.on_first(self._saver.save_erased)

    def _take_page(self, most: Offsets) -> bool:
        try:
            page = self._source.next_page(most)
        except Unavailable:
            for arm in self.arms:
                metrics.LAG.labels(arm).set(math.nan)
            raise
        self.tried_offsets = page.offsets
        if page.count:
            self._group.on_first(self._saver.follow_if_possible)
            self._consume(page)
            self._count_outcomes()
            self._last_event = time.monotonic()
        self._source.offsets = page.offsets
        for arm in self.arms:
            self._tell(arm, page)
        self._down = page.down
        if not page.count:
            self._feed.pause(time.monotonic() - self._last_event)
        return bool(page.behind)

    def _consume(self, page: Page) -> None:
        source, quarantine = self._source, self._source.quarantine
        screened, blamed = quarantine.screen(page), quarantine.found_in(page)
        with quarantine.risking(screened) as large:
            rejects = self._feed.consume(source.parsed(screened), partial(source.read_ahead, page))
            if large:
                self._feed.flush()
        kept = [(record, "it stopped the trainer") for record in blamed]
        kept += [pair for pair in rejects if pair[0] not in quarantine]
        for arm in self.arms if rejects else ():
            metrics.MALFORMED.labels(arm).inc(len(rejects))
            path = self._settings.data_dir / "arms" / arm / MALFORMED
            keep_rejects(path, kept, self._saver.erasures.known)

    def _count_outcomes(self) -> None:
        for outcome, count in (self._join.tally - self._outcomes).items():
            for arm in self.arms:
                metrics.OUTCOMES.labels(arm, outcome).inc(count)
        self._outcomes, self._saver.unsaved = Counter(self._join.tally), True

    def _tell(self, arm: str, page: Page) -> None:
        join = self._join
        if page.expired:
            metrics.EXPIRED.labels(arm).inc(page.expired)
            logger.error(
                "arm %s: %d events were LOST: retention deleted them before they were read. "
                "Training resumes at the oldest event that is left",
                *(arm, page.expired),
            )
        metrics.SILENT.labels(arm).set(bool(join.held.clicks.alarm) or join.held.unconfirmed)
        metrics.NO_CONVERSIONS.labels(arm).set(
            join.conversions.sales.silent_since(join.watermark.now) is not None
        )
        if (down := page.down) != self._down:
            news = f"going on without {', '.join(sorted(down))}" if down else "all can be read"
            logger.warning("arm %s: partitions of the log: %s", arm, news)
        metrics.EVENTS.labels(arm).inc(page.count and page.count - len(join.offers))
        metrics.LAG.labels(arm).set(math.nan if page.down else page.lag)
        metrics.LAST_READ.labels(arm).set_to_current_time()
