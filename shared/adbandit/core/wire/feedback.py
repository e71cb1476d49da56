"""Parsing a `/feedback` body: one event, or an array that is validated a piece at a time."""

from collections.abc import Iterator

from adbandit.core.errors import InvalidRequest
from adbandit.core.events import FeedbackEvent
from adbandit.core.wire import schema
from adbandit.core.wire.pieces import PIECE_BYTES, items, pieces, well_formed
from adbandit.core.wire.problems import validate
from adbandit.core.wire.validation import limit, outline, parse_event, reading_json

_EVENTS_AT_ONCE = 500


def parse_feedback(body: object, now: float, most: int) -> Iterator[FeedbackEvent]:
    """A fault raises only when it is reached, so act on no event before the last has come."""
    return (FeedbackEvent.received(one, now) for one in _parse(body, most))


def _parse(body: object, most: int) -> Iterator[schema.Feedback]:
    if isinstance(body, list | tuple):
        limit(len(body), most, "events", ())
        for first in range(0, len(body), _EVENTS_AT_ONCE):
            yield from _validated(body[first : first + _EVENTS_AT_ONCE], first)
    elif isinstance(body, bytes) and body.lstrip().startswith(b"["):
        with reading_json():
            done = 0
            for piece in [body] if len(body) <= PIECE_BYTES else pieces(well_formed(body)):
                events = _validated(piece, done)
                limit(done := done + len(events), most, "events", ())
                yield from events
    else:
        yield parse_event(body)


def _validated(piece: object, first: int) -> list[schema.Feedback]:
    """`first` is the index of the piece's first event in the whole array, for errors to name."""
    if isinstance(piece, bytes) and len(piece) > PIECE_BYTES:  # a single, huge event
        return [outline(schema.Feedback, one, [first])[0] for one in items(piece)]
    try:
        return validate(schema.FEEDBACK_LIST, piece)
    except InvalidRequest as error:
        for problem in error.problems:
            problem["loc"][1:2] = [int(index) + first for index in problem["loc"][1:2]]
        raise
