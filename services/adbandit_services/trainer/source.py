"""One arm's ways to the event log: to follow it, and to read parts of it again."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from adbandit.config import Settings
from adbandit.errors import Unavailable
from adbandit.events import Offsets
from adbandit.joining.clock import Clock
from adbandit.report import wording
from adbandit.stores import EventLog, Page, open_log, replay
from adbandit.stores.continuity import Moved, intact_until, left_behind
from adbandit.stores.log import PAGE_RECORDS, Readable
from adbandit.team import Team
from adbandit_services.trainer import metrics
from adbandit_services.trainer.dealt_log import DealtLog
from adbandit_services.trainer.quarantine import Quarantine

logger = logging.getLogger(__name__)


class Source:
    def __init__(
        self,
        arm: str,
        settings: Settings,
        log: EventLog,
        team: Team,
        clock: Clock,
        check: Callable[[], None],
    ) -> None:
        """`check` raises when the lease is lost."""
        self._arm, self._team, self._clock, self._check = arm, team, clock, check
        self.quarantine, self._opened = Quarantine(arm, settings), ExitStack()
        self.offsets = dict(clock.end)
        self._followed: Readable = log
        # Its own, so that looking back does not move the place of the one that is followed.
        self.whole: Readable = self._opened.enter_context(closing(open_log(settings)))
        if team.size > 1:
            dealt = DealtLog(team, log, self.quarantine.places)
            self._followed = self._opened.enter_context(closing(dealt))
        if old := left_behind(settings, clock.end):
            self._opened.enter_context(closing(old))
            self._followed, self.whole = Moved(old, self._followed), Moved(old, self.whole)
        self._partitions: set[str] | None = None
        """As they were when the log was last found to be the one that had been read."""

    def next_page(self) -> Page:
        """The caller sets `offsets` to the page's, once it has learnt that."""
        self.verify()
        page = self._followed.read(self.offsets, limit=PAGE_RECORDS)
        if not self._clock.end:
            self._partitions = {*page.offsets, *page.down}
        back = any(page.offsets.get(name, end) < end for name, end in self._clock.end.items())
        if back or not page.offsets.keys() <= (self._partitions or set()):
            self._partitions, before = None, self.offsets
            self.verify()
            if self.offsets != before:
                return Page([], frozenset(page.offsets), self.offsets)
        return page

    def verify(self) -> None:
        """Sets the offsets back to where a log that was restored, or made anew, goes on."""
        if self._partitions is not None:
            return
        if not self._clock.end:  # so a partition that is down need not hold up a new arm
            self._partitions = set()
            return
        bounds, clock, kept = self.whole.bounds(), self._clock, dict[str, int | None]()
        for name, end in clock.end.items():
            held, taken = bounds.get(name), clock.taken.get(name)
            kept[name] = None if held is None else intact_until(self.whole, name, held, end, taken)
        if lost := {name: at for name, at in kept.items() if at != clock.end[name]}:
            clock.lost = time.time(), sum(clock.end[name] - (at or 0) for name, at in lost.items())
            for name, at in lost.items():
                clock.rewind(name, at)
            self.offsets = dict(clock.end)
            metrics.EXPIRED.labels(self._arm).inc(clock.lost[1])
            logger.error("arm %s: %s", self._arm, wording.log_lost(*clock.lost))
        self._partitions = set(bounds)

    def again(self, start: Offsets, until: Offsets) -> Iterator[Page]:
        """For the leader alone."""
        for page in self._pages(self.whole, start, until):
            # Asking also tells the other workers that the leader lives.
            if any(self._team.each(Team.is_stopping, self._team)):
                raise Unavailable("the trainer is stopping")
            yield page

    def again_dealt(self, start: Offsets, until: Offsets) -> Iterator[Page]:
        return self._pages(self._followed, start, until)

    def close(self) -> None:
        self._opened.close()

    def _pages(self, log: Readable, start: Offsets, until: Offsets) -> Iterator[Page]:
        for page in replay(log, start, until):
            self._check()
            yield self.quarantine.screen(page)
