"""Parsing a `/feedback` body: one event, or an array that is validated a piece at a time."""

from collections.abc import Callable, Iterator

from adbandit.core.errors import InvalidRequest
from adbandit.core.events import FeedbackEvent
from adbandit.core.wire import schema
from adbandit.core.wire.pieces import PIECE_BYTES, items, pieces, well_formed
from adbandit.core.wire.problems import Where, problem, validate
from adbandit.core.wire.validation import is_array, limit, outline, parse_event, reading_json

_EVENTS_AT_ONCE = 500


def parse_feedback(
    body: object,
    now: float,
    most: int,
    ids_of: Callable[[str], tuple[str, str] | None] = lambda token: None,
) -> Iterator[FeedbackEvent]:
    """A fault raises only when it is reached, so act on no event before the last has come.

    `ids_of` gives the request's and the ad's id for a token, or None for a false one.
    """
    for index, one in enumerate(_parse(body, most)):
        if one.token is not None:
            ids = ids_of(one.token)
            where: Where = [index, "token"] if is_array(body) else ["token"]
            if ids is None:
                message = "The token is damaged, or is not from this service"
                raise InvalidRequest([problem(where, message, "invalid_token")])
            if (one.request_id or ids[0], one.ad_id or ids[1]) != ids:
                message = "The token is of another request or ad than the ids beside it"
                raise InvalidRequest([problem(where, message, "invalid_token")])
            one = one.model_copy(update={"request_id": ids[0], "ad_id": ids[1]})
        yield FeedbackEvent.received(one, now)


def _parse(body: object, most: int) -> Iterator[schema.Feedback]:
    if isinstance(body, list | tuple):
        limit(len(body), most, "events", ())
        for first in range(0, len(body), _EVENTS_AT_ONCE):
            yield from _validated(body[first : first + _EVENTS_AT_ONCE], first)
    elif isinstance(body, bytes) and is_array(body):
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
        for found in error.problems:
            found["loc"][1:2] = [int(index) + first for index in found["loc"][1:2]]
        raise
