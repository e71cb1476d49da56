"""Turning what is due into lines of the ledger, and never beyond a budget."""

from collections import defaultdict
from collections.abc import Sequence
from operator import add
from typing import NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, select

from adbandit.campaigns.billing.history import Billed, Due
from adbandit.campaigns.campaign import Campaign, Directory
from adbandit.campaigns.days import HOUR, Calendar
from adbandit.campaigns.schema import MILLION
from adbandit.campaigns.store import tables
from adbandit.campaigns.store.bulk import upsert
from adbandit.campaigns.store.database import POSTING, lock_state
from adbandit.core.arrays import Ints

_DAYS_IN_MEMORY = 16


class Change(NamedTuple):
    """Of one impression's bill, for the pacer. A retraction's amounts are negative."""

    campaign: int
    arm: str
    day: str
    spend: float
    cost: float
    """The spend, and what was given away."""
    conversions: int
    sales: float


class _Line(msgspec.Struct, gc=False):
    impressions: int = 0
    clicks: int = 0
    conversions: int = 0
    charged: int = 0
    credited: int = 0
    sales: float = 0.0
    given_away: float = 0.0


class Ledger:
    """Its sums follow the open transaction, so it is of no use once that has failed."""

    def __init__(self, db: Connection, directory: Directory, calendar: Calendar) -> None:
        self._directory, self._calendar = directory, calendar
        query = select(tables.totals.c["campaign", "spend"]).where(tables.totals.c.spend > 0)
        self._total = self._by_number(db.execute(query).all())
        self._daily: dict[str, Ints] = {}
        self._lines = defaultdict[tuple[str, str, str], _Line](_Line)
        self.changes: list[Change] = []

    def spent(self, db: Connection, day: str | None = None) -> Ints:
        """By campaign, in millionths: on that day's auctions, or else in all."""
        if day is None:
            self._total = self._padded(self._total)
            return self._total
        if day not in self._daily:
            table = tables.daily_spend
            query = select(table.c["campaign", "spend"]).where(table.c.day == day)
            self._daily[day] = self._by_number(db.execute(query).all())
        self._daily[day] = self._padded(self._daily[day])
        return self._daily[day]

    def open(self, due: Due) -> Billed | None:
        """An empty bill for an impression; None if there is no such campaign."""
        if (number := self._directory.numbers.get(due.win.campaign)) is None:
            return None
        period = self._directory.campaigns[number].period_at(due.win.time)
        return Billed(due.win, self._calendar.day(due.win.time).name, period.advertiser)

    def settle(self, db: Connection, bill: Billed, due: Due | None) -> None:
        """Bring an impression's bill up to what is due; to nothing, after a retraction."""
        win, shown, clicked, converted, sales = bill.win, 0, 0, 0, 0.0
        if due:
            shown, converted = int(due.shown is not None), int(due.converted is not None)
            clicked, sales = int(due.clicked is not None and not bill.repeat), due.sales
        unit = win.bid_per
        bought = clicked if unit == "click" else shown if unit == "impression" else converted
        cost = round(win.price * MILLION) if bought else 0
        counts = shown - bill.impressions, clicked - bill.clicks, converted - bill.conversions
        weighty = cost != bill.cost or sales != bill.sales or counts[2]
        if not (weighty or counts[0] or counts[1]):
            return
        line = self._lines[bill.day, bill.advertiser, win.campaign]
        line.impressions += counts[0]
        line.clicks += counts[1]
        line.conversions += counts[2]
        bill.impressions, bill.clicks, bill.conversions = shown, clicked, converted
        if not weighty:
            return
        campaign, spend = self._directory.campaigns[self._directory.numbers[win.campaign]], 0
        if cost != bill.cost:
            spend = self._affordable(db, campaign, bill, cost) if cost else -bill.charged
            self.spent(db)[campaign.number] += spend
            self.spent(db, bill.day)[campaign.number] += spend
        line.charged += max(spend, 0)
        line.credited += max(-spend, 0)
        line.given_away += cost - bill.cost - spend
        line.sales += sales - bill.sales
        amounts = spend / MILLION, (cost - bill.cost) / MILLION, counts[2], sales - bill.sales
        self.changes.append(Change(campaign.number, win.arm, bill.day, *amounts))
        bill.sales, bill.cost, bill.charged = sales, cost, bill.charged + spend

    def post(self, db: Connection, now: float, gather: bool) -> None:
        """Write what was settled: a line for each campaign and day, and the running sums.

        To `gather` is to let impressions that cost nothing share a line with those of other turns.
        """
        if not self._lines:
            return
        closed = lock_state(db, POSTING)[0]  # the end of the last statement that was given out
        posted = max(now, closed)
        posted_if_free = max(self._gathered_at(now), closed) if gather else posted
        ledger, days = [], defaultdict[tuple[str, str], int](int)
        totals: dict[str, tuple[float, ...]] = {}
        for (day, advertiser, campaign), line in self._lines.items():
            counts = line.impressions, line.clicks, line.conversions
            free = not (line.clicks or line.conversions or line.charged or line.credited)
            key = posted_if_free if free else posted, day, advertiser, campaign
            ledger.append((*key, *counts, line.charged, line.credited))
            if spend := line.charged - line.credited:
                days[day, campaign] += spend
            sums = *counts, line.sales, spend, line.given_away
            totals[campaign] = (
                tuple(map(add, sums, totals[campaign])) if campaign in totals else sums
            )
        self._lines.clear()
        upsert(db, tables.lines, ledger, add=True)
        upsert(db, tables.totals, [(name, *sums) for name, sums in totals.items()], add=True)
        upsert(db, tables.daily_spend, [(*key, spend) for key, spend in days.items()], add=True)
        for day in sorted(self._daily)[:-_DAYS_IN_MEMORY]:
            del self._daily[day]

    def _gathered_at(self, now: float) -> float:
        """A span grows with the campaigns, or the ledger would gain a line for each impression."""
        span = min(len(self._directory) // 10 * 5, HOUR)  # about two lines a second
        start = self._calendar.day(now).start
        return start + (now - start) // span * span if span else now

    def _affordable(self, db: Connection, campaign: Campaign, bill: Billed, cost: int) -> int:
        if not campaign.ran_at(bill.win.time):
            return 0
        # A day keeps the budget that it ended with.
        day_end = np.nextafter(self._calendar.day(bill.win.time).end, 0)
        daily = campaign.period_at(day_end).daily_budget - self.spent(db, bill.day)[campaign.number]
        total = campaign.total_budget - self.spent(db)[campaign.number]
        return max(min(cost, int(daily), int(total)), 0)

    def _by_number(self, rows: Sequence[tuple[str, int]]) -> Ints:
        spent = np.zeros(len(self._directory), np.int64)
        for campaign, spend in rows:
            spent[self._directory.numbers[campaign]] = spend
        return spent

    def _padded(self, spent: Ints) -> Ints:
        missing = len(self._directory) - len(spent)
        return np.pad(spent, (0, missing)) if missing else spent
