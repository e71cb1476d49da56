"""Responses as plain values, and the one shape that all errors have."""

from typing import NamedTuple

import msgspec
from starlette.responses import Response
from starlette.types import Send

from adbandit.core.errors import InvalidRequest, Problem, RequestTooLarge, Unavailable
from adbandit_services.access import FOREIGN

_JSON = (b"content-type", b"application/json")
_CORS = (b"access-control-allow-credentials", b"true"), (b"vary", b"origin")
_TOPSORT_CODES = {
    "unauthorized": "invalid_api_key",
    "invalid_token": "invalid_resolved_bid_id",
    "json_invalid": "invalid_json",
    "unsupported": "unsupported",
    "internal": "internal_server_error",
}


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: tuple[tuple[bytes, bytes], ...] = ()

    def all_headers(self) -> list[tuple[bytes, bytes]]:
        length = b"content-length", b"%d" % len(self.body)
        return [_JSON, length, *self.headers] if self.body else [*self.headers]

    async def send(self, send: Send) -> None:
        headers = self.all_headers()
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


def no_database(cause: Exception) -> Answer:
    return error(409, ["database"], "no_database", str(cause))


def for_topsort(answer: Answer) -> Answer:
    """An error in that protocol's shape, which has one code and one message."""
    if answer.status < 400:
        return answer
    problems = msgspec.json.decode(answer.body)["detail"]
    status, kind = 400 if answer.status == 422 else answer.status, problems[0]["type"]
    code = _TOPSORT_CODES.get(kind, "bad_request" if status == 400 else kind)
    places = (".".join(map(str, one["loc"][1:])) for one in problems)
    texts = (f"{at}: " * bool(at) + one["msg"] for at, one in zip(places, problems, strict=True))
    body = msgspec.json.encode({"errCode": code, "message": "; ".join(texts)})
    return Answer(status, body, answer.headers)


def for_any_origin(answer: Answer, origin: bytes | None) -> Answer:
    """`sendBeacon` always sends cookies, so a browser would not accept `*`. None are read."""
    named = (b"access-control-allow-origin", origin or b"*")
    return answer._replace(headers=(*answer.headers, named, *_CORS))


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
    "Send the API key as `Authorization: Bearer KEY`; rank_key opens only /rank, /feedback, "
    "/orders and /v2",
    (b"www-authenticate", b"Bearer"),
)
ONLY_POST = error(405, ["method"], "method_not_allowed", "Use POST", (b"allow", b"POST"))
PREFLIGHT = Answer(
    204,
    b"",
    (
        (b"access-control-allow-methods", b"POST"),
        (b"access-control-allow-headers", b"content-type"),
        (b"access-control-max-age", b"86400"),
    ),
)
TOO_SLOW = error(
    408, ["body"], "timeout", "The body took too long to arrive", (b"connection", b"close")
)
FAILED = error(500, [], "internal", "An internal error; the ranker's log has the cause")
