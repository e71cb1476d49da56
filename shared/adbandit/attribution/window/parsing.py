"""Decoding a batch of log records into columns, and into the payloads that the window stores."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from adbandit.attribution.window.columns import ImpressionColumns
from adbandit.attribution.window.trimming import trim
from adbandit.core import events
from adbandit.core.errors import FormatError
from adbandit.core.events import (
    Batch,
    DecisionEvent,
    FeedbackEvent,
    OffersEvent,
    Offsets,
    OrderEvent,
    Record,
    SpendEvent,
)
from adbandit.core.outcomes import impression_key, request_key, user_hash
from adbandit.core.users import SPARE_BITS

CONFIRMATION, CLICK, DISMISSAL, CONVERSION, RETRACTION = range(5)
_KINDS = {"impression": CONFIRMATION, "click": CLICK, "dismiss": DISMISSAL}
_KINDS |= {"conversion": CONVERSION, "retract": RETRACTION}
# The window keeps feedback under its impression's key, XOR one of these.
KIND_KEYS = np.array(
    [
        0x2545F4914F6CDD1D,
        0x5851F42D4C957F2D,
        0x14057B7EF767814F,
        0x3C6EF372FE94F82B,
        0x6A09E667F3BCC909,
    ]
)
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

read_decision = msgspec.json.Decoder(DecisionEvent).decode
_pack_feedback = struct.Struct("<5d").pack


class Parsed:
    """A batch of records, each with the time that we believe."""

    def __init__(self, records: Iterable[Record], click_window: float) -> None:
        """An event dated well after the log took it gets the log's time."""
        tolerance = max(SPARE_WINDOWS * click_window, LEAST_SKEW)
        self._columns = ImpressionColumns()
        self.decision_times: list[tuple[float, float]] = []
        """When each was made, and when the log took it."""
        self.decision_payloads: list[bytes] = []
        self.feedback_keys: list[int] = []
        self.feedback_kinds: list[int] = []
        self.feedback_payloads: list[bytes] = []
        self.purchases: list[tuple[int, int, float, float, float, float]] = []
        self.items: list[tuple[int, int, float, float, float]] = []
        self.withdrawn: dict[int, int] = {}
        """For feedback on no single ad, by its place among the feedback: its request's key."""
        self.retractions: dict[int, tuple[int, int, float]] = {}
        """Likewise by place, as `RETRACTED`. An abandoned attempt is none."""
        self.offers: list[tuple[Record, OffersEvent]] = []
        self.malformed: list[tuple[Record, str]] = []
        self.trimmed = 0
        self.skews: dict[str, float] = {}
        self.end: Offsets = {}
        self.taken: dict[str, float] = {}
        self.times: defaultdict[str, list[float]] = defaultdict(list)
        self.logged: list[float] = []
        self.live: list[float] = []
        for record in records:
            self.end[record.partition] = record.offset + 1
            self.taken[record.partition] = record.time
            try:
                event = events.decode(record)
            except FormatError as error:
                self.malformed.append((record, str(error)))
                continue
            if isinstance(event, SpendEvent):  # the biller's
                continue
            if isinstance(event, OffersEvent):  # they say nothing of how far feedback has come
                self.offers.append((record, event))
                continue
            time = event.time
            if 0 < record.time < time - tolerance:
                self.skews["ranker"], time = time - record.time, record.time
            elif record.time > 0 and time >= record.time - tolerance:
                self.live.append(time)
            self.times[record.partition].append(time)
            self.logged.append(record.time)
            if isinstance(event, FeedbackEvent):
                self._add_feedback(event, time)
            elif isinstance(event, OrderEvent):
                self._add_order(event, time)
            elif event.ads:
                self._add_decision(event, (time, record.time), record.value)
        self.impressions = self._columns.build()

    def _add_decision(
        self, event: DecisionEvent, times: tuple[float, float], payload: bytes
    ) -> None:
        trimmed = trim(event, len(payload))
        self._columns.add(event, times[0], payload if event.candidates else None)
        if trimmed or event.candidates:
            bare = msgspec.structs.replace(event, candidates=None, under_reserve=msgspec.UNSET)
            payload = msgspec.json.encode(bare)
        self.trimmed += trimmed
        self.decision_times.append(times)
        self.decision_payloads.append(payload)

    def _happened(self, event: FeedbackEvent | OrderEvent, received: float) -> float:
        if event.timestamp is None:
            return received
        if event.timestamp > event.time + LEAST_SKEW:
            self.skews["feedback"] = event.timestamp - event.time
        return min(event.timestamp, received)  # nothing happens after it is received

    def _add_order(self, event: OrderEvent, received: float) -> None:
        user, order = short_user(user_hash(event.user_id, "")), ticket(event.order_id, 0)
        times = received, self._happened(event, received)
        self.items += [
            (shopper_key(user, item.product_id), order, *times, item.value) for item in event.items
        ]

    def _add_feedback(self, event: FeedbackEvent, received: float) -> None:
        happened = self._happened(event, received)
        user = short_user(user_hash(event.user_id, "")) if event.user_id else math.nan
        position = math.nan if event.position is None else event.position
        price = math.nan if event.price is None else event.price
        key, place = subject(event), len(self.feedback_keys)
        if event.ad_id is None:
            self.withdrawn[place] = request_key(event.request_id)
        if event.event == "retract" and (event.ad_id or not event.attempt):
            self.retractions[place] = key, request_key(event.request_id), received
        self.feedback_keys.append(key)
        self.feedback_kinds.append(_KINDS[event.event])
        self.feedback_payloads.append(_pack_feedback(received, happened, position, price, user))
        if event.event == "conversion":
            value = event.value or 0.0
            self.purchases.append(
                (key, ticket(event.order_id, value), received, happened, price, value)
            )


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
