"""The event log as several workers read it: each some partitions, for the owners of the events."""

import pickle
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import chain, starmap

from adbandit.events import Offsets, Record
from adbandit.joining.share import owner
from adbandit.stores import Page, open_log
from adbandit.stores.log import PAGE_RECORDS
from adbandit.team import Team
from adbandit_services.trainer.quarantine import is_large, place_of


class _Inbox:
    """The records of the last page that this worker owns."""

    def __init__(self, team: Team, suspects: Set[str]) -> None:
        assert team.settings is not None
        self._team = team
        # The embedded log has one partition, and is on the leader's disk.
        self._log = open_log(team.settings) if team.settings.log or not team.rank else None
        self._sorted: list[list[Record]] = []
        self._suspects = suspects

    def __iter__(self) -> Iterator[Record]:
        return chain.from_iterable(self._sorted)

    def bounds(self) -> dict[str, range]:
        assert self._log is not None
        return self._log.bounds()

    def fetch(self, offsets: Offsets, until: Offsets | None, limit: int) -> Page:
        """The page that it returns has only the records that the quarantine must see."""
        team, suspects, special = self._team, self._suspects, []
        share = slice(team.rank, None, team.size)
        page = self._log.read(offsets, until, limit, share) if self._log else Page([])
        self._sorted = [[] for _ in range(team.size)]
        for record in page.records:
            if is_large(record) or (suspects and place_of(record) in suspects):
                special.append(record)
            else:
                self._sorted[owner(record, team.size)].append(record)
        return replace(page, records=special, dealt_count=len(page.records) - len(special))

    def route(self) -> None:
        own, self._sorted[self._team.rank] = self._sorted[self._team.rank], []
        parts = [pickle.dumps(list(map(tuple, records)), 5) for records in self._sorted]
        self._sorted = [list(starmap(Record, pickle.loads(p))) for p in self._team.exchange(parts)]
        self._sorted[self._team.rank] = own

    def close(self) -> None:
        if self._log:
            self._log.close()


class DealtLog:
    """A page's dealt records last until the next read."""

    def __init__(self, team: Team, suspects: Set[str]) -> None:
        self._size, self._inboxes = team.size, team.make(_Inbox, team, suspects)

    def bounds(self) -> dict[str, range]:
        return self._inboxes.own.bounds()

    def read(
        self,
        offsets: Offsets,
        until: Offsets | None = None,
        limit: int = PAGE_RECORDS,
    ) -> Page:
        pages = self._inboxes.each(_Inbox.fetch, offsets, until, limit * self._size)
        if count := sum(page.dealt_count for page in pages):
            self._inboxes.each(_Inbox.route)
        return Page(
            [record for page in pages for record in page.records],
            frozenset().union(*(page.behind for page in pages)),
            {name: offset for page in pages for name, offset in page.offsets.items()},
            sum(page.lag for page in pages),
            sum(page.expired for page in pages),
            frozenset().union(*(page.down for page in pages)),
            dealt=self._inboxes if count else None,
            dealt_count=count,
        )

    def close(self) -> None:
        self._inboxes.close()
