"""Refusing work quickly when there is more than the worker can do."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from adbandit.core.errors import Unavailable

T = TypeVar("T")
LARGE_BODY_BYTES = 128 * 1024
_MOST_WAITING = 2048
_LARGE_PATIENCE = 4  # a large body takes long anyway, so its caller expects to wait


class Overloaded(Unavailable):
    def __init__(self) -> None:
        super().__init__("the ranker is overloaded")


class Lane:
    """A queue whose requests run one at a time, or are refused once it moves too slowly."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._turn = asyncio.Lock()
        self._arrivals: deque[float] = deque()

    async def __aenter__(self) -> None:
        now, arrivals = time.monotonic(), self._arrivals
        # Half, so that a newcomer is told at once and not after waiting in vain.
        if arrivals and (now - arrivals[0] > self._patience / 2 or len(arrivals) > _MOST_WAITING):
            raise Overloaded
        arrivals.append(now)
        try:
            await self._turn.acquire()
        finally:
            arrivals.remove(now)
        if time.monotonic() - now > self._patience:
            self._turn.release()
            raise Overloaded

    async def __aexit__(self, *_: object) -> None:
        self._turn.release()


class LoadShedder:
    """Small bodies run on the event loop; large ones in a thread, where they hold up no others."""

    def __init__(self, queue_time: float) -> None:
        self._small = Lane(queue_time)
        self._large = Lane(queue_time * _LARGE_PATIENCE)
        self._thread = ThreadPoolExecutor(1, "large-bodies")

    async def run(self, work: Callable[[bytes], T], body: bytes) -> T:
        if len(body) > LARGE_BODY_BYTES:
            async with self._large:
                return await asyncio.get_running_loop().run_in_executor(self._thread, work, body)
        async with self._small:
            # Lets the loop read other sockets between requests. Otherwise the queue would form
            # in the kernel's buffers, where nobody can see how long it is.
            await asyncio.sleep(0)
            return work(body)
