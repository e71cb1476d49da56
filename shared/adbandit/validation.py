"""Checking bodies against the schema, at a cost that follows their size whatever they hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

import msgspec
from pydantic import BaseModel, TypeAdapter, ValidationError

from adbandit import schema
from adbandit.errors import InvalidRequest, Problem, RequestTooLarge
from adbandit.pieces import PIECE_BYTES, emptied, members, pieces, trimmed, well_formed
from adbandit.schema import Feedback

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Where: TypeAlias = Sequence[str | int]

UNREADABLE = (msgspec.MsgspecError, ValueError, RecursionError)
_MOST_PROBLEMS = 20
_MOST_LISTED = 20_000  # more than a piece of JSON can have


def validate(adapter: TypeAdapter[T], body: object, where: Where = ()) -> T:
    """Check a piece of JSON or Python data, and name its bad fields without echoing values."""
    try:
        if isinstance(body, bytes):
            return adapter.validate_json(body)
        return adapter.validate_python(body)
    except ValidationError as error:
        raise InvalidRequest(_problems(error, where)) from None


def limit(count: int, most: int, what: str, where: Where) -> None:
    if count > most:
        message = f"There are more than the limit of {most} {what} (limits.{what})"
        raise RequestTooLarge([_problem(where, message, "too_long")])


@contextmanager
def reading_json() -> Iterator[None]:
    """Turns msgspec's errors into ours."""
    try:
        yield
    except InvalidRequest:
        raise
    except UNREADABLE as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidRequest([_problem((), f"Invalid JSON: {cause}", "json_invalid")]) from None


def outline(model: type[M], value: bytes, where: Where = ()) -> tuple[M, dict[str, bytes]]:
    """Check an object as if the arrays and objects in it were empty; also give its fields."""
    fields: dict[str, bytes] = {}
    if value.startswith(b"{"):
        known = model.model_fields
        for piece in pieces(value):
            fields |= members(piece)
            if unknown := [name for name in fields if name not in known][:_MOST_PROBLEMS]:
                cause = "Extra inputs are not permitted", "extra_forbidden"
                raise InvalidRequest([_problem([*where, name], *cause) for name in unknown])
        short = trimmed(fields, emptied)
    else:
        short = emptied(value)
    try:
        return model.model_validate_json(short), fields
    except ValidationError as error:
        raise InvalidRequest(_problems(error, where)) from None


def parse_event(body: object) -> Feedback:
    if not isinstance(body, bytes) or len(body) <= PIECE_BYTES:
        return validate(schema.FEEDBACK, body)
    with reading_json():
        return outline(Feedback, well_formed(body))[0]


def _problems(error: ValidationError, where: Where) -> list[Problem]:
    if error.error_count() > _MOST_LISTED:  # pydantic lists all or none
        message = f"There are {error.error_count()} unknown or invalid fields"
        return [_problem(where, message, "too_many_errors")]
    found = error.errors(include_url=False, include_input=False, include_context=False)
    return [_problem([*where, *e["loc"]], e["msg"], e["type"]) for e in found[:_MOST_PROBLEMS]]


def _problem(where: Where, message: str, kind: str) -> Problem:
    loc = [step[: schema.MAX_ID_LENGTH] if isinstance(step, str) else step for step in where]
    return Problem(loc=["body", *loc], msg=message, type=kind)
