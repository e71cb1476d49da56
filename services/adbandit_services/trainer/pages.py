"""The log's pages for all of a trainer's ranks, so that each record is read and parsed once.

A rank reads the partitions that it owns. Only what was written to another partition than its
request's, as an ad server's own feedback may be, goes from one rank to another.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from adbandit.attribution.window.parsing import Parsed, ParsedBatch
from adbandit.core.errors import ConfigError, Unavailable
from adbandit.core.events import Offsets, Record, request_of
from adbandit.core.process_group import ProcessGroup
from adbandit.storage import Page
from adbandit.storage.continuity import ChainedLog
from adbandit.storage.log import Readable
from adbandit_services.trainer.ownership import Ownership
from adbandit_services.trainer.quarantine import is_large

_USUAL_START = re.compile(rb'{"type":"\w+","format":1,"time":[\d.]+,"request_id":"([ !#-\[\]-~]*)"')
"""Of an event that a ranker has written, for an id in plain ASCII."""


class Pages:
    """Its calls that read are collectives. They give each rank the records that it owns."""

    def __init__(self, process_group: ProcessGroup, kafka: bool = False) -> None:
        self.process_group, self._checked = process_group, process_group.size == 1
        self._ownership = Ownership(process_group, kafka) if process_group.size > 1 else None
        self._page: tuple[Offsets, Page] | None = None
        self._parsed: tuple[Sequence[Record], Parsed] | None = None
        self._fetched: tuple[Offsets, Page] | None = None
        """With several ranks, what was done ahead: a page, its events, and a part of the next."""

    def check(self, log: Readable) -> None:
        if self._checked:
            return
        with self.process_group.together():
            first, *others = self.process_group.all_gather(list(log.bounds()))
        self._checked = all(set(first) & set(names) for names in others)
        if not self._checked:
            raise ConfigError(
                "the workers have different event logs: on several machines, give all of them "
                "the same `log = kafka://...`"
            )

    def next(
        self, log: Readable, offsets: Offsets, limit: int, most: Offsets | None = None
    ) -> Page:
        """From these offsets on, and up to `most`."""
        most = most or {}
        if self._page and self._page[0] == offsets:
            page = self._page[1]
            if all(page.offsets.get(name, 0) <= end for name, end in most.items()):
                return page
        fetched, self._fetched = self._fetched, None
        ready = fetched[1] if fetched and fetched[0] == offsets else None
        with self.process_group.together():
            page = self._agreed(ready or self._own(log, offsets, None, limit), most)
        if page.down or not page.count:
            self.clear()
        elif self._ownership is not None:
            self._page = offsets, page
        return page

    def between(self, log: Readable, offsets: Offsets, until: Offsets, limit: int) -> Page:
        with self.process_group.together():
            return self._agreed(self._own(log, offsets, until, limit), {})

    def fetch(self, log: Readable, offsets: Offsets, limit: int) -> None:
        """This rank reads its part of a page for a later `next`, and waits for no other."""
        if not any(known and known[0] == offsets for known in (self._page, self._fetched)):
            with suppress(Unavailable):  # `next` will tell
                self._fetched = offsets, self._own(log, offsets, None, limit)

    def parsed(self, page: Page, click_window: float) -> ParsedBatch:
        known = self._parsed and self._parsed[0] == page.records and self._parsed[1]
        found = known or Parsed(page.records, click_window)
        if self._ownership is not None:
            self._parsed = page.records, found
        return ParsedBatch(page.records, page.behind, parsed=found)

    def clear(self) -> None:
        self._page = self._parsed = self._fetched = None

    def _own(self, log: Readable, offsets: Offsets, until: Offsets | None, limit: int) -> Page:
        idle = self._ownership is not None and not self._ownership
        if idle and not isinstance(log, ChainedLog):
            return Page([])
        # Each page has a fixed cost, and with several ranks some thirty collectives.
        size = limit * (2 if self._ownership is None else max(self.process_group.size, 4))
        return log.read(offsets, until, size, self._ownership)

    def _agreed(self, own: Page, most: Offsets) -> Page:
        """The embedded log may grow between two ranks' reads, so the shortest counts."""
        told = self.process_group.all_gather(vars(replace(own, records=[])))
        parts = [Page(**one) for one in told]
        # Ranks that have read the same partition have seen the same lag and losses.
        distinct = {frozenset(part.offsets): part for part in parts}.values()
        expired = sum(part.expired for part in distinct)
        ends: Offsets = {}
        for part in parts:
            for name, end in part.offsets.items():
                ends[name] = min(end, ends.get(name, end), end if expired else most.get(name, end))
        cut = {name for part in parts for name, end in part.offsets.items() if end > ends[name]}
        records = own.records
        if cut:
            records = [one for one in records if one.offset < ends[one.partition]]
        page = Page(
            records,
            frozenset(cut).union(*(part.behind for part in parts)),
            ends,
            sum(part.lag for part in distinct) + len(own.records) - len(records),
            expired,
            frozenset().union(*(part.down for part in parts)),
        )
        return page if self._ownership is None else self._delivered(page, self._ownership)

    def _delivered(self, page: Page, ownership: Ownership) -> Page:
        parts: list[list[Record]] = [[] for _ in range(self.process_group.size)]
        if ownership.has_all:
            parts[self.process_group.rank] = list(page.records)
        else:
            owners = ownership.owners(list(map(_request_of, page.records)))
            for record, owner in zip(page.records, owners.tolist(), strict=True):
                parts[owner].append(record)
        found = self.process_group.all_to_all([(len(page.records), part) for part in parts])
        own, others = parts[self.process_group.rank], [part for _, part in found]
        if arrived := [Record(*one) for part in others if part is not own for one in part]:
            own = sorted([*own, *arrived], key=attrgetter("offset"))
        return replace(page, records=own, elsewhere=sum(count for count, _ in found) - len(own))


def _request_of(record: Record) -> str:
    """A large event is decoded only once the quarantine knows of it."""
    if usual := _USUAL_START.match(record.value):
        return usual[1].decode()
    return request_of(record, quickly=is_large(record))
