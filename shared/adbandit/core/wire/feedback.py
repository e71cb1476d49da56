"""Reading a `/feedback` body. As for `/rank`, a quick parser comes first and pydantic judges."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import msgspec

from adbandit.core.errors import InvalidRequest
from adbandit.core.events import FeedbackEvent
from adbandit.core.wire import schema
from adbandit.core.wire.pieces import PIECE_BYTES, items, pieces, well_formed
from adbandit.core.wire.problems import validate
from adbandit.core.wire.validation import UNREADABLE, limit, outline, parse_event, reading_json

_AT_ONCE = 500
_Id = Annotated[str, msgspec.Meta(min_length=1)] | int


class _Quick(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    request_id: _Id
    ad_id: _Id
    event: schema.FeedbackKind
    timestamp: Annotated[float, msgspec.Meta(ge=-1e308, le=schema.MAX_SECONDS)] | str | None = None
    position: Annotated[float, msgspec.Meta(ge=0, le=schema.MAX_POSITION)] | None = None
    price: Annotated[float, msgspec.Meta(ge=0, le=schema.MAX_MONEY)] | None = None
    value: Annotated[float, msgspec.Meta(ge=0, le=schema.MAX_MONEY)] | None = None
    order_id: _Id | None = None

    def received(self, now: float) -> FeedbackEvent:
        request_id, ad_id, when = str(self.request_id), str(self.ad_id), self.timestamp
        order_id = None if self.order_id is None else str(self.order_id)
        if max(len(request_id), len(ad_id), len(order_id or "")) > schema.MAX_ID_LENGTH:
            raise ValueError("an id is too long")
        if self.position and not self.position.is_integer():
            raise ValueError("the position is not whole")
        if (self.value is not None or order_id) and self.event != "conversion":
            raise ValueError("only a conversion has a value or an order")
        return FeedbackEvent(
            time=now,
            request_id=request_id,
            ad_id=ad_id,
            event=self.event,
            timestamp=schema.iso_seconds(when) if isinstance(when, str) else when,
            position=None if self.position is None else int(self.position),
            price=self.price,
            value=self.value,
            order_id=order_id,
        )


_QUICK_LIST = list[_Quick]


def parse_feedback(body: object, now: float, most: int) -> Iterator[FeedbackEvent]:
    """One event or an array of them. Act on none before the last has come."""
    if isinstance(body, list | tuple):
        limit(len(body), most, "events", ())
        for first in range(0, len(body), _AT_ONCE):
            yield from _read(body[first : first + _AT_ONCE], first, now)
    elif isinstance(body, bytes) and body.lstrip().startswith(b"["):
        with reading_json():
            done = 0
            for piece in [body] if len(body) <= PIECE_BYTES else pieces(well_formed(body)):
                events = _read(piece, done, now)
                limit(done := done + len(events), most, "events", ())
                yield from events
    else:
        yield FeedbackEvent.received(parse_event(body), now)


def _read(piece: object, first: int, now: float) -> list[FeedbackEvent]:
    """`first` is the place of the piece's first event in the whole array."""
    if not isinstance(piece, bytes):
        found = _validated(piece, first)
    elif len(piece) > PIECE_BYTES:
        found = [outline(schema.Feedback, one, [i])[0] for i, one in enumerate(items(piece), first)]
    else:
        with suppress(*UNREADABLE):
            # In two steps, so that only a repeated key's last value counts, as in pydantic.
            quick = msgspec.convert(msgspec.json.decode(piece), _QUICK_LIST)
            return [one.received(now) for one in quick]
        found = _validated(piece, first)
    return [FeedbackEvent.received(one, now) for one in found]


def _validated(piece: object, first: int) -> list[schema.Feedback]:
    try:
        return validate(schema.FEEDBACK_LIST, piece)
    except InvalidRequest as error:
        for problem in error.problems:
            problem["loc"][1:2] = [int(index) + first for index in problem["loc"][1:2]]
        raise
