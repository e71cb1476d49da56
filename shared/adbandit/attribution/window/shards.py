"""All ranks' shards as one click window. Every method is a collective.

Rank 0's arguments count, and it gets the results. The other ranks get none.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import msgspec
import numpy as np

from adbandit.attribution.watermark import Reading
from adbandit.attribution.window.facts import FeedbackSummary
from adbandit.attribution.window.shard import Changes, News, Shard
from adbandit.core.arrays import Array, Ints
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.core.events import Batch, OffersEvent, Offsets, Record
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.core.texts import Texts

T = TypeVar("T")


class Courier(Protocol):
    """Adds to each rank's rows what that rank can work out for rank 0."""

    def wait(self) -> None:
        """Rank 0's own work, while the others work out their rows."""

    def pack(self, rows: Outcomes) -> object: ...
    def unpack(self, rows: Outcomes, packed: Any) -> Outcomes: ...


class Shards:
    def __init__(self, own: Shard, process_group: ProcessGroup, courier: Courier | None) -> None:
        self.own, self._group, self._courier = own, process_group, courier

    def store(self, batch: Batch, read: Offsets) -> list[News]:
        """Each rank gives its own batch. If the one disk is full, it can be tried again."""
        try:
            news = self.own.store(batch, self._group.broadcast(read))
        except Unavailable as error:
            if self._group.size == 1:
                raise
            raise AdbanditError(str(error)) from None  # the others have stored their part
        found = self._group.gather(news)
        return [news, *map(_news, found[1:])] if found else []

    def changes(
        self, exposed: dict[int, int], buckets: Sequence[int], meanwhile: Callable[[], None]
    ) -> Iterator[list[Changes]]:
        """`meanwhile` is work for all ranks, once rank 0 has the first changes to work on."""

        def pack(part: Changes) -> object:
            extra = self._courier and self._courier.pack(part.rows)
            return part.rows.compact(), *part[1:], extra

        def unpack(sent: Any) -> Changes:
            columns, facts, tally, lags, early, extra = sent
            rows = _unpacked(columns)
            rows = self._courier.unpack(rows, extra) if self._courier else rows
            return Changes(rows, FeedbackSummary(*facts), Counter(tally), lags, early)

        own = self.own.changes(*self._group.broadcast((exposed, buckets)))
        if self._courier and self._group.size > 1 and not self._group.rank:
            self._courier.wait()
        return self._in_turns(own, pack, unpack, meanwhile)

    def recall(self, keys: Ints) -> Iterator[Outcomes]:
        """Those of these impressions that the window holds, with no counts."""
        if len(keys := self._group.broadcast(keys)):
            parts = self._in_turns(self.own.recall(keys), Outcomes.compact, _unpacked)
            yield from map(Outcomes.join, parts)

    def holds(self, keys: Ints) -> Array:
        held = np.zeros(len(keys), bool)
        if len(asked := self._group.broadcast(keys)):
            for found in self._group.gather(self.own.holds(asked)):
                held |= found
        return held

    def turn_segments(self, start: bool, drop: int, buckets: Sequence[int]) -> bool:
        """Perhaps starts one, and drops so many with their buckets. Returns whether any went."""
        start, drop, buckets = self._group.broadcast((start, drop, buckets))
        if start:
            self.own.start_segment()
        if drop:
            self.own.drop_segments(drop, buckets)
        return bool(drop)

    def _in_turns(
        self,
        own: Iterator[T],
        pack: Callable[[T], object],
        unpack: Callable[[Any], T],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Iterator[list[T]]:
        """One part of each rank at a time, which bounds the memory."""
        group, part, first = self._group, next(own, None), True
        while True:
            coming = next(own, None)
            packed = pack(part) if group.rank and part is not None else None
            more = coming is not None
            found = group.all_to_all([(more, packed), *[(more, None)] * (group.size - 1)])
            if first:
                meanwhile()
            parts = [unpack(sent) for _, sent in found if sent is not None]
            if not group.rank and (parts := parts if part is None else [part, *parts]):
                yield parts
            if not any(more for more, _ in found):
                return
            part, first = coming, False


def _news(sent: Any) -> News:
    news = News(*sent)
    return news._replace(
        reading=Reading(*news.reading),
        tally=Counter(news.tally),
        rejects=[(Record(*record), reason) for record, reason in news.rejects],
        offers=[(Record(*at), msgspec.convert(sums, OffersEvent)) for at, sums in news.offers],
    )


def _unpacked(sent: Any) -> Outcomes:
    texts = {name: Texts(**one) for name, one in sent.items() if isinstance(one, dict)}
    return Outcomes(**sent | texts)
