"""A load generator that costs far less than the server it measures."""

import asyncio
import gc
import re
import time
from collections.abc import Iterable, Sequence
from selectors import SelectSelector

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_REFUSED_SECONDS = 1.0  # what its Retry-After asks the caller to wait
_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Refused(Exception):
    """The ranker shed the request as overload."""


class Sender:
    """Opens another connection whenever all are busy, so no request waits on the sender."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[_Connection] = []

    async def post(self, body: bytes, path: bytes = b"/rank") -> bytes:
        if not self._idle:
            self._idle.append(await asyncio.open_connection("127.0.0.1", self._port))
        reader, writer = self._idle.pop()
        head = b"POST %b HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n" % path
        writer.write(head + b"content-length: %d\r\n\r\n%b" % (len(body), body))
        headers = await reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(headers)
        answer = await reader.readexactly(int(length[1]) if length else 0)
        self._idle.append((reader, writer))
        if headers.startswith(b"HTTP/1.1 503"):
            raise Refused(answer[:200])
        if not headers.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(f"a request failed: {headers[:30]!r} {answer[:200]!r}")
        return answer

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


def closed_loop(port: int, bodies: Iterable[bytes], connections: int = 1) -> float:
    """Each connection sends when its last answer is in. Returns the seconds taken."""

    async def run() -> float:
        sender, queue, start = Sender(port), iter(bodies), time.perf_counter()

        async def send() -> None:
            for body in queue:
                await sender.post(body)

        await asyncio.gather(*[send() for _ in range(connections)])
        sender.close()
        return time.perf_counter() - start

    return asyncio.run(run())


def open_loop(port: int, bodies: Sequence[bytes], rate: float) -> list[float]:
    """Evenly spaced arrivals. Each latency counts from when the request was due."""

    async def run() -> list[float]:
        sender, start, calls = Sender(port), time.perf_counter(), []

        async def send(body: bytes, due: float) -> float:
            try:
                await sender.post(body)
            except Refused:
                return time.perf_counter() - due + _REFUSED_SECONDS
            return time.perf_counter() - due

        for i, body in enumerate(bodies):
            due = start + i / rate
            await asyncio.sleep(due - time.perf_counter())
            calls.append(asyncio.create_task(send(body, due)))
        latencies = await asyncio.gather(*calls)
        sender.close()
        return latencies

    gc.freeze()  # or a collection that walks all of torch stalls the sender, and counts as latency
    # The usual selector rounds timers up to a millisecond; this one does not.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(SelectSelector())) as runner:
        return runner.run(run())
