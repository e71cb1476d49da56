"""Reading the log with several workers, which scatter each event to the shard that owns it.

The leader has other work, so only the others read. In a backlog they keep two pages ahead of it.
"""

import pickle
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, starmap
from typing import NamedTuple

from adbandit.attribution.window.shard import shard_of
from adbandit.core.errors import ConfigError, Unavailable
from adbandit.core.events import Offsets, Record
from adbandit.core.forgetting import Forgotten
from adbandit.core.workers.process_group import ProcessGroup
from adbandit.storage import EventLog, Page, open_log
from adbandit.storage.log import PAGE_RECORDS
from adbandit_services.trainer.quarantine import is_large, place_of


class _Sorted(NamedTuple):
    page: Page
    """With only the records that the quarantine must see."""
    own: list[Record]
    others: list[bytes]


class _Inbox:
    """As `Scattered`."""

    def __init__(self, process_group: ProcessGroup, suspects: Set[str]) -> None:
        assert process_group.settings is not None
        self._process_group, self._suspects = process_group, suspects
        # The embedded log has one partition.
        reads = process_group.rank > 0 if process_group.settings.log else process_group.rank == 1
        self._log = open_log(process_group.settings) if reads else None
        self._next: tuple[Page, Offsets | None, Callable[[], _Sorted]] | None = None
        self._sorted = _Sorted(Page([]), [], [b""] * process_group.size)
        self._forgotten = Forgotten()
        self.records: Sequence[Record] = []
        self.coming: Sequence[Record] = []

    def forget(self, new: Forgotten) -> None:
        self._forgotten = Forgotten(self._forgotten.erasures, new.erasures)

    def partitions(self) -> set[str] | None:
        return set(self._log.bounds()) if self._log else None

    def fetch(self, offsets: Offsets, until: Offsets | None, limit: int) -> Page:
        if self._log:
            guess, self._next = self._next, None
            if guess and guess[0].offsets.items() <= offsets.items() and guess[1] == until:
                self._sorted = guess[2]()
            else:
                self._sorted = self._process_group.run_when_idle(
                    partial(self._read, offsets, until, limit)
                )()
            if (page := self._sorted.page).behind:
                read = partial(self._read, offsets | page.offsets, until, limit)
                self._next = page, until, self._process_group.run_when_idle(read)
        return self._sorted.page

    def route(self) -> None:
        parts = filter(len, self._process_group.all_to_all(self._sorted.others))
        sent = chain.from_iterable(map(pickle.loads, parts))
        self.coming = [*self._sorted.own, *starmap(Record, sent)]

    def turn(self) -> None:
        # Only now, as a user may be forgotten after a page was read ahead.
        self.records, self.coming = self._forgotten.screen(self.coming), []

    def close(self) -> None:
        if self._log:
            self._process_group.run_when_idle(self._log.close)()

    def _read(self, offsets: Offsets, until: Offsets | None, limit: int) -> _Sorted:
        assert self._log is not None
        rank = self._process_group.rank
        size = self._process_group.size
        suspects = self._suspects
        special = []
        page = self._log.read(offsets, until, limit, slice(rank - 1, None, size - 1))
        owned: list[list[Record]] = [[] for _ in range(size)]
        owner = shard_of(self._process_group)
        for record in self._process_group.pausing_for_calls(page.records):
            if is_large(record) or (suspects and place_of(record) in suspects):
                special.append(record)
            else:
                owned[owner(record)].append(record)
        own, owned[rank] = owned[rank], []
        others = [pickle.dumps(list(map(tuple, one)), 5) if one else b"" for one in owned]
        count = len(page.records) - len(special)
        return _Sorted(replace(page, records=special, scattered_count=count), own, others)


class ScatteredLog:
    """A page's scattered records last until the next read."""

    def __init__(self, process_group: ProcessGroup, log: EventLog, suspects: Set[str]) -> None:
        """`log` is the leader's own way to it."""
        self._size = process_group.size
        self._inboxes = process_group.make(_Inbox, process_group, suspects)
        self.bounds, self._checked = log.bounds, False
        self._ahead: tuple[tuple[Offsets, Offsets | None], Page] | None = None

    def read(
        self, offsets: Offsets, until: Offsets | None = None, limit: int = PAGE_RECORDS
    ) -> Page:
        if not self._checked:
            own = self.bounds().keys()
            if any(names and not names & own for names in self._inboxes.each(_Inbox.partitions)):
                raise ConfigError(
                    "the workers have different event logs: on several machines, give all of "
                    "them the same `log = kafka://...`"
                )
            self._checked = True
        ahead, self._ahead = self._ahead, None
        known = ahead[1] if ahead and ahead[0] == (offsets, until) else None
        page = known or self._fetch(offsets, until, limit)
        if page.scattered:
            self._inboxes.each(_Inbox.turn)
        if page.behind:
            with suppress(Unavailable):  # the next read will tell
                self._ahead = (page.offsets, until), self._fetch(page.offsets, until, limit)
        return page

    def forget(self, new: Forgotten) -> None:
        self._inboxes.each(_Inbox.forget, new)

    def close(self) -> None:
        self._inboxes.close()

    def _fetch(self, offsets: Offsets, until: Offsets | None, limit: int) -> Page:
        pages = self._inboxes.each(_Inbox.fetch, offsets, until, limit * self._size)
        if count := sum(page.scattered_count for page in pages):
            self._inboxes.each(_Inbox.route)
        return Page(
            [record for page in pages for record in page.records],
            frozenset().union(*(page.behind for page in pages)),
            offsets | {name: offset for page in pages for name, offset in page.offsets.items()},
            sum(page.lag for page in pages),
            sum(page.expired for page in pages),
            frozenset().union(*(page.down for page in pages)),
            scattered=self._inboxes if count else None,
            scattered_count=count,
        )
