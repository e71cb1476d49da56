"""Errors whose message is written for the user; the command line prints them as they are."""

from collections.abc import Sequence
from typing import TypedDict


class AdbanditError(Exception):
    """The base of every error that adbandit raises on purpose."""


class ConfigError(AdbanditError, ValueError):
    """A setting is unknown or has a value that cannot work."""


class Problem(TypedDict):
    """One fault in a request, in the shape that FastAPI users know."""

    loc: list[str | int]
    msg: str
    type: str


class InvalidRequest(AdbanditError, ValueError):
    """A rank or feedback body breaks the rules; over HTTP, a 422."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in self.problems)


class RequestTooLarge(InvalidRequest):
    """A body is over a configured limit; over HTTP, a 413."""


class NotFound(AdbanditError, LookupError):
    """There is no campaign or product of that id; over HTTP, a 404."""


class FormatError(AdbanditError):
    """A stored event, model or checkpoint is damaged, or was written by a newer release."""


class Unavailable(AdbanditError):
    """A store or service cannot do the work now, and a later try may succeed."""


class StoreFull(Unavailable):
    """A store has no room for a write, and has changed nothing."""
