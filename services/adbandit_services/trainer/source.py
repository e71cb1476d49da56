"""A feed's readers of the event log: one follows its end, and one reads old parts again."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress

from adbandit.attribution.watermark import Watermark
from adbandit.core.config import Settings
from adbandit.core.errors import Unavailable
from adbandit.core.events import Batch, Offsets
from adbandit.core.forgetting import Forgotten
from adbandit.evaluation.report import wording
from adbandit.storage import EventLog, Page, open_log, replay
from adbandit.storage.continuity import ChainedLog, intact_until, left_behind
from adbandit.storage.erasures import screened
from adbandit.storage.log import PAGE_RECORDS, Readable
from adbandit_services.trainer import metrics
from adbandit_services.trainer.pages import Pages
from adbandit_services.trainer.quarantine import Quarantine, large_among

logger = logging.getLogger(__name__)


class LogSource:
    """Every rank calls it, but for `verify` and `again`."""

    def __init__(
        self,
        arms: list[str],
        settings: Settings,
        log: EventLog,
        pages: Pages,
        watermark: Watermark,
        check: Callable[[], None],
    ) -> None:
        """More `arms` may be added to that list. `check` raises when a lease is lost."""
        self._arms = arms
        self._pages, self._group = pages, pages.process_group
        self._watermark = watermark
        self._check = check
        self.quarantine, self._opened = Quarantine(arms[0], settings, self._group), ExitStack()
        self.offsets = self._group.broadcast(dict(watermark.end))
        self._followed: Readable = log
        # Its own, so that looking back does not move the place of the one that is followed.
        self.whole: Readable = self._opened.enter_context(closing(open_log(settings)))
        self.forgotten = Forgotten()
        """All pages are without these users' earlier ids and contexts."""
        if not self._group.rank and (old := left_behind(settings, self.offsets)):
            self._opened.enter_context(closing(old))
            self._followed, self.whole = (
                ChainedLog(old, self._followed),
                ChainedLog(old, self.whole),
            )
        self._partitions: set[str] | None = None
        """As they were when the log was last found to be the one that had been read."""

    def next_page(self, most: Offsets) -> Page:
        """The caller sets `offsets` to the page's, once it has learnt that."""
        self._verify_together()
        page = self._pages.next(self._followed, self.offsets, PAGE_RECORDS, most)
        if self._group.on_first(lambda: self._is_odd(page)):
            before = self.offsets
            self._pages.clear()
            self._verify_together()
            if self.offsets != before:
                return Page([], frozenset(page.offsets), self.offsets)
        return screened(page, self.forgotten)

    def parsed(self, page: Page) -> Batch:
        """Large events are left to the join, as the quarantine must know of them first."""
        if large_among(page.records):
            return page
        return self._pages.parsed(page, self._watermark.window)

    def read_ahead(self, page: Page) -> None:
        """In a backlog, while rank 0 is busy with this page: parse the next, and read one more."""
        if self._group.size == 1 or not page.behind:
            return
        with suppress(Unavailable):  # `next_page` will tell
            coming = self._pages.next(self._followed, page.offsets, PAGE_RECORDS)
            with suppress(Exception):  # so that it happens in its own page, where it is looked for
                self.parsed(self.quarantine.screen(screened(coming, self.forgotten)))
            if coming.behind:
                self._pages.fetch(self._followed, coming.offsets, PAGE_RECORDS)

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
            for arm in self._arms:
                metrics.EXPIRED.labels(arm).inc(watermark.lost[1])
                logger.error("arm %s: %s", arm, wording.log_lost(*watermark.lost))
        self._partitions = set(bounds)

    def again(self, start: Offsets, until: Offsets) -> Iterator[Page]:
        """All of it, for rank 0 within `on_first`."""
        for page in replay(self.whole, start, until):
            if self._group.stopping():
                raise Unavailable("the trainer is stopping")
            yield self._screened(page)

    def own_again(self, start: Offsets, until: Offsets) -> Iterator[Page]:
        """This rank's part."""
        self._pages.check(self._followed)
        while True:
            page = self._pages.between(self._followed, start, until, PAGE_RECORDS)
            yield self._screened(page)
            if not page.behind:
                return
            start = page.offsets

    def close(self) -> None:
        self._opened.close()

    def _verify_together(self) -> None:
        def verified() -> Offsets:
            self.verify()
            return self.offsets

        self._pages.check(self._followed)
        self.offsets = self._group.on_first(verified)

    def _is_odd(self, page: Page) -> bool:
        """Whether the log may be another than the one that was read so far."""
        if not self._watermark.end:
            self._partitions = {*page.offsets, *page.down}
        back = any(page.offsets.get(name, end) < end for name, end in self._watermark.end.items())
        if odd := back or not page.offsets.keys() <= (self._partitions or set()):
            self._partitions = None
        return odd

    def _screened(self, page: Page) -> Page:
        self._check()
        return self.quarantine.screen(screened(page, self.forgotten))
