"""Turning pydantic's errors into the API's. `adbandit-client` ships this, so it needs no NumPy."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from pydantic import TypeAdapter, ValidationError

from adbandit.core.errors import InvalidRequest, Problem
from adbandit.core.wire import schema

T = TypeVar("T")
Where: TypeAlias = Sequence[str | int]

MOST_PROBLEMS = 20
_MOST_LISTED = 20_000  # more than a piece of JSON can have


def validate(adapter: TypeAdapter[T], body: object, where: Where = ()) -> T:
    """Check a piece of JSON or Python data, and name its bad fields without echoing values."""
    try:
        if isinstance(body, bytes):
            return adapter.validate_json(body)
        return adapter.validate_python(body)
    except ValidationError as error:
        raise InvalidRequest(problems(error, where)) from None


def problems(error: ValidationError, where: Where) -> list[Problem]:
    if error.error_count() > _MOST_LISTED:  # pydantic lists all or none
        message = f"There are {error.error_count()} unknown or invalid fields"
        return [problem(where, message, "too_many_errors")]
    found = error.errors(include_url=False, include_input=False, include_context=False)
    return [problem([*where, *e["loc"]], e["msg"], e["type"]) for e in found[:MOST_PROBLEMS]]


def problem(where: Where, message: str, kind: str) -> Problem:
    loc = [step[: schema.MAX_ID_LENGTH] if isinstance(step, str) else step for step in where]
    return Problem(loc=["body", *loc], msg=message, type=kind)
