"""Billing a batch of events: add each to its request's history, and settle what that changes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import Connection, bindparam, select
from xxhash import xxh3_128_digest

from adbandit.campaigns.billing.history import (
    Answer,
    Billed,
    Due,
    Heard,
    History,
    Windows,
    history_at,
    history_of,
)
from adbandit.campaigns.billing.ledger import Ledger
from adbandit.campaigns.days import HOUR
from adbandit.campaigns.store.database import upsert
from adbandit.campaigns.store.tables import histories
from adbandit.campaigns.tokens import Tokens
from adbandit.core.events import DecisionEvent, FeedbackEvent

T = TypeVar("T")
_KEYS_AT_ONCE = 2000
_HISTORIES, _TIMES = msgspec.msgpack.Decoder(list[History]), msgspec.msgpack.Decoder(list[float])
_STORED = select(histories.c["key", "value"]).where(
    histories.c.key.in_(bindparam("keys", expanding=True))
)
_EXPIRED = select(histories.c.key).where(histories.c.expires < bindparam("now"))
_EXPIRE = (
    histories.delete()
    .where(histories.c.key.in_(_EXPIRED.order_by(histories.c.expires).limit(bindparam("most"))))
    .returning(histories.c.unmatched)
)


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

    def charge(
        self, db: Connection, events: Sequence[DecisionEvent | FeedbackEvent], expired: float
    ) -> None:
        """Histories that were due to go before `expired` may be gone."""
        keys = [xxh3_128_digest(event.request_id.encode()) for event in events]
        requests = _stored(db, keys, _HISTORIES)
        touched: dict[int, History] = {}
        for key, event in zip(keys, events, strict=True):
            if history := self._add(requests[key], event, expired):
                touched[id(history)] = history
        bills = [pair for history in touched.values() for pair in self._bills(history)]
        rows = self._find_repeats(db, bills)
        # Credits come first, as they make room in the budgets.
        for bill, due in sorted(bills, key=lambda pair: pair[1].click_time if pair[1] else 0.0):
            self._settle(db, bill, due)
        for key, own in requests.items():
            if own:
                ends = [one.expires(self._windows) for one in own]
                kept = [one for one, end in zip(own, ends, strict=True) if end >= expired] or own
                rows.append(_row(key, kept, max(ends), sum(one.unmatched() for one in kept)))
        upsert(db, histories, rows)

    def expire(self, db: Connection, now: float, most: int) -> None:
        self.unbilled += sum(db.scalars(_EXPIRE, {"now": now, "most": most}))

    def _add(
        self, own: list[History], event: DecisionEvent | FeedbackEvent, expired: float
    ) -> History | None:
        # What was billed of an older auction may be forgotten, and would be billed again.
        oldest = expired - self._windows.chargeable
        if isinstance(event, DecisionEvent):
            if event.time < oldest:
                return None
            wins = [self._tokens.win(event, ad) for ad in event.ads if ad.campaign is not None]
            ads = [ad.id for ad in event.ads]
            history = history_at(own, event.time, self._windows)
            history.add_answer(Answer(event.time, event.digest, event.attempt, ads, wins))
            return history
        win = None
        if event.token:
            request_id, win = self._tokens.open(event.token) or (None, None)
            named = win and (request_id, win.ad_id) == (event.request_id, event.ad_id)
            if not win or not named or win.time < oldest:
                self.unbilled += 1
                return None
        happened = event.time if event.timestamp is None else min(event.timestamp, event.time)
        purchase = event.value if event.order_id is None else event.order_id
        heard = Heard(
            *(event.event, event.ad_id, event.attempt, purchase, win),
            *(happened, event.time, event.value),
        )
        history = history_at(own, win.time, self._windows) if win else history_of(own, heard)
        history.add_feedback(heard)
        return history

    def _bills(self, history: History) -> Iterable[tuple[Billed, Due | None]]:
        dues = history.due(self._windows)
        for ad, bill in list(history.billed.items()):
            due = dues.get(ad)
            # Another try's price replaces this one's, unless feedback has already fixed that.
            fixed = bill.clicks or bill.conversions
            if due is None or (due.win != bill.win and not fixed):
                yield history.billed.pop(ad), None
        for ad, due in dues.items():
            if found := history.billed.get(ad) or self._ledger.open(due):
                history.billed[ad] = found
                yield found, due
            else:  # the database was restored to a time before the campaign
                self.unbilled += 1

    def _find_repeats(
        self, db: Connection, bills: list[tuple[Billed, Due | None]]
    ) -> list[dict[str, Any]]:
        """Mark new clicks within an hour of a paid one by that user on that ad. Returns rows."""
        new = [
            (due.click_time, xxh3_128_digest(bill.win.user + bill.win.ad_id.encode(), 1), bill)
            for bill, due in bills
            if due and due.clicked is not None and bill.repeat is None and bill.win.user
        ]
        paid = _stored(db, [key for _, key, _ in new], _TIMES)
        for time, key, bill in sorted(new, key=lambda click: click[0]):
            bill.repeat = any(abs(time - other) < HOUR for other in paid[key])
            if not bill.repeat:
                paid[key] = [*(t for t in paid[key] if t > time - self._windows.kept), time]
        return [_row(key, times, max(times) + self._windows.kept) for key, times in paid.items()]

    def _settle(self, db: Connection, bill: Billed, due: Due | None) -> None:
        before = bill.impressions, bill.clicks, bill.conversions
        self._ledger.settle(db, bill, due)
        after = bill.impressions, bill.clicks, bill.conversions
        for kind, old, new, time in zip(
            _KINDS, before, after, due[1:4] if due else (), strict=False
        ):
            if new > old and time is not None and kind in (bill.win.bid_per, "conversion"):
                self.arrivals.append(Arrival(bill.win.campaign, kind, time - bill.win.time))


_KINDS = ("impression", "click", "conversion")


def _stored(
    db: Connection, keys: list[bytes], decoder: "msgspec.msgpack.Decoder[list[T]]"
) -> dict[bytes, list[T]]:
    found: dict[bytes, list[T]] = {key: [] for key in keys}
    keys = list(found)
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        for key, value in db.execute(_STORED, {"keys": keys[start : start + _KEYS_AT_ONCE]}):
            found[key] = decoder.decode(value)
    return found


def _row(key: bytes, value: object, expires: float, unmatched: int = 0) -> dict[str, Any]:
    encoded = msgspec.msgpack.encode(value)
    return {"key": key, "expires": expires, "unmatched": unmatched, "value": encoded}
