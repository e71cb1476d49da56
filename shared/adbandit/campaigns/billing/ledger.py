"""Turning what is due into lines of the ledger, and never beyond a budget."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np
from sqlalchemy import Connection, select

from adbandit.campaigns.billing import waiting
from adbandit.campaigns.billing.history import Billed, Due
from adbandit.campaigns.campaign import Campaign, Directory
from adbandit.campaigns.days import HOUR, Calendar
from adbandit.campaigns.schema import MILLION
from adbandit.campaigns.store import tables
from adbandit.campaigns.store.bulk import Sums
from adbandit.campaigns.store.database import POSTING, lock_state
from adbandit.campaigns.tokens import Win
from adbandit.core.arrays import Ints

_DAYS_IN_MEMORY = 16
_Key: TypeAlias = tuple[float, str, str, str]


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
    weighty: bool = False
    """It has more than impressions that cost nothing."""


class Ledger:
    """Its sums follow the open transaction, so it is of no use once that has failed."""

    def __init__(self, db: Connection, directory: Directory, calendar: Calendar) -> None:
        self._directory, self._calendar = directory, calendar
        query = select(*tables.totals.c["campaign", "spend"]).where(tables.totals.c.spend > 0)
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
            query = select(*table.c["campaign", "spend"]).where(table.c.day == day)
            self._daily[day] = self._by_number(db.execute(query).all())
        self._daily[day] = self._padded(self._daily[day])
        return self._daily[day]

    def open(self, win: Win) -> Billed | None:
        """An empty bill for an impression; None if there is no such campaign."""
        if (number := self._directory.numbers.get(win.campaign)) is None:
            return None
        period = self._directory.campaigns[number].period_at(win.time)
        return Billed(win, self._calendar.day(win.time).name, period.advertiser)

    def count_free(self, wins: list[Win]) -> bool:
        """Add their impressions; or none of them, if one is of no known campaign."""
        bills = list(filter(None, map(self.open, wins)))
        if len(bills) < len(wins):
            return False
        for bill in bills:
            self._lines[bill.day, bill.advertiser, bill.win.campaign].impressions += 1
        return True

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
        line.weighty |= bool(weighty or counts[1])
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
        lines, free = dict[_Key, _Line](), list[waiting.Count]()
        since = self._gathered_at(now) if gather else now
        for (day, advertiser, campaign), line in self._lines.items():
            if line.weighty:
                lines[now, day, advertiser, campaign] = line
            else:
                free.append((since, day, advertiser, campaign, line.impressions))
        self._lines.clear()
        if gather and len(self._directory) > waiting.GROUP:
            waiting.put_off(db, free, self._directory, now)
            free.clear()
        self._write(db, lines, free)
        for day in sorted(self._daily)[:-_DAYS_IN_MEMORY]:
            del self._daily[day]

    def post_waiting(self, db: Connection, now: float) -> None:
        if len(self._directory) > waiting.GROUP:
            self._write(db, {}, waiting.take_due(db, now))

    def _write(
        self, db: Connection, lines: dict[_Key, _Line], free: Iterable[waiting.Count]
    ) -> None:
        for count in free:
            if (line := lines.get(key := count[:4])) is None:
                line = lines[key] = _Line()
            line.impressions += count[4]
        if not lines:
            return
        closed = lock_state(db, POSTING)[0]  # the end of the last statement that was given out
        ledger, totals, days = Sums(), Sums(), Sums()
        for (posted, day, advertiser, campaign), line in lines.items():
            counts = line.impressions, line.clicks, line.conversions
            spend = line.charged - line.credited
            key = max(posted, closed), day, advertiser, campaign
            ledger.add(key, (*counts, line.charged, line.credited))
            totals.add((campaign,), (*counts, line.sales, spend, line.given_away))
            if spend:
                days.add((day, campaign), (spend,))
        ledger.add_to(db, tables.lines)
        totals.add_to(db, tables.totals)
        days.add_to(db, tables.daily_spend)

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

    def _by_number(self, rows: Iterable[Sequence[Any]]) -> Ints:
        spent = np.zeros(len(self._directory), np.int64)
        for campaign, spend in rows:
            spent[self._directory.numbers[campaign]] = spend
        return spent

    def _padded(self, spent: Ints) -> Ints:
        missing = len(self._directory) - len(spent)
        return np.pad(spent, (0, missing)) if missing else spent
