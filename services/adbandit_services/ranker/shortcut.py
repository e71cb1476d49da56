"""Answering the usual call of `/rank` from the connection itself.

ASGI's task and messages would cost a tenth of a ranking. Any call that is not plain goes that way
all the same: a refused, large, chunked or pipelined one, or one whose body is slow to come.
"""

import asyncio
import time
from functools import partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from adbandit_services.http_server import Connection
from adbandit_services.ranker.answers import Answer
from adbandit_services.ranker.middleware import BEGAN, Middleware

BODY_SECONDS = 0.05  # after which the application takes over, with its limits on slow bodies
_NOBODY_WAITS = asyncio.Event()


class _Call:
    """It stands in for uvicorn's `RequestResponseCycle`, so that pipelines and stops wait."""

    response_started = response_complete = disconnected = False
    message_event = _NOBODY_WAITS

    def __init__(self, keep_alive: bool) -> None:
        self.keep_alive, self.began = keep_alive, time.perf_counter()
        self.body: list[bytes] = []


class Shortcut(Connection):
    cycle: Any
    _arriving: _Call | None = None
    _timer: asyncio.TimerHandle | None = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._arrived()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._arriving and not self._timer:
            self._timer = self.loop.call_later(BODY_SECONDS, self._hand_over)

    def on_headers_complete(self) -> None:
        if self._is_plain() and self._middleware.ranks_directly(dict(self.headers)):
            self.renew_room()
            self.cycle = self._arriving = _Call(self.parser.should_keep_alive())
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._arriving:
            self.renew_room()
            self._arriving.body.append(body)
        else:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if call := self._arrived():
            body, call.body = b"".join(call.body), []
            self._middleware.rank(body, call.began, partial(self._reply, call))
        else:
            super().on_message_complete()

    @property
    def _middleware(self) -> Middleware:
        app: Middleware = self.app
        return app

    def _is_plain(self) -> bool:
        parser = self.parser
        return (
            self.url == b"/rank"
            and (parser.get_method(), parser.get_http_version()) == (b"POST", "1.1")
            and not (self.expect_100_continue or parser.should_upgrade() or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
        )

    def _arrived(self) -> _Call | None:
        if self._timer:
            self._timer.cancel()
        call, self._arriving, self._timer = self._arriving, None, None
        return call

    def _hand_over(self) -> None:
        call, self.cycle = self._arrived(), None
        assert call is not None
        self.scope["state"][BEGAN] = call.began
        super().on_headers_complete()
        self.cycle.keep_alive = call.keep_alive
        super().on_body(b"".join(call.body))

    def _reply(self, call: _Call, answer: Answer) -> None:
        call.response_started = call.response_complete = True
        headers = self.server_state.default_headers + answer.all_headers()
        lines = [b"%b: %b\r\n" % header for header in headers]
        ending = b"\r\n" if call.keep_alive else b"connection: close\r\n\r\n"
        self.transport.writelines([STATUS_LINE[answer.status], *lines, ending, answer.body])
        if not call.keep_alive:
            self.transport.close()
        self.on_response_complete()
