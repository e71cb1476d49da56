"""Turning what is due into lines of the ledger, and never beyond a budget."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from adbandit.campaigns.billing.history import Billed, Due
from adbandit.campaigns.campaign import Campaign, Directory
from adbandit.campaigns.days import Calendar
from adbandit.campaigns.schema import MILLION
from adbandit.campaigns.store import tables
from adbandit.campaigns.store.database import POSTING, lock_state, upsert
from adbandit.core.arrays import Ints

_COUNTS = ("impressions", "clicks", "conversions")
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


class Ledger:
    """Its sums follow the open transaction, so it is of no use once that has failed."""

    def __init__(self, db: Connection, directory: Directory, calendar: Calendar) -> None:
        self._directory, self._calendar = directory, calendar
        query = select(tables.totals.c["campaign", "spend"]).where(tables.totals.c.spend > 0)
        self._total = self._by_number(db.execute(query).all())
        self._daily: dict[str, Ints] = {}
        self._lines: dict[tuple[str, str, str], dict[str, float]] = {}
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
        win, campaign = (
            bill.win,
            self._directory.campaigns[self._directory.numbers[bill.win.campaign]],
        )
        shown, clicked, converted = (
            (False,) * 3 if due is None else (t is not None for t in due[1:4])
        )
        clicked, sales = clicked and not bill.repeat, due.sales if due else 0.0
        bought = {"impression": shown, "click": clicked, "conversion": converted}[win.bid_per]
        cost = round(win.price * MILLION) * bought
        counts = shown - bill.impressions, clicked - bill.clicks, converted - bill.conversions
        if not any(counts) and sales == bill.sales and cost == bill.cost:
            return
        spend = 0
        if cost != bill.cost:
            spend = self._affordable(db, campaign, bill, cost) if cost else -bill.charged
            self.spent(db)[campaign.number] += spend
            self.spent(db, bill.day)[campaign.number] += spend
        line = self._lines.setdefault((bill.day, bill.advertiser, campaign.id), defaultdict(int))
        for name, count in zip(_COUNTS, counts, strict=True):
            line[name] += count
        if cost != bill.cost or sales != bill.sales or counts[2]:
            line["charged" if spend > 0 else "credited"] += abs(spend)
            line["given_away"] += cost - bill.cost - spend
            line["sales"] += sales - bill.sales
            amounts = spend / MILLION, (cost - bill.cost) / MILLION, counts[2], sales - bill.sales
            self.changes.append(Change(campaign.number, win.arm, bill.day, *amounts))
        bill.impressions, bill.clicks, bill.conversions = int(shown), int(clicked), int(converted)
        bill.sales, bill.cost, bill.charged = sales, cost, bill.charged + spend

    def post(self, db: Connection, now: float) -> None:
        """Write what was settled: a line for each campaign and day, and the running sums."""
        lines, self._lines = self._lines, {}
        if not lines:
            return
        posted = max(now, lock_state(db, POSTING)[0])  # after any statement that was given out
        ledger, totals, days = [], [], []
        for (day, advertiser, campaign), line in lines.items():
            counts = {"campaign": campaign} | {name: line[name] for name in _COUNTS}
            money = {name: line[name] for name in ("charged", "credited")}
            spend = line["charged"] - line["credited"]
            ledger.append(counts | money | {"posted": posted, "day": day, "advertiser": advertiser})
            rest = {name: float(line[name]) for name in ("sales", "given_away")}
            totals.append(counts | rest | {"spend": spend})
            if spend:
                days.append({"day": day, "campaign": campaign, "spend": spend})
        db.execute(tables.lines.insert(), ledger)
        upsert(db, tables.totals, totals, add=True)
        upsert(db, tables.daily_spend, days, add=True)
        for day in sorted(self._daily)[:-_DAYS_IN_MEMORY]:
            del self._daily[day]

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
