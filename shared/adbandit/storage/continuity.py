"""Resuming from a checkpoint's offsets after the log was restored, or moved to Kafka."""

from bisect import bisect_right
from dataclasses import replace

from adbandit.core.config import Settings
from adbandit.core.events import Offsets
from adbandit.storage.log import PAGE_RECORDS, Page, Readable, Share
from adbandit.storage.opening import open_embedded_log
from adbandit.storage.sqlite_log import SqliteLog


def intact_until(log: Readable, partition: str, held: range, end: int, taken: float | None) -> int:
    """The offset up to which a partition is unchanged: `end`, unless a backup was restored.

    `taken` is when the log took the record before `end`. A log that is restored gives its offsets
    out again, but to records that it takes later than all that were read.
    """

    def time_at(offset: int) -> float:
        records = log.read({partition: offset}, {partition: held.stop}, 1).records
        return records[0].time if records else float("inf")

    if end <= held.start or (end <= held.stop and taken in (None, time_at(end - 1))):
        return end
    if taken is None:
        return held.stop
    return held.start + bisect_right(range(held.start, min(end, held.stop)), taken, key=time_at)


def left_behind(settings: Settings, offsets: Offsets) -> SqliteLog | None:
    """The embedded log, if these offsets are of that and the settings now name Kafka."""
    if settings.log and (log := open_embedded_log(settings)).exists():
        if log.bounds().keys() & offsets.keys():
            return log
        log.close()
    return None


class ChainedLog:
    """The embedded log, and after it the one that has replaced it."""

    def __init__(self, old: SqliteLog, new: Readable) -> None:
        self._old, self._new = old, new

    def bounds(self) -> dict[str, range]:
        return self._old.bounds() | self._new.bounds()

    def read(
        self,
        offsets: Offsets,
        until: Offsets | None = None,
        limit: int = PAGE_RECORDS,
        share: Share | None = None,
    ) -> Page:
        """The old log is on one machine, so whoever has it reads all of it."""
        old = self._old.read(offsets, until, limit)
        if old.records:
            behind = old.behind or frozenset(old.offsets)
            return replace(old, offsets=offsets | old.offsets, behind=behind)
        new = self._new.read(offsets, until, limit, share)
        return replace(new, offsets=new.offsets | old.offsets)
