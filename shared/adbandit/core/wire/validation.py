"""Validating a large body without building all of it, so that its cost stays bounded."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from pydantic import BaseModel, TypeAdapter, ValidationError

from adbandit.core.errors import InvalidRequest, RequestTooLarge
from adbandit.core.wire import schema
from adbandit.core.wire.pieces import (
    PIECE_BYTES,
    emptied,
    items,
    members,
    pieces,
    trimmed,
    well_formed,
)
from adbandit.core.wire.problems import MOST_PROBLEMS, Where, problem, problems, validate
from adbandit.core.wire.schema import Feedback

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)


def limit(count: int, most: int, what: str, where: Where) -> None:
    if count > most:
        message = f"There are more than the limit of {most} {what} (limits.{what})"
        raise RequestTooLarge([problem(where, message, "too_long")])


@contextmanager
def reading_json() -> Iterator[None]:
    """Turns msgspec's errors into ours."""
    try:
        yield
    except InvalidRequest:
        raise
    except UNREADABLE as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidRequest([problem((), f"Invalid JSON: {cause}", "json_invalid")]) from None


def outline(model: type[M], value: bytes, where: Where = ()) -> tuple[M, dict[str, bytes]]:
    """Check an object as if the arrays and objects in it were empty; also give its fields."""
    fields: dict[str, bytes] = {}
    if value.startswith(b"{"):
        known = model.model_fields
        for piece in pieces(value):
            fields |= members(piece)
            if unknown := [name for name in fields if name not in known][:MOST_PROBLEMS]:
                cause = "Extra inputs are not permitted", "extra_forbidden"
                raise InvalidRequest([problem([*where, name], *cause) for name in unknown])
        short = trimmed(fields, emptied)
    else:
        short = emptied(value)
    try:
        return model.model_validate_json(short), fields
    except ValidationError as error:
        raise InvalidRequest(problems(error, where)) from None


def is_array(body: object) -> bool:
    if isinstance(body, bytes):
        return re.match(rb"\s*\[", body) is not None
    return isinstance(body, list | tuple)


def one_or_many(adapter: TypeAdapter[T], body: object, largest: int) -> Iterator[T]:
    """A body's one object, or each of its array's. One over `largest` bytes is refused unread."""
    if not is_array(body):
        yield validate(adapter, within(body, largest, ()))
        return
    with reading_json():
        given: Any = items(well_formed(body)) if isinstance(body, bytes) else body
        for index, one in enumerate(given):
            yield validate(adapter, within(one, largest, [index]), [index])


def within(value: object, largest: int, where: Where) -> object:
    if isinstance(value, bytes) and len(value) > largest:
        message = f"It is larger than the limit of {largest} bytes"
        raise RequestTooLarge([problem(where, message, "too_large")])
    return value


def parse_event(body: object) -> Feedback:
    if not isinstance(body, bytes) or len(body) <= PIECE_BYTES:
        return validate(schema.FEEDBACK, body)
    with reading_json():
        return outline(Feedback, well_formed(body))[0]
