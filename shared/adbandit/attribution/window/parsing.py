"""Decoding a batch of log records into columns, and into the payloads that the window stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.attribution.window.columns import Decisions, firsts_of
from adbandit.attribution.window.scanning import Scanner, Table, extended, padded
from adbandit.attribution.window.segments import Block
from adbandit.attribution.window.trimming import is_small, trim
from adbandit.core import events
from adbandit.core.arrays import Floats, Ints
from adbandit.core.errors import FormatError
from adbandit.core.events import (
    Batch,
    DecisionEvent,
    Event,
    FeedbackEvent,
    OffersEvent,
    Offsets,
    OrderEvent,
    Record,
)
from adbandit.core.forgetting import groups_of
from adbandit.core.outcomes import (
    impression_key,
    impression_keys,
    request_key,
    request_keys,
    user_hash,
    user_hashes,
)
from adbandit.core.users import SPARE_BITS

CONFIRMATION, CLICK, DISMISSAL, CONVERSION, RETRACTION = range(5)
_KINDS = {"impression": CONFIRMATION, "click": CLICK, "dismiss": DISMISSAL}
_KINDS |= {"conversion": CONVERSION, "retract": RETRACTION}
# The window keeps feedback under its impression's key, XOR one of these.
KIND_KEYS = np.arange(1, len(_KINDS) + 1)
FEEDBACK = np.dtype(
    [(name, "<f8") for name in ("received", "happened", "position", "price", "user")]
)
"""NaN stands for what was not given. The user is a `short_user`."""
ITEM = np.dtype(
    [("shopper", "<i8"), ("ticket", "<i8")]
    + [(name, "<f8") for name in ("received", "happened", "value")]
)
"""One product of an order."""
PURCHASE = np.dtype(
    [("key", "<i8"), ("ticket", "<i8")]  # its order, or else its value, as a hash
    + [(name, "<f8") for name in ("received", "happened", "price", "value")]
)
RETRACTED = np.dtype([("key", "<i8"), ("request", "<i8"), ("received", "<f8")])
"""The key is that of the request, where the whole of it is taken back."""
SPARE_WINDOWS = 0.25  # kept beyond the one, to tell a late click from an unknown one
LEAST_SKEW = 60.0  # seconds; clocks that differ by less are not worth a warning

_NUMBERS = ("time", "event", "timestamp", "position", "price", "value")
_FEEDBACK = Scanner(
    FeedbackEvent, ("request_id", "ad_id", "user_id", "order_id", "attempt", *_NUMBERS)
)
_KIND_OF = np.array([_KINDS[name] for name in _FEEDBACK.choices("event")])


class Parsed:
    """A batch of records, each with the time that we believe."""

    def __init__(self, records: Sequence[Record], click_window: float) -> None:
        """An event dated well after the log took it gets the log's time."""
        self.offers: list[tuple[Record, OffersEvent]] = []
        self.malformed: list[tuple[Record, str]] = []
        self.trimmed = 0
        self.skews: dict[str, float] = {}
        self._times = np.full(len(records), np.nan)
        """Of the records that show how far traffic has come."""
        decisions, (places, feedback), orders = self._decode(records)
        self._times[decisions.places] = decisions.slates.numbers["time"]
        self._times[places] = feedback.numbers["time"]
        logged = np.array([record.time for record in records], float)
        times = self._believed(logged, max(SPARE_WINDOWS * click_window, LEAST_SKEW))
        self._note_ends(records, times)
        self.decision_times = np.column_stack([times, logged])[decisions.places]
        """When each was made, and when the log took it."""
        self.decision_payloads = decisions.slates.texts["payload"]
        self.impressions = decisions.impressions(times[decisions.places])
        self._add_feedback(feedback, times[places])
        groups = groups_of(self.impressions.rows.user[firsts_of(self.impressions.owners)])
        self.block = Block.of(self.decision_payloads, self.decision_times, groups, self.feedback)
        items = (self._items(event, times.item(place)) for place, event in orders)
        self.items = np.array(list(chain.from_iterable(items)), ITEM)

    def _decode(
        self, records: Sequence[Record]
    ) -> tuple[Decisions, tuple[Ints, Table], list[tuple[int, OrderEvent]]]:
        """The scanners take nearly all, and msgspec the rest. Each comes with its place."""
        texts = padded([record.value for record in records])
        decisions = Decisions.scan(texts)
        (numbers, own), left = decisions.slates, np.ones(len(records), bool)
        small = is_small(numbers["ads"] * own["context"].sizes, own["payload"].sizes)
        decisions = decisions if small.all() else decisions.take(np.flatnonzero(small))
        left[decisions.places] = False
        found, feedback, _ = _FEEDBACK.scan(texts[left])
        whole = _KIND_OF[feedback.numbers["event"]] == RETRACTION
        valid = feedback.texts["ad_id"].present | whole
        places, feedback = np.flatnonzero(left)[found[valid]], feedback.take(valid)
        left[places] = False
        slates, told, orders = [], {}, []
        for place in np.flatnonzero(left).tolist():
            match event := self._decoded(record := records[place]):
                case OffersEvent():  # they say nothing of how far feedback has come
                    self.offers.append((record, event))
                case FeedbackEvent():
                    told[place] = event
                case OrderEvent():
                    self._times[place] = event.time
                    orders.append((place, event))
                case DecisionEvent():
                    self._times[place] = event.time
                    slates += (
                        [(place, event, *self._kept(event, record.value))] if event.ads else []
                    )
        if told:
            order = (places := np.append(places, list(told))).argsort()
            (feedback,) = extended([feedback], [_FEEDBACK.table_of(list(told.values()))])
            places, feedback = places[order], feedback.take(order)
        return decisions.with_events(slates), (places, feedback), orders

    def _decoded(self, record: Record) -> Event | None:
        try:
            return events.decode(record)
        except FormatError as error:
            self.malformed.append((record, str(error)))
            return None

    def _kept(self, event: DecisionEvent, payload: bytes) -> tuple[bytes, bytes | None]:
        """Its payload for the window, and its `Outcomes.offers`."""
        trimmed, offers = trim(event, len(payload)), payload if event.candidates else None
        if trimmed or event.candidates:
            bare = msgspec.structs.replace(event, candidates=None, under_reserve=msgspec.UNSET)
            payload = msgspec.json.encode(bare)
        self.trimmed += trimmed
        return payload, offers

    def _believed(self, logged: Floats, tolerance: float) -> Floats:
        times, known = self._times, logged > 0
        if (ahead := known & (logged < times - tolerance)).any():
            self.skews["ranker"] = (times - logged)[ahead].item(-1)
        self.live = times[known & ~ahead & (times >= logged - tolerance)]
        self.logged = logged[~np.isnan(times)]
        return np.where(ahead, logged, times)

    def _note_ends(self, records: Sequence[Record], times: Floats) -> None:
        self.end: Offsets = {}
        self.taken: dict[str, float] = {}
        self.times: dict[str, Floats] = {}
        names = [record.partition for record in records]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        owners = np.fromiter(map(numbers.__getitem__, names), int, len(names))
        for name, number in numbers.items():
            last = records[(own := np.flatnonzero(owners == number)).item(-1)]
            self.end[name], self.taken[name] = last.offset + 1, last.time
            if len(timed := times[own][~np.isnan(times[own])]):
                self.times[name] = timed

    def _happened(self, stamps: Floats, times: Floats, received: Floats) -> Floats:
        """`stamps` and `times` are the events' own."""
        if len(ahead := (stamps - times)[stamps > times + LEAST_SKEW]):
            self.skews["feedback"] = ahead.item(-1)
        return np.asarray(np.fmin(stamps, received))  # nothing happens after it is received

    def _items(self, event: OrderEvent, received: float) -> Iterator[tuple[float, ...]]:
        user, order = short_user(user_hash(event.user_id, "")), ticket(event.order_id, 0)
        happened = self._happened(*np.array([[event.timestamp], [event.time], [received]], float))
        for item in event.items:
            yield shopper_key(user, item.product_id), order, received, happened.item(), item.value

    def _add_feedback(self, feedback: Table, received: Floats) -> None:
        (numbers, texts), count = feedback, len(received)
        ids, users, kinds = texts["request_id"], texts["user_id"], _KIND_OF[numbers["event"]]
        keys, requests = impression_keys(ids, texts["ad_id"], np.arange(count)), request_keys(ids)
        self.withdrawn = np.flatnonzero(~texts["ad_id"].present)
        """The places, among the feedback, of that on no single ad."""
        attempts = texts["attempt"][self.withdrawn]
        keys[self.withdrawn] = list(map(attempt_key, ids[self.withdrawn], attempts))
        self.feedback_keys, self.feedback_kinds, self.feedback_requests = keys, kinds, requests
        self.feedback = own = np.empty(count, FEEDBACK)
        own["received"], own["position"] = received, numbers["position"]
        own["happened"] = self._happened(numbers["timestamp"], numbers["time"], received)
        hashes = user_hashes(users, ids) >> np.uint64(SPARE_BITS)
        own["price"], own["user"] = numbers["price"], np.where(users.sizes, hashes, np.nan)
        abandons = (texts["ad_id"].sizes == 0) & (texts["attempt"].sizes > 0)
        self.retracts = (kinds == RETRACTION) & ~abandons
        """Which of the feedback does. An abandoned attempt is no retraction."""
        sold = np.flatnonzero(kinds == CONVERSION)
        self.purchases = bought = np.empty(len(sold), PURCHASE)
        bought["key"], bought["value"] = keys[sold], np.nan_to_num(numbers["value"][sold]) + 0.0
        bought["ticket"] = list(map(ticket, texts["order_id"][sold], bought["value"].tolist()))
        for name in ("received", "happened", "price"):
            bought[name] = own[name][sold]


@dataclass(frozen=True)
class ParsedBatch(Batch):
    """One that was parsed beforehand, perhaps for several arms."""

    parsed: Parsed = field(kw_only=True)


def subject(event: FeedbackEvent) -> int:
    """The key of its impression, or else of what it takes back."""
    if event.ad_id is not None:
        return impression_key(event.request_id, event.ad_id)
    return attempt_key(event.request_id, event.attempt)


def attempt_key(request_id: str, attempt: str | None) -> int:
    return request_key(request_id if attempt is None else f"{request_id}\0{attempt}")


def ticket(order_id: str | None, value: float) -> int:
    return xxh3_64_intdigest(f"{order_id}:{'' if order_id else float(value)}".encode()) - 2**63


def short_user(hashed: int) -> int:
    """As much of a `user_hash` as a float holds."""
    return hashed >> SPARE_BITS


def shopper_key(user: int, product_id: str) -> int:
    """Of one `short_user` and one product: what a click and an order must have in common."""
    return xxh3_64_intdigest(product_id.encode(), user) - 2**63
