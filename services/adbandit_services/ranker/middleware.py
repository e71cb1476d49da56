"""The outermost application: checks who calls, and itself answers the calls that traffic makes.

Those skip FastAPI's routing and dependencies, which would cost a good part of a ranking.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import cache
from typing import TypeAlias

from prometheus_client import Counter
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from adbandit.campaigns.storefront.reports import LARGEST_BEACON
from adbandit.campaigns.storefront.topsort import LARGEST_BODY
from adbandit.core.errors import ConfigError, InvalidRequest, Unavailable
from adbandit_services.access import Access, Headers
from adbandit_services.ranker import answers, metrics
from adbandit_services.ranker.answers import Answer
from adbandit_services.ranker.bodies import Bodies
from adbandit_services.ranker.calls import Calls
from adbandit_services.ranker.load_shedding import LARGE_BODY_BYTES
from adbandit_services.ranker.service import Service

logger = logging.getLogger(__name__)

# What tells nothing about the traffic, and what a probe or a browser cannot send a key for.
# The live pages check the key themselves, so that they can ask for one.
_PROBES = frozenset({"/healthz", "/readyz"})
_PAGES = {"/", "/ads", "/ad", "/campaign-list", "/campaign", "/campaign-new", "/bills"}
OPEN_PATHS = _PROBES | _PAGES | {"/docs", "/openapi.json"}
STATIC, TRACK, _TOPSORT = "/static", "/track", "/v2/"
BEGAN = "began"
"""In a scope's state: when the headers came, if that was some time ago."""
_Call: TypeAlias = Callable[[bytes], Awaitable[Answer]]


class Middleware:
    def __init__(self, service: Service, rest: ASGIApp) -> None:
        calls, largest = Calls(service), service.settings.limits.body_bytes
        usual, of_topsort = Bodies(largest), Bodies(min(largest, LARGEST_BODY), "the limit for /v2")
        self._calls: dict[str, tuple[_Call, Bodies]] = {
            "/rank": (calls.rank, usual),
            "/feedback": (calls.feedback, usual),
            "/orders": (calls.orders, usual),
            "/v2/auctions": (calls.auctions, of_topsort),
            "/v2/events": (calls.shop_events, of_topsort),
            TRACK: (calls.track, Bodies(LARGEST_BEACON, "the limit for /track")),
        }
        self._latency = {path: metrics.LATENCY.labels(path) for path in self._calls}
        self._rest, self._rank_soon, self._bodies = rest, calls.rank_soon, usual
        self._small = min(largest, LARGE_BODY_BYTES)
        self._access = Access(service.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"], dict(scope["headers"])
        began = scope["state"].get(BEGAN) or time.perf_counter()
        if (answer := self._refusal(path, scope["method"], headers)) is None:
            if path not in self._calls:
                return await self._rest(scope, receive, send)
            try:
                length = headers.get(b"content-length")
                answer = await self._answer(*self._calls[path], receive, length)
            except ClientDisconnect:
                return None
        if path == TRACK:
            answer = answers.for_any_origin(answer, headers.get(b"origin"))
        elif path.startswith(_TOPSORT):
            answer = answers.for_topsort(answer)
        await answer.send(send)
        if path in self._calls:
            self._count(path, answer, began)
        return None

    def ranks_directly(self, headers: Headers) -> bool:
        """Whether the body of this `POST /rank` may be given to `rank`."""
        length = headers.get(b"content-length")
        small = length is not None and int(length) <= self._small
        return small and self._refusal("/rank", "POST", headers) is None

    def rank(self, body: bytes, began: float, reply: Callable[[Answer], None]) -> None:
        """The same as a call through ASGI, with no task."""

        def finish(outcome: bytes | Exception) -> None:
            self._bodies.release(body)
            answer = Answer(200, outcome) if isinstance(outcome, bytes) else _failure(outcome)
            reply(answer)
            self._count("/rank", answer, began)

        try:
            self._bodies.hold(body)
            self._rank_soon(body, finish)
        except Unavailable as error:
            asyncio.get_running_loop().call_soon(finish, error)  # not from within the parser

    def _count(self, path: str, answer: Answer, began: float) -> None:
        _requests(path, answer.status).inc()
        self._latency[path].observe(time.perf_counter() - began)

    def _refusal(self, path: str, method: str, headers: Headers) -> Answer | None:
        """Or any other answer that needs no body."""
        if path == TRACK:  # its token is all the authority that it needs
            return {"POST": None, "OPTIONS": answers.PREFLIGHT}.get(method, answers.ONLY_POST)
        if path not in _PROBES and (header := self._access.foreign(headers)):
            return answers.foreign(header)
        if path in self._calls:
            if method != "POST":
                return answers.ONLY_POST
            return None if self._access.admits(headers, ranking=True) else answers.UNAUTHORIZED
        if path.startswith(_TOPSORT):
            message = f"adbandit does not support {path[:64]!a}, only /v2/auctions and /v2/events"
            return answers.error(404, [], "unsupported", message)
        is_open = (path in OPEN_PATHS or path.startswith(f"{STATIC}/")) and method in (
            "GET",
            "HEAD",
        )
        return None if is_open or self._access.admits(headers) else answers.UNAUTHORIZED

    async def _answer(
        self, call: _Call, bodies: Bodies, receive: Receive, length: bytes | None
    ) -> Answer:
        body = b""
        try:
            body = await bodies.read(receive, length)
            return await call(body)
        except ClientDisconnect:
            raise
        except Exception as error:
            return _failure(error)
        finally:
            bodies.release(body)


def _failure(error: Exception) -> Answer:
    match error:
        case InvalidRequest():
            return answers.invalid(error)
        case ConfigError():
            return answers.no_database(error)
        case Unavailable():
            return answers.unavailable(error)
        case TimeoutError():
            return answers.TOO_SLOW
    # A bug, which must show in the metrics as well as in the log.
    logger.error("a request failed", exc_info=error)
    return answers.FAILED


@cache
def _requests(path: str, status: int) -> Counter:
    return metrics.REQUESTS.labels(path, status)
