"""The event log's interface: partitions of records, read by offset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from adbandit.core.errors import Unavailable
from adbandit.core.events import Batch, Message, Offsets

PAGE_RECORDS = 4096
PAGE_BYTES = 4 * 2**20  # for each PAGE_RECORDS


@dataclass(frozen=True)
class Page(Batch):
    """A batch, with the reader's position after it."""

    offsets: Offsets = field(default_factory=dict)
    """Where to read next."""
    lag: int = 0
    """Records still unread, those behind an open transaction included."""
    expired: int = 0
    """Records that retention deleted before this read could reach them."""
    down: frozenset[str] = frozenset()
    """Partitions that could not be read. While there are any, the lag is unknown."""
    elsewhere: int = 0
    """Its further records, which the trainer's other ranks have."""

    @property
    def count(self) -> int:
        return len(self.records) + self.elsewhere


class Share(Protocol):
    """One reader's part of a log. Kafka's is split by partition, and the embedded one by key."""

    def has_partition(self, number: int) -> bool: ...
    def has_keys(self, keys: Sequence[str]) -> Sequence[bool]: ...


class PartlyStored(Unavailable):
    """An append failed, but only for the messages that are `left`."""

    def __init__(self, cause: str, left: Sequence[Message] = ()) -> None:
        super().__init__(cause)
        self.left = left


class Readable(Protocol):
    def bounds(self) -> dict[str, range]: ...
    def read(
        self,
        offsets: Offsets,
        until: Offsets | None = None,
        limit: int = ...,
        share: Share | None = None,
    ) -> Page: ...


class EventLog(Protocol):
    """A partition's name includes its log's identity, so old offsets never apply to a new log."""

    def append(self, messages: Sequence[Message]) -> int:
        """Store messages durably. Returns how many were left out as too large for the log."""

    def bounds(self) -> dict[str, range]:
        """The offsets that each partition holds now."""

    def read(
        self,
        offsets: Offsets,
        until: Offsets | None = None,
        limit: int = PAGE_RECORDS,
        share: Share | None = None,
    ) -> Page:
        """About `limit` records from `offsets` on, without waiting for new ones.

        `until` ends each partition before that offset, and leaves out those it does not name.
        Without it, partitions that are down are passed over.
        One of several readers gets its `share` of that page.
        The same arguments on the same log give the same page.
        """

    def close(self) -> None: ...


def page_bytes(limit: int) -> float:
    return PAGE_BYTES * max(limit / PAGE_RECORDS, 1)


def unread(
    bounds: Mapping[str, range], offsets: Offsets, until: Offsets | None
) -> tuple[dict[str, range], int]:
    """The offsets still to read in each partition, and how many records expired unread."""
    spans, expired = {}, 0
    for name, held in bounds.items():
        wanted = offsets.get(name, held.start)
        start = min(max(wanted, held.start), held.stop)
        stop = held.stop if until is None else until.get(name, 0)
        spans[name] = range(start, max(start, min(stop, held.stop)))
        expired += max(0, min(start, stop) - wanted)
    return spans, expired


def replay(
    log: Readable, start: Offsets | None = None, until: Offsets | None = None
) -> Iterator[Page]:
    """The pages of [start, until); by default, everything that the log holds now."""
    offsets = start or {}
    if until is None:
        until = {name: held.stop for name, held in log.bounds().items()}
    while True:
        page = log.read(offsets, until)
        yield page
        if not page.behind:
            return
        offsets = page.offsets
