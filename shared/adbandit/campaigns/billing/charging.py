"""Billing a batch of events: add each to its request's history, and settle what that changes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection
from xxhash import xxh3_128_digest

from adbandit.campaigns.billing import kept
from adbandit.campaigns.billing.history import (
    HISTORIES,
    Answer,
    Billed,
    Due,
    Heard,
    History,
    Report,
    Windows,
    history_at,
    history_of,
)
from adbandit.campaigns.billing.ledger import Ledger
from adbandit.campaigns.billing.orders import Orders
from adbandit.campaigns.days import HOUR
from adbandit.campaigns.store.bulk import upsert
from adbandit.campaigns.store.tables import histories
from adbandit.campaigns.tokens import Tokens, Win, wins_of
from adbandit.core.events import DecisionEvent, FeedbackEvent, OrderEvent, TrafficEvent, happened

_DEAREST = 1e9  # beyond any bid
_EARLIEST = -1e10  # well after the first date that Python has
_TIMES = msgspec.msgpack.Decoder(list[float])


class Arrival(NamedTuple):
    """An impression, click or conversion that is new, and how long after its auction it came."""

    campaign: str
    kind: str
    delay: float


class Charging:
    def __init__(self, ledger: Ledger, tokens: Tokens, windows: Windows) -> None:
        self._ledger, self._tokens, self._windows = ledger, tokens, windows
        self.arrivals: list[Arrival] = []
        self.unbilled = 0
        """Events that could not be traced to an auction or a campaign."""

    def charge(self, db: Connection, given: Sequence[TrafficEvent], expired: float) -> None:
        """Histories that were due to go before `expired` may be gone."""
        orders, events = Orders(self._windows), list[DecisionEvent | FeedbackEvent]()
        for event in given:
            if isinstance(event, OrderEvent):
                orders.add_order(event, self._tokens.user(event.user_id))
            else:
                events.append(event)
        keys = [xxh3_128_digest(event.request_id.encode()) for event in events]
        requests = kept.read(db, keys, HISTORIES)
        touched: dict[int, History] = {}
        heard: dict[int, tuple[History, bytes, str]] = {}
        for key, event in zip(keys, events, strict=True):
            if history := self._add(requests[key], event, expired):
                touched[id(history)] = history
                if history.heard:
                    heard[id(history)] = history, key, event.request_id
        for named in heard.values():
            orders.add_clicks(*named)
        touched |= {id(one): one for one in orders.attribute(db, requests, expired)}
        bills: list[tuple[Billed, Due | None]] = []
        for one in touched.values():
            if one.is_new_and_free(self._windows) and self._ledger.count_free(one.answers[0].wins):
                one.counted = True
            else:
                bills += self._bills(one)
        rows = orders.rows + self._find_repeats(db, bills)
        # Credits come first, as they make room in the budgets.
        for bill, due in sorted(bills, key=lambda pair: pair[1].click_time if pair[1] else 0.0):
            self._settle(db, bill, due)
        for key, own in requests.items():
            if len(own) == 1:  # as nearly all are
                rows.append(kept.row(key, own, own[0].expires(self._windows), own[0].unmatched()))
            elif own:
                ends = [one.expires(self._windows) for one in own]
                left = [one for one, end in zip(own, ends, strict=True) if end >= expired] or own
                rows.append(kept.row(key, left, max(ends), sum(one.unmatched() for one in left)))
        upsert(db, histories, rows)

    def expire(self, db: Connection, now: float, most: int) -> None:
        self.unbilled += kept.expire(db, now, most)

    def _add(
        self, own: list[History], event: DecisionEvent | FeedbackEvent, expired: float
    ) -> History | None:
        # What was billed of an older auction may be forgotten, and would be billed again.
        oldest = max(expired - self._windows.chargeable, _EARLIEST)
        if isinstance(event, DecisionEvent):
            wins = wins_of(event, user := self._tokens.user(event.user_id))
            if event.time < oldest or not _possible(event, wins):
                self.unbilled += sum(win.bid_per == "impression" for win in wins)
                return None
            ads = [ad.id for ad in event.ads]
            history = history_at(own, event.time, self._windows)
            asked = event.time, event.digest, event.attempt
            history.add_answer(Answer(*asked, ads, wins, user, event.confirming is True))
            return history
        win = None
        if event.token:
            request_id, win = self._tokens.open(event.token) or (None, None)
            named = win and (request_id, win.ad_id) == (event.request_id, event.ad_id)
            if not win or not named or win.time < oldest:
                self.unbilled += 1
                return None
        purchase = event.value if event.order_id is None else event.order_id
        report = Report(event.time, happened(event), self._tokens.user(event.user_id or None))
        heard = Heard(
            *(event.event, event.ad_id, event.attempt, purchase, win),
            *(report.happened, report.received, event.value, report),
        )
        history = history_at(own, win.time, self._windows) if win else history_of(own, heard)
        history.add_feedback(heard)
        return history

    def _bills(self, history: History) -> Iterable[tuple[Billed, Due | None]]:
        if history.counted:
            history.counted = False
            for opened in filter(None, map(self._ledger.open, history.answers[0].wins)):
                opened.impressions, history.billed[opened.win.ad_id] = 1, opened
        dues = history.due(self._windows)
        for ad, bill in list(history.billed.items()):
            due = dues.get(ad)
            # Another try's price replaces this one's, unless feedback has already fixed that.
            fixed = bill.clicks or (bill.conversions and bill.cost)
            if due is None or (due.win != bill.win and not fixed):
                yield history.billed.pop(ad), None
        for ad, due in dues.items():
            if found := history.billed.get(ad) or self._ledger.open(due.win):
                history.billed[ad] = found
                yield found, due
            else:  # the database was restored to a time before the campaign
                self.unbilled += 1

    def _find_repeats(
        self, db: Connection, bills: list[tuple[Billed, Due | None]]
    ) -> list[kept.Row]:
        """Mark new clicks within an hour of a paid one by that user on that ad. Returns rows."""
        new, undone = [], []
        for bill, due in bills:
            if due and due.clicked is not None and bill.repeat is None and due.clicker:
                bill.click_time, bill.clicker = due.click_time, due.clicker
                new.append(bill)
            elif due is None and bill.repeat is False:
                undone.append(bill)
        paid = kept.read(db, list(map(_clicker, new + undone)), _TIMES)
        for bill in undone:  # a click that is credited makes no later one free
            key = _clicker(bill)
            paid[key] = [t for t in paid[key] if t != bill.click_time]
        for bill in sorted(new, key=lambda bill: bill.click_time):
            key, time = _clicker(bill), bill.click_time
            bill.repeat = any(abs(time - other) < HOUR for other in paid[key])
            if not bill.repeat:
                paid[key] = [*(t for t in paid[key] if t > time - self._windows.kept), time]
        span = self._windows.kept
        return [kept.row(key, times, max(times, default=0) + span) for key, times in paid.items()]

    def _settle(self, db: Connection, bill: Billed, due: Due | None) -> None:
        shown, clicked, converted = bill.impressions, bill.clicks, bill.conversions
        self._ledger.settle(db, bill, due)
        if due is None:
            return
        if bill.win.bid_per == "impression" and bill.impressions > shown:
            self._arrive(bill.win, "impression", due.shown)
        if bill.win.bid_per == "click" and bill.clicks > clicked:
            self._arrive(bill.win, "click", due.clicked)
        if bill.conversions > converted:
            self._arrive(bill.win, "conversion", due.converted)

    def _arrive(self, win: Win, kind: str, time: float | None) -> None:
        assert time is not None
        self.arrivals.append(Arrival(win.campaign, kind, time - win.time))


def _clicker(bill: Billed) -> bytes:
    """The key of one user's clicks on one ad."""
    return xxh3_128_digest((bill.clicker or bill.win.user) + bill.win.ad_id.encode(), 1)


def _possible(decision: DecisionEvent, wins: list[Win]) -> bool:
    """No ranker writes any other. It could not be stored, and would stop all billing for good."""
    fits = -(2**63) <= (decision.digest or 0) < 2**64
    return fits and all(0 <= win.price <= _DEAREST for win in wins)
