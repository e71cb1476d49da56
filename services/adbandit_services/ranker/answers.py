"""Responses as plain values, and the one shape that all errors have."""

from typing import NamedTuple

import msgspec
from starlette.responses import Response
from starlette.types import Send

from adbandit.core.errors import InvalidRequest, Problem, RequestTooLarge, Unavailable
from adbandit_services.access import FOREIGN

_JSON = (b"content-type", b"application/json")


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: tuple[tuple[bytes, bytes], ...] = ()

    async def send(self, send: Send) -> None:
        headers = [_JSON, (b"content-length", b"%d" % len(self.body)), *self.headers]
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})

    def response(self) -> Response:
        headers = {name.decode(): value.decode() for name, value in self.headers}
        return Response(self.body, self.status, headers, "application/json")


def invalid(cause: InvalidRequest) -> Answer:
    status = 413 if isinstance(cause, RequestTooLarge) else 422
    return Answer(status, msgspec.json.encode({"detail": cause.problems}))


def unavailable(cause: Unavailable) -> Answer:
    return error(503, [], "unavailable", f"Try again: {cause}", (b"retry-after", b"1"))


def foreign(header: str) -> Answer:
    return error(403, ["header", header], "forbidden", FOREIGN[header])


def error(
    status: int, loc: list[str | int], kind: str, message: str, *headers: tuple[bytes, bytes]
) -> Answer:
    problem = Problem(loc=loc, msg=message, type=kind)
    return Answer(status, msgspec.json.encode({"detail": [problem]}), headers)


UNAUTHORIZED = error(
    401,
    ["header", "authorization"],
    "unauthorized",
    "Send the API key as `Authorization: Bearer KEY`; rank_key opens only /rank and /feedback",
    (b"www-authenticate", b"Bearer"),
)
ONLY_POST = error(405, ["method"], "method_not_allowed", "Use POST", (b"allow", b"POST"))
TOO_SLOW = error(
    408, ["body"], "timeout", "The body took too long to arrive", (b"connection", b"close")
)
FAILED = error(500, [], "internal", "An internal error; the ranker's log has the cause")
