"""What the event log holds: JSON objects for decisions, feedback, orders and rankers' sums."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec

from adbandit.core.errors import FormatError
from adbandit.core.wire.schema import MAX_MONEY, MAX_POSITION, Feedback, FeedbackKind, Unit
from adbandit.core.wire.validation import UNREADABLE, parse_event

FORMAT = 1
NO_FEATURES = msgspec.Raw(b"{}")

Offsets: TypeAlias = dict[str, int]
"""For each partition, the offset of the next record to read. An absent one starts at its oldest."""

_Time = Annotated[float, msgspec.Meta(ge=-1e11, le=1e11)]
_Position = Annotated[int, msgspec.Meta(ge=0, le=MAX_POSITION)]
_Money = Annotated[float, msgspec.Meta(ge=0, le=MAX_MONEY)]


class Message(NamedTuple):
    """An event on its way to the log. The key is its request id and picks the partition."""

    key: str
    value: bytes


class Record(NamedTuple):
    """An event read from the log. `time` is when the log took it."""

    partition: str
    offset: int
    value: bytes
    time: float


@dataclass(frozen=True)
class Batch:
    """Records in offset order within each partition, and the partitions that have more waiting."""

    records: Sequence[Record]
    behind: frozenset[str] = frozenset()


# Not `NO_FEATURES` itself, or `omit_defaults` would leave an ad's empty features out of the log.
_ALWAYS_WRITTEN = msgspec.Raw(b"{}")


class ServedAd(msgspec.Struct, omit_defaults=True, gc=False):
    """An ad in a logged slate. Features stay raw JSON, so any later encoder can learn from them."""

    id: str
    position: _Position
    bid: float
    ctr: float
    uncertainty: float
    score: float
    propensity: float
    price: float
    features: msgspec.Raw = _ALWAYS_WRITTEN
    bid_per: Unit | None = None
    """None is per click."""
    cvr: float | None = None
    campaign: str | None = None
    value: _Money | None = None
    """For the ad of a campaign: what the request said that a sale is worth."""


class LoggedCandidate(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    bid: float
    features: msgspec.Raw = _ALWAYS_WRITTEN
    bid_per: Unit | None = None
    boost: float | None = None
    group: str | None = None
    ahead: float | None = None
    """How many more auctions it was expected to enter."""
    ctr: float | None = None
    uncertainty: float | None = None
    cvr: float | None = None


class DecisionEvent(msgspec.Struct, tag="decision", kw_only=True, gc=False):
    """A slate that was served. Shadow calls are not logged."""

    format: int = FORMAT
    time: _Time
    request_id: str
    user_id: str | None = None
    arm: str
    model_version: int
    randomized: bool = False
    split: str = ""
    """Names the arms and shares that were in force. An A/B verdict covers one split."""
    assigned: bool = False
    """The caller named the arm."""
    digest: int | None = None
    """Hashes the context and the candidates' ids, if the caller chose the id, to spot a retry."""
    attempt: str | None = None
    context: msgspec.Raw = NO_FEATURES
    ads: list[ServedAd]
    candidates: list[LoggedCandidate] | None = None
    """Every eligible candidate, for random traffic and a sample of the rest."""
    max_per_group: int | None = None
    under_reserve: list[str] | msgspec.UnsetType = msgspec.UNSET
    """With `candidates`: the ids of those that were not eligible."""
    confirming: bool | msgspec.UnsetType | None = msgspec.UNSET
    """Its ads count as shown only once feedback says so, whatever the setting `impressions`."""


class FeedbackEvent(msgspec.Struct, tag="feedback", kw_only=True, gc=False):
    """`time` is when adbandit received it; `timestamp` is when the caller says it happened."""

    format: int = FORMAT
    time: _Time
    request_id: str
    ad_id: str | None = None
    """A retraction with none is of the whole request, or of one `attempt` at it."""
    event: FeedbackKind
    timestamp: float | None = None
    position: _Position | None = None
    price: _Money | None = None
    value: _Money | None = None
    order_id: str | None = None
    attempt: str | None = None
    token: str | msgspec.UnsetType = msgspec.UNSET
    user_id: str | msgspec.UnsetType | None = msgspec.UNSET
    """Who clicked, where a storefront says so. Its auction may have named no user."""

    @classmethod
    def received(cls, feedback: Feedback, time: float) -> "FeedbackEvent":
        fields: dict[str, Any] = vars(feedback) | {"token": feedback.token or msgspec.UNSET}
        return cls(time=time, **fields)


