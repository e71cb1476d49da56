"""The biller's way through the event log, from the offsets that the database has."""

import logging
import time
from bisect import bisect_left
from contextlib import ExitStack, closing
from typing import NamedTuple

from adbandit.campaigns.biller import Progress
from adbandit.core import events
from adbandit.core.config import Settings
from adbandit.core.errors import FormatError
from adbandit.core.events import Event
from adbandit.storage import open_log
from adbandit.storage.continuity import ChainedLog, intact_until, left_behind
from adbandit.storage.log import Readable
from adbandit_services.biller import metrics

logger = logging.getLogger(__name__)
_RECORDS = 10_000
_CLOCKS_DIFFER = 3600.0  # seconds, at most


class Read(NamedTuple):
    events: list[Event]
    logged: list[float]
    """When the log took each."""
    until: float | None
    """The log has no unread event from before this time. Unknown while a partition is down."""
    behind: bool


class Reader:
    """It moves `progress` on, which the biller stores with the charges."""

    def __init__(self, settings: Settings) -> None:
        """It fails if the log is out of reach, so such a biller keeps no standby from working."""
        self._settings, self._progress = settings, Progress()
        with ExitStack() as stack:
            self._log: Readable = stack.enter_context(closing(open_log(settings)))
            self._log.bounds()
            self._opened = stack.pop_all()

    def resume(self, progress: Progress, first_campaign: float) -> None:
        self._progress = progress
        if old := left_behind(self._settings, progress.offsets):
            self._log = ChainedLog(self._opened.enter_context(closing(old)), self._log)
        if progress.offsets:
            self._rewind()
        else:
            self._skip_to(first_campaign - _CLOCKS_DIFFER)

    def read(self) -> Read:
        progress, began = self._progress, time.time()
        page = self._log.read(progress.offsets, limit=_RECORDS)
        if any(page.offsets.get(name, end) < end for name, end in progress.offsets.items()):
            self._rewind()
            return Read([], [], None, True)
        if page.expired:
            metrics.EXPIRED.inc(page.expired)
            logger.error("the log dropped %d events before they were billed", page.expired)
        found, logged = [], []
        for record in page.records:
            progress.taken[record.partition] = record.time
            try:
                found.append(events.decode(record))
            except FormatError:  # the trainer keeps a copy, and says what is wrong
                metrics.UNBILLED.inc()
            else:
                logged.append(record.time)
        progress.offsets = progress.offsets | page.offsets
        until = min([began, *(progress.taken.get(name, 0.0) for name in page.behind)])
        return Read(found, logged, None if page.down else until, bool(page.behind))

    def close(self) -> None:
        self._opened.close()

    def _rewind(self) -> None:
        """To where a log that was restored goes on. What is then read again is billed once."""
        progress = self._progress
        for name, held in self._log.bounds().items():
            if (end := progress.offsets.get(name)) is not None:
                intact = intact_until(self._log, name, held, end, progress.taken.get(name))
                if intact != end:
                    logger.warning("the log was set back by %d events", end - intact)
                    progress.offsets[name] = intact
                    progress.taken.pop(name, None)

    def _skip_to(self, moment: float) -> None:
        """A log may hold a week of events from before there was any campaign."""
        for name, held in self._log.bounds().items():

            def time_at(offset: int, name: str = name, stop: int = held.stop) -> float:
                records = self._log.read({name: offset}, {name: stop}, 1).records
                return records[0].time if records else float("inf")

            if held and time_at(held.start) < moment:
                self._progress.offsets[name] = held.start + bisect_left(held, moment, key=time_at)
