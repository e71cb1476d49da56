"""Training one arm, which every rank takes part in: read a page, learn it, publish when due."""

import logging
import math
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from itertools import takewhile

from adbandit.core.arrays import Array
from adbandit.core.config import Settings
from adbandit.core.errors import Unavailable
from adbandit.core.forgetting import Forgotten
from adbandit.core.process_group import ProcessGroup
from adbandit.storage import EventLog, Page, Publisher, replay
from adbandit.storage.rejects import MALFORMED
from adbandit.training.publishing import resume
from adbandit_services.trainer import metrics
from adbandit_services.trainer.pages import Pages
from adbandit_services.trainer.rejects import keep_rejects
from adbandit_services.trainer.saving import Saver
from adbandit_services.trainer.source import LogSource
from adbandit_services.trainer.sweeper import Sweeper

logger = logging.getLogger(__name__)


class Training:
    """Starts from the arm's checkpoint. What it has not saved is read from the log again.

    Rank 0 holds the publisher's lease, and does all that concerns the registry.
    """

    def __init__(
        self, settings: Settings, publisher: Publisher, log: EventLog, pages: Pages | None = None
    ) -> None:
        pages = pages or Pages(ProcessGroup())
        self._arm, self._publisher, self._group = publisher.arm, publisher, pages.process_group
        self._rejects = settings.data_dir / "arms" / self._arm / MALFORMED
        outcomes = None if self._group.rank else publisher.folder / "outcomes.db"
        with ExitStack() as stack:
            self.pipeline, restored = resume(publisher, settings, self._group, outcomes)
            self.learner = stack.enter_context(closing(self.pipeline)).learner
            watermark = self.pipeline.join.watermark
            source = LogSource(self._arm, settings, log, pages, watermark, publisher.check)
            self._source, self._quarantine = stack.enter_context(closing(source)), source.quarantine
            self._sweeper = stack.enter_context(closing(Sweeper(self.pipeline, source.again)))
            self._saver = Saver(settings, publisher, self.pipeline, source)
            stack.callback(self._saver.close)
            self._outcomes, self._tried_offsets = Counter(self.pipeline.join.tally), source.offsets
            self._last_event, self._down = time.monotonic(), frozenset[str]()
            self._group.on_first(partial(self._saver.start, restored))
            self._erase()
            self._opened = stack.pop_all()

    def step(self) -> bool:
        """Returns whether more is waiting."""
        if self._group.on_first(self._needs_rebuilding):
            self.pipeline.rebuild(self._source.again, self._source.own_again)
        self._group.on_first(self._saver.amend)
        began, behind = time.monotonic(), False
        try:
            behind = self._take_page()
        finally:  # an arm that cannot read has time to publish
            self._saver.worked(time.monotonic() - began, behind)
        return self._group.on_first(partial(self._sweep, behind)) or behind

    def save_if_due(self) -> None:
        if self._group.on_first(self._saver.is_due):
            began = time.monotonic()
            self.learner.flush()
            self._group.on_first(partial(self._saver.save_on_schedule, began))

    def save(self) -> None:
        """Write the checkpoint, with a new version if anything was learnt."""
        self.learner.flush()
        self._group.on_first(self._saver.save)

    def report(self) -> None:
        """Obey the operator, and tell rankers the arm's figures."""
        if self._group.on_first(self._saver.was_rolled_back):
            self.save()
        self._erase()
        self._group.on_first(self._saver.report)

    def finish(self) -> None:
        self._saver.hurry()
        self.save()
        self.report()

    def find_culprits(self) -> None:
        """For rank 0 after an error, among the events that were read since the last checkpoint."""
        pages = replay(self._source.whole, self._saver.saved_offsets, self._tried_offsets)
        self._quarantine.search(takewhile(lambda _: not self._group.stopping(), pages))

    def close(self) -> None:
        self._opened.close()

    def _needs_rebuilding(self) -> bool:
        self._publisher.check()
        if needed := self.pipeline.join.needs_rebuilding:
            self._source.verify()
            logger.info("arm %s: reading the open click window from the log", self._arm)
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
            self.pipeline.erase(forgotten, self._sweeper.sweep)
            self._group.on_first(self._saver.save_erased)

    def _take_page(self) -> bool:
        try:
            page = self._source.next_page()
        except Unavailable:
            metrics.LAG.labels(self._arm).set(math.nan)
            raise
        self._tried_offsets = page.offsets
        if page.count:
            self._group.on_first(self._saver.follow_if_possible)
            self._consume(page)
            self._count_outcomes()
            self._last_event = time.monotonic()
        self._source.offsets = page.offsets
        self._tell(page)
        if not page.count:
            self.pipeline.pause(time.monotonic() - self._last_event)
        return bool(page.behind)

    def _consume(self, page: Page) -> None:
        quarantine, source = self._quarantine, self._source
        screened, blamed = quarantine.screen(page), quarantine.found_in(page)
        with quarantine.risking(screened) as large:
            rejects = self.pipeline.consume(
                source.parsed(screened), partial(source.read_ahead, page)
            )
            if large:
                self.learner.flush()
        if rejects:
            metrics.MALFORMED.labels(self._arm).inc(len(rejects))
            kept = [(record, "it stopped the trainer") for record in blamed]
            kept += [pair for pair in rejects if pair[0] not in quarantine]
            keep_rejects(self._rejects, kept, self._saver.erasures.known)

    def _count_outcomes(self) -> None:
        for outcome, count in (self.pipeline.join.tally - self._outcomes).items():
            metrics.OUTCOMES.labels(self._arm, outcome).inc(count)
        self._outcomes, self._saver.unsaved = Counter(self.pipeline.join.tally), True

    def _tell(self, page: Page) -> None:
        arm, join = self._arm, self.pipeline.join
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
        self._down = down
        metrics.EVENTS.labels(arm).inc(page.count and page.count - len(join.offers))
        metrics.LAG.labels(arm).set(math.nan if page.down else page.lag)
        metrics.LAST_READ.labels(arm).set_to_current_time()
