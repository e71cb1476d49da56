"""The outermost application: checks who calls, and answers `/rank` and `/feedback` itself.

Those two skip FastAPI's routing and dependencies, which would cost a good part of a ranking.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import cache

from prometheus_client import Counter
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from adbandit.core.errors import InvalidRequest, Unavailable
from adbandit_services.access import Access
from adbandit_services.ranker import answers, metrics
from adbandit_services.ranker.answers import Answer
from adbandit_services.ranker.bodies import Bodies
from adbandit_services.ranker.calls import Calls
from adbandit_services.ranker.service import Service

logger = logging.getLogger(__name__)

# What tells nothing about the traffic, and what a probe or a browser cannot send a key for.
# The live pages check the key themselves, so that they can ask for one.
_PROBES = frozenset({"/healthz", "/readyz"})
_PAGES = {"/", "/ads", "/ad", "/campaign-list", "/campaign", "/campaign-new", "/bills"}
OPEN_PATHS = _PROBES | _PAGES | {"/docs", "/openapi.json"}
STATIC = "/static"


class Middleware:
    def __init__(self, service: Service, rest: ASGIApp) -> None:
        calls = Calls(service)
        self._calls = {"/rank": calls.rank, "/feedback": calls.feedback}
        self._latency = {path: metrics.LATENCY.labels(path) for path in self._calls}
        self._rest = rest
        self._access = Access(service.settings)
        self._bodies = Bodies(service.settings.limits.body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"], dict(scope["headers"])
        if path not in _PROBES and (header := self._access.foreign(headers)):
            return await answers.foreign(header).send(send)
        call = self._calls.get(path)
        if call is None:
            is_open = path in OPEN_PATHS or path.startswith(f"{STATIC}/")
            if (is_open and scope["method"] in ("GET", "HEAD")) or self._access.admits(headers):
                return await self._rest(scope, receive, send)
            return await answers.UNAUTHORIZED.send(send)
        start = time.perf_counter()
        if scope["method"] != "POST":
            answer = answers.ONLY_POST
        elif not self._access.admits(headers, ranking=True):
            answer = answers.UNAUTHORIZED
        else:
            try:
                answer = await self._answer(call, receive, headers.get(b"content-length"))
            except ClientDisconnect:
                return None
        await answer.send(send)
        _requests(path, answer.status).inc()
        self._latency[path].observe(time.perf_counter() - start)
        return None

    async def _answer(
        self, call: Callable[[bytes], Awaitable[Answer]], receive: Receive, length: bytes | None
    ) -> Answer:
        body = b""
        try:
            body = await self._bodies.read(receive, length)
            return await call(body)
        except InvalidRequest as error:
            return answers.invalid(error)
        except Unavailable as error:
            return answers.unavailable(error)
        except TimeoutError:
            return answers.TOO_SLOW
        except ClientDisconnect:
            raise
        except Exception:  # a bug, which must show in the metrics as well as in the log
            logger.exception("a request failed")
            return answers.FAILED
        finally:
            self._bodies.release(body)


@cache
def _requests(path: str, status: int) -> Counter:
    return metrics.REQUESTS.labels(path, status)