class SoldItem(msgspec.Struct, gc=False):
    product_id: str
    value: _Money
    """Of all its units."""


class OrderEvent(msgspec.Struct, tag="order", kw_only=True, gc=False):
    """What a user bought, each product once. Its times are as in `FeedbackEvent`."""

    format: int = FORMAT
    time: _Time
    order_id: str
    user_id: str
    timestamp: float | None = None
    items: list[SoldItem]

    @property
    def request_id(self) -> str:
        """An order belongs to no request, so its own id picks its partition."""
        return self.order_id


class OffersEvent(msgspec.Struct, tag="offers", kw_only=True, gc=False):
    """One ranker's counts, from `time` on, of how often each ad was offered, won, and lost."""

    format: int = FORMAT
    time: _Time
    request_id: str
    """The ranker's name. As the partition key, it keeps that ranker's events in order."""
    serial: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    arm: str
    requests: Annotated[int, msgspec.Meta(ge=1, le=2**53)]
    continued: bool = False
    """It has further ads of the same requests as the ranker's event before it."""
    ids: Annotated[list[str], msgspec.Meta(min_length=1)]
    sums: bytes
    """As `ranking.offers.SUMS`, column by column, compressed."""


class SpendEvent(msgspec.Struct, tag="spend", kw_only=True, gc=False):
    """One ranker's report to the biller: what campaigns have won and lost since its last."""

    format: int = FORMAT
    time: _Time
    request_id: str
    """The ranker's name, as in `OffersEvent`."""
    serial: Annotated[int, msgspec.Meta(ge=1, le=2**53)]
    arms: dict[str, Annotated[float, msgspec.Meta(ge=0)]]
    """Each with its configured share."""
    requests: list[Annotated[int, msgspec.Meta(ge=0, le=2**53)]]
    """For each arm, those that named a campaign."""
    spend: bytes
    lost: bytes
    """Rows of `campaigns.plan.SPEND` and `LOST`, compressed."""


TrafficEvent: TypeAlias = DecisionEvent | FeedbackEvent | OrderEvent
Event: TypeAlias = TrafficEvent | OffersEvent | SpendEvent


class _Header(msgspec.Struct):
    type: str | None = None
    format: int = FORMAT


class _Identified(msgspec.Struct, gc=False):
    request_id: str | int


_ID_DECODER = msgspec.json.Decoder(_Identified)
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)
_LONGEST_CAUSE = 1000  # msgspec quotes a bad value whole


def happened(event: FeedbackEvent | OrderEvent) -> float:
    """Nothing happens after it is received."""
    return event.time if event.timestamp is None else min(event.timestamp, event.time)


def encode(event: Event) -> Message:
    # Raw features keep the caller's layout. JSON allows line breaks only between its tokens.
    return Message(event.request_id, msgspec.json.encode(event).translate(None, b"\r\n"))


def decode(record: Record) -> Event:
    """Read an event, or a bare `/feedback` object that an ad server wrote to the log itself."""
    try:
        event = _DECODER.decode(record.value)
    except UNREADABLE as error:
        return _decode_bare(record, error)
    _check_format(event.format)
    if isinstance(event, FeedbackEvent) and event.ad_id is None and event.event != "retract":
        raise FormatError("not a valid event: it has no ad_id")
    return event


def request_of(record: Record, quickly: bool = False) -> str:
    """Its request id; "" if it is malformed, or if that cannot be told `quickly`."""
    with suppress(*UNREADABLE):
        return str(_ID_DECODER.decode(record.value).request_id)
    with suppress(FormatError):
        return "" if quickly else decode(record).request_id
    return ""


def _decode_bare(record: Record, cause: Exception) -> FeedbackEvent:
    try:
        header = msgspec.json.decode(record.value, type=_Header)
        _check_format(header.format)
        if header.type is None:
            feedback = parse_event(record.value)
            if feedback.token and None in (feedback.request_id, feedback.ad_id):
                raise ValueError("in the log, a token needs its request_id and ad_id beside it")
            return FeedbackEvent.received(feedback, record.time)
    except UNREADABLE as error:
        cause = error
    raise FormatError(f"not a valid event: {str(cause)[:_LONGEST_CAUSE]}")


def _check_format(version: int) -> None:
    if version > FORMAT:
        raise FormatError(f"the event has format {version}; this release reads up to {FORMAT}")
