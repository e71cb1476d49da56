"""The biller: events in, lines of the ledger and a plan out. It is given its events and its clock.

Each turn is one transaction, which also stores how far the log was read.
"""

import math
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection

from adbandit.campaigns.billing.charging import Charging
from adbandit.campaigns.billing.history import Windows
from adbandit.campaigns.billing.ledger import Ledger
from adbandit.campaigns.billing.losses import Losses
from adbandit.campaigns.campaign import Directory
from adbandit.campaigns.days import Calendar
from adbandit.campaigns.pacing.pacer import Pacer
from adbandit.campaigns.plan import LOST, Plan, unpacked
from adbandit.campaigns.store.changes import follow
from adbandit.campaigns.store.database import (
    BILLER,
    PACER,
    PLAN,
    SECRET,
    Database,
    get_state,
    lock_state,
    set_state,
)
from adbandit.campaigns.tokens import Tokens
from adbandit.core.config import Settings
from adbandit.core.errors import FormatError, Unavailable
from adbandit.core.events import Event, OffersEvent, Offsets, SpendEvent, TrafficEvent

_EXPIRED_A_TURN = 2000  # histories, besides two for each new event
_BACKLOG_SECONDS = 60.0
_QUARTER = 900.0  # in every time zone, days begin at a multiple of it


class Progress(msgspec.Struct):
    """How far the log has been billed, and by whom."""

    holder: str = ""
    """Empty once the biller has stopped of its own accord."""
    offsets: Offsets = {}
    taken: dict[str, float] = {}
    """For each partition, when the log took the last record that was read."""
    expired: float = -1e18
    """Histories that were due to go before this time may be gone."""
    unbilled: int = 0


@dataclass
class Turn:
    """What one turn billed, for the metrics."""

    charged: float = 0.0
    credited: float = 0.0
    given_away: float = 0.0
    unbilled: int = 0


class Superseded(Unavailable):
    """Another biller has taken over, or the database was restored."""


def read_progress(db: Connection) -> tuple[float, Progress]:
    """With a stamp that is new at each turn."""
    stamp, stored = get_state(db, BILLER)
    return stamp, msgspec.msgpack.decode(stored, type=Progress) if stored else Progress()


class Biller:
    """Making one takes over from any other. After any error, make a new one."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        clock: Callable[[], float] = time.time,
        after: float | None = None,
    ) -> None:
        """Given `after`, a stamp from `read_progress`, it takes over only from an idle biller."""
        self._database, self.clock = database, clock
        self._calendar, self.name = Calendar(settings.timezone), os.urandom(8).hex()
        with database.transaction(write=True) as db:
            self._stamp = lock_state(db, BILLER)[0]
            if after not in (None, self._stamp):
                raise Superseded("another biller is at work")
            self.progress, self.directory = read_progress(db)[1], follow(db, Directory())
            self.tokens = Tokens(get_state(db, SECRET)[1])
            self._ledger = Ledger(db, self.directory, self._calendar)
            self._charging = Charging(self._ledger, self.tokens, Windows.of(settings))
            self._losses = Losses(db, self.directory, self._calendar.day(clock()).name)
            self._pacer = Pacer(self.directory, self._calendar, get_state(db, PACER)[1])
            self.progress.holder = self.name
            self._sign(db)

    def bill(
        self,
        events: Sequence[Event],
        read_until: float | None,
        posted: float | None = None,
        logged: Sequence[float] = (),
    ) -> Turn:
        """Set `progress.offsets` first. The log has no unread event from before `read_until`.

        `logged` says when the log took each event.
        """
        with self._turn() as db:
            self._stamp = math.nan  # should this turn fail, its sums are not the database's
            now, charging, progress = self.clock(), self._charging, self.progress
            if (today := self._calendar.day(now).name) != self._losses.day:
                self._losses = Losses(db, self.directory, today)
            billable = defaultdict[float | None, list[TrafficEvent]](list)
            dates = self._dates(logged or [now] * len(events), now)
            for event, date in zip(events, dates, strict=True):
                if isinstance(event, SpendEvent):
                    self._hear(event, now)
                elif not isinstance(event, OffersEvent):
                    billable[date].append(event)
            for date in sorted(billable, key=lambda date: date or math.inf):
                charging.charge(db, billable[date], progress.expired)
                at = date or (self.clock() if posted is None else posted)
                self._ledger.post(db, at, gather=posted is None)
            self._ledger.post_waiting(db, now)
            self._losses.write(db)
            if read_until is not None:
                # By the log's clock too, so that one wrong clock cannot make it forget a charge.
                progress.expired = min(read_until, max(progress.taken.values(), default=math.inf))
                charging.expire(db, progress.expired, _EXPIRED_A_TURN + 2 * len(events))
            progress.unbilled += charging.unbilled
        return self._tell_the_pacer(now)

    def plan(self, publish: bool = True) -> Plan:
        """Call it only while the log is read up to date, or it would allow what is spent."""
        with self._turn() as db:
            now = self.clock()
            today = self._ledger.spent(db, self._calendar.day(now).name)
            plan = self._pacer.plan(now, today, self._ledger.spent(db))
            if publish:
                set_state(db, PLAN, self._stamp, msgspec.msgpack.encode(plan))
        return plan

    def save(self, stopping: bool = False) -> int:
        """Store what pacing has learnt, and return its size. No bill depends on that."""
        with self._turn() as db:
            set_state(db, PACER, 0, state := self._pacer.dump())
            if stopping:
                self._losses.write(db, None)
                self.progress.holder = ""
        return len(state)

    @contextmanager
    def _turn(self) -> Iterator[Connection]:
        with self._database.transaction(write=True) as db:
            ours = lock_state(db, BILLER)[0] == self._stamp
            if not ours or follow(db, self.directory) is not self.directory:
                raise Superseded("another biller has taken over, or the database was restored")
            yield db
            self._sign(db)

    def _dates(self, logged: Sequence[float], now: float) -> list[float | None]:
        """A backlog is posted under the time that the log took it, and the rest (None) at once.

        So what is billed again after a restore does not turn up in a later statement too.
        """
        least, recent = max(self.progress.expired, 1.0), now - _BACKLOG_SECONDS
        if min(logged, default=now) >= recent:
            return [None] * len(logged)
        times = [min(max(time, least), now) for time in logged]
        firsts = {time // _QUARTER: time for time in sorted(times, reverse=True)}
        return [firsts[time // _QUARTER] for time in times]

    def _sign(self, db: Connection) -> None:
        self._stamp = float(secrets.randbits(52))
        set_state(db, BILLER, self._stamp, msgspec.msgpack.encode(self.progress))

    def _hear(self, report: SpendEvent, now: float) -> None:
        with suppress(FormatError):  # the bills do not depend on it
            lost, today = unpacked(report.lost, LOST), self._calendar.day(now)
            if self._pacer.hear(report, now) and report.time >= today.start:
                self._losses.add(lost)

    def _tell_the_pacer(self, now: float) -> Turn:
        ledger, charging = self._ledger, self._charging
        self._pacer.learn(now, ledger.changes, charging.arrivals)
        turn = Turn(unbilled=charging.unbilled)
        for change in ledger.changes:
            turn.charged += max(change.spend, 0)
            turn.credited += max(-change.spend, 0)
            turn.given_away += max(change.cost - change.spend, 0)
        ledger.changes, charging.arrivals, charging.unbilled = [], [], 0
        return turn
