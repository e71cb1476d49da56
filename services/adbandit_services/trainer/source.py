"""One arm's readers of the event log: one follows its end, and one reads old parts again."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from adbandit.attribution.watermark import Watermark
from adbandit.core.config import Settings
from adbandit.core.errors import Unavailable
from adbandit.core.events import Offsets
from adbandit.core.forgetting import Forgotten
from adbandit.core.workers.process_group import ProcessGroup
from adbandit.evaluation.report import wording
from adbandit.storage import EventLog, Page, open_log, replay
from adbandit.storage.continuity import ChainedLog, intact_until, left_behind
from adbandit.storage.erasures import screened
from adbandit.storage.log import PAGE_RECORDS, Readable
from adbandit_services.trainer import metrics
from adbandit_services.trainer.quarantine import Quarantine
from adbandit_services.trainer.scattered_log import ScatteredLog

logger = logging.getLogger(__name__)


class LogSource:
    def __init__(
        self,
        arm: str,
        settings: Settings,
        log: EventLog,
        process_group: ProcessGroup,
        watermark: Watermark,
        check: Callable[[], None],
    ) -> None:
        """`check` raises when the lease is lost."""
        self._arm = arm
        self._process_group = process_group
        self._watermark = watermark
        self._check = check
        self.quarantine, self._opened = Quarantine(arm, settings), ExitStack()
        self.offsets = dict(watermark.end)
        self._followed: Readable = log
        # Its own, so that looking back does not move the place of the one that is followed.
        self.whole: Readable = self._opened.enter_context(closing(open_log(settings)))
        self._forgotten, self._scattered = Forgotten(), None
        if process_group.size > 1:
            self._scattered = ScatteredLog(process_group, log, self.quarantine.places)
            self._followed = self._opened.enter_context(closing(self._scattered))
        if old := left_behind(settings, watermark.end):
            self._opened.enter_context(closing(old))
            self._followed, self.whole = (
                ChainedLog(old, self._followed),
                ChainedLog(old, self.whole),
            )
        self._partitions: set[str] | None = None
        """As they were when the log was last found to be the one that had been read."""

    def forget(self, forgotten: Forgotten) -> None:
        """All pages from now on are without these users' earlier ids and contexts."""
        if self._scattered:
            self._scattered.forget(forgotten.since(self._forgotten.mark))
        self._forgotten = forgotten

    def next_page(self) -> Page:
        """The caller sets `offsets` to the page's, once it has learnt that."""
        self.verify()
        page = self._followed.read(self.offsets, limit=PAGE_RECORDS)
        if not self._watermark.end:
            self._partitions = {*page.offsets, *page.down}
        back = any(page.offsets.get(name, end) < end for name, end in self._watermark.end.items())
        if back or not page.offsets.keys() <= (self._partitions or set()):
            self._partitions, before = None, self.offsets
            self.verify()
            if self.offsets != before:
                return Page([], frozenset(page.offsets), self.offsets)
        return screened(page, self._forgotten)

    def verify(self) -> None:
        """Sets the offsets back to where a log that was restored, or made anew, goes on."""
        if self._partitions is not None:
            return
        if not self._watermark.end:  # so a partition that is down need not hold up a new arm
            self._partitions = set()
            return
        bounds, watermark, kept = self.whole.bounds(), self._watermark, dict[str, int | None]()
        for name, end in watermark.end.items():
            held, taken = bounds.get(name), watermark.taken.get(name)
            kept[name] = None if held is None else intact_until(self.whole, name, held, end, taken)
        if lost := {name: at for name, at in kept.items() if at != watermark.end[name]}:
            watermark.lost = (
                time.time(),
                sum(watermark.end[name] - (at or 0) for name, at in lost.items()),
            )
            for name, at in lost.items():
                watermark.rewind(name, at)
            self.offsets = dict(watermark.end)
            metrics.EXPIRED.labels(self._arm).inc(watermark.lost[1])
            logger.error("arm %s: %s", self._arm, wording.log_lost(*watermark.lost))
        self._partitions = set(bounds)

    def again(self, start: Offsets, until: Offsets) -> Iterator[Page]:
        """For the leader alone."""
        for page in self._pages(self.whole, start, until):
            # Asking also tells the other workers that the leader lives.
            if any(self._process_group.each(ProcessGroup.is_stopping, self._process_group)):
                raise Unavailable("the trainer is stopping")
            yield page

    def again_scattered(self, start: Offsets, until: Offsets) -> Iterator[Page]:
        return self._pages(self._followed, start, until)

    def close(self) -> None:
        self._opened.close()

    def _pages(self, log: Readable, start: Offsets, until: Offsets) -> Iterator[Page]:
        for page in replay(log, start, until):
            self._check()
            yield self.quarantine.screen(screened(page, self._forgotten))
