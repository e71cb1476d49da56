"""uvicorn as the ranker and the trainer run it."""

import asyncio
import socket
from collections.abc import Iterable
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS = 10
HEADER_BYTES = 64 * 1024
IDLE_SECONDS = 75  # longer than clients and proxies keep an idle connection

_CAUSE = b'{"detail":[{"loc":["header"],"msg":"The headers are over %d bytes","type":"too_large"}]}'
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-type: application/json\r\nconnection: close\r\n\r\n" + _CAUSE % HEADER_BYTES
)


def make_server(app: ASGIApp, protocol: type["Connection"] | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=protocol or Connection,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=5,
    )
    config.load()
    return uvicorn.Server(config)


def acceptors(listener: socket.socket, count: int) -> list[socket.socket]:
    """Copies of the listener for a server to run on."""
    # All copies in all processes share one blocking flag, and `dup` sets it to what Python
    # believes. A worker that lost the race for a connection would then freeze in `accept`.
    listener.setblocking(False)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # closing waits for a caller who never reads
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, IDLE_SECONDS * 1000)
    return [listener.dup() for _ in range(count)]


class _Gathering:
    """A transport whose writes wait for the end of the answer, or of the loop's turn.

    uvicorn writes headers and body apart, which costs a system call and wakes the caller twice.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._waiting: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        self._waiting.append(data)
        if len(self._waiting) > 1:
            self._flush()
        else:
            self._loop.call_soon(self._flush)

    def writelines(self, parts: Iterable[bytes]) -> None:
        """For a whole answer, which has nothing to wait for."""
        self._waiting += parts
        self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._waiting and not self._transport.is_closing():
            self._transport.write(b"".join(self._waiting))
        self._waiting.clear()


class Connection(HttpToolsProtocol):
    """uvicorn has no setting for the time or the size of headers, and an app never sees them come.

    Its own timer starts only after an answer, and any byte stops it.
    """

    _deadline: asyncio.TimerHandle | None = None
    _room = HEADER_BYTES
    """What may still come before the headers end, or the body goes on."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Gathering(transport, self.loop)))
        self._start_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            part, data = data[: self._room], data[self._room :]
            self._room -= len(part)
            super().data_received(part)
            if not self._room:
                self.transport.write(_TOO_LARGE)
                self.transport.close()
        if self.cycle and not self.cycle.response_complete:
            self._stop_deadline()  # the app has the request, and times its body
        else:
            self._start_deadline()  # also for the rest of a body that was refused

    def on_headers_complete(self) -> None:
        self.renew_room()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self.renew_room()
        super().on_body(body)

    def renew_room(self) -> None:
        self._room = HEADER_BYTES

    def _start_deadline(self) -> None:
        if self._deadline is None:
            self._deadline = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def _stop_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
