"""Refusing work quickly when there is more than the worker can do."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from adbandit.core.errors import Unavailable

T = TypeVar("T")
LARGE_BODY_BYTES = 128 * 1024
_MOST_WAITING = 2048
_LARGE_PATIENCE = 4  # a large body takes long anyway, so its caller expects to wait


class Overloaded(Unavailable):
    def __init__(self) -> None:
        super().__init__("the ranker is overloaded")


def _refuse_if_stalled(arrivals: deque[float], now: float, patience: float) -> None:
    # Half, so that a newcomer is told at once and not after waiting in vain.
    if arrivals and (now - arrivals[0] > patience / 2 or len(arrivals) > _MOST_WAITING):
        raise Overloaded


class Lane:
    """A queue whose requests run one at a time, or are refused once it moves too slowly."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._turn = asyncio.Lock()
        self._arrivals: deque[float] = deque()

    async def __aenter__(self) -> None:
        now, arrivals = time.monotonic(), self._arrivals
        _refuse_if_stalled(arrivals, now, self._patience)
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


class LoopLane:
    """As `Lane`, for short work on the event loop. It calls back, which is cheaper than a task.

    The loop reads its sockets between any two jobs. Otherwise the queue would form in the kernel's
    buffers, where nobody can see how long it is.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._arrivals: deque[float] = deque()
        self._jobs: deque[tuple[Callable[[bytes], Any], bytes, Callable[[Any], None]]] = deque()

    def put(
        self, work: Callable[[bytes], T], body: bytes, finish: Callable[[T | Exception], None]
    ) -> None:
        now = time.monotonic()
        _refuse_if_stalled(self._arrivals, now, self._patience)
        if not self._jobs:
            asyncio.get_running_loop().call_soon(self._run_next)
        self._arrivals.append(now if self._jobs else math.inf)  # the first waits for no other
        self._jobs.append((work, body, finish))

    def _run_next(self) -> None:
        (work, body, finish), arrival = self._jobs.popleft(), self._arrivals.popleft()
        if self._jobs:
            asyncio.get_running_loop().call_soon(self._run_next)
        try:
            outcome = Overloaded() if time.monotonic() - arrival > self._patience else work(body)
        except Exception as error:
            finish(error)
        else:
            finish(outcome)


class LoadShedder:
    """Small bodies run on the event loop; large ones in a thread, where they hold up no others."""

    def __init__(self, queue_time: float) -> None:
        self.small = LoopLane(queue_time)
        self._large = Lane(queue_time * _LARGE_PATIENCE)
        self._thread = ThreadPoolExecutor(1, "large-bodies")

    async def run(self, work: Callable[[bytes], T], body: bytes) -> T:
        if len(body) > LARGE_BODY_BYTES:
            async with self._large:
                return await asyncio.get_running_loop().run_in_executor(self._thread, work, body)
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.small.put(work, body, partial(_settle, done))
        return await done


def _settle(future: asyncio.Future[T], outcome: T | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
