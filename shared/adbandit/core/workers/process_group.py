"""Remote calls between the processes of one training job.

Rank 0 is the leader: it names a function, every worker runs it, and the results come back.
A group of one makes plain calls, so a single trainer runs the same code, and needs no network.
"""

import pickle
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, Unavailable

T = TypeVar("T")
R = TypeVar("R")
_Buffer = bytes | memoryview
_STEP = 32  # items of a job between two looks at whether a call has come


class WorkerLost(BaseException):
    """A worker died, or did not answer in time. No worker can go on, so nothing may catch this."""


class Link(Protocol):
    """The transport between workers."""

    rank: int
    size: int

    def exchange(self, parts: Mapping[int, bytes], sources: Sequence[int]) -> Sequence[_Buffer]:
        """Sends each part to its worker, and returns what the `sources` have sent.

        Raises `WorkerLost`.
        """


class _Handle(NamedTuple):
    number: int


class _Failure(NamedTuple):
    kind: type[Exception]
    message: str


class ProcessGroup:
    def __init__(self, link: Link | None = None, settings: Settings | None = None) -> None:
        """`settings` are this worker's own, so that no password crosses the network."""
        self._link, self.settings = link, settings
        self.rank, self.size = (link.rank, link.size) if link else (0, 1)
        self._others = [rank for rank in range(self.size) if rank != self.rank]
        self._objects: dict[int, Any] = {}
        self._numbers, self.in_step = count(1), True
        self._background, self._idle = ThreadPoolExecutor(1, "background"), threading.Event()
        self._idle.set()
        self.stop = threading.Event()
        """Set when this worker is asked to end."""

    @property
    def shares(self) -> list[float]:
        """Each worker's fraction of scattered work. The leader, with much else to do, gets less."""
        if self.size == 1:
            return [1.0]
        leaders = 0.5 / self.size
        return [leaders, *[(1 - leaders) / (self.size - 1)] * (self.size - 1)]

    def is_stopping(self) -> bool:
        return self.stop.is_set()

    def make(self, kind: Callable[..., T], *args: object) -> "Remote[T]":
        """Construct one on each worker.

        Here and in calls, each worker gets its own side of a `ProcessGroup` or `Remote` argument.
        """
        number = next(self._numbers)
        self.each(ProcessGroup._make, self, number, kind, *args)
        return Remote(self, number, self._objects[number])

    def each(self, function: Callable[..., R], *args: object) -> list[R]:
        return self.scatter(function, [args] * self.size)

    def scatter(self, function: Callable[..., R], args: Sequence[Sequence[object]]) -> list[R]:
        """Worker i calls it with `args[i]`. If any fails, this raises, but once all are done."""
        calls = [(function, [_handle(value) for value in own]) for own in args]
        if self.size == 1:
            return [self._call(*calls[0])]
        if not self.in_step:
            raise WorkerLost("the workers are out of step")
        orders = {rank: pickle.dumps(calls[rank], 5) for rank in self._others}
        self.in_step = False
        self._exchange(orders)
        try:
            own: Any = self._call(*calls[0])
        except Exception as error:
            own = error
        answers = [own, *map(pickle.loads, self._exchange({}, self._others))]
        self.in_step = True
        for rank, answer in enumerate(answers):
            if isinstance(answer, Exception):
                raise answer
            if isinstance(answer, _Failure):
                raise answer.kind(f"worker {rank}: {answer.message}")
        return answers

    def all_to_all(self, parts: Sequence[bytes]) -> Sequence[_Buffer]:
        """Within a call: send `parts[i]` to worker i, and return what the others sent here."""
        return self._exchange({rank: parts[rank] for rank in self._others}, self._others)

    def run_when_idle(self, job: Callable[[], R]) -> Callable[[], R]:
        """Run the job in a thread; a follower first answers its call. Jobs keep their order.

        The function that this returns gives the result, and has the job start at once if need be.
        """

        def run() -> R:
            self._idle.wait()
            return job()

        def result() -> R:
            idle = self._idle.is_set()
            self._idle.set()
            try:
                return future.result()
            finally:
                if not idle:
                    self._idle.clear()

        future = self._background.submit(run)
        return result

    def pausing_for_calls(self, items: Iterable[T]) -> Iterator[T]:
        """For the loop of a `run_when_idle` job: it pauses during calls, so as not to slow them."""
        for number, item in enumerate(items):
            if not number % _STEP:
                self._idle.wait()
            yield item

    def follow(self) -> None:
        """The main loop of every worker but the leader: answer calls until dismissed."""
        try:
            while order := self._exchange({}, [0])[0]:
                self._idle.clear()
                try:
                    answer = pickle.dumps(self._call(*pickle.loads(order)), 5)
                except Exception as error:
                    answer = pickle.dumps(_failure(error))
                self._idle.set()
                self._exchange({0: answer})
        finally:
            self._idle.set()  # or a job would wait for ever, and the process with it

    def dismiss(self) -> None:
        if self.in_step:
            self.in_step = False
            self._exchange(dict.fromkeys(self._others, b""))

    @contextmanager
    def undoing_on_error(self) -> Iterator[None]:
        """What is made inside is closed again if the block fails."""
        before = set(self._objects)
        try:
            yield
        except Exception:
            for number in sorted(self._objects.keys() - before, reverse=True):
                self.drop(number)
            raise

    def drop(self, number: int) -> None:
        if self.in_step:
            self.each(ProcessGroup._drop, self, number)
        else:
            self._drop(number)

    def _exchange(
        self, parts: Mapping[int, bytes], sources: Sequence[int] = ()
    ) -> Sequence[_Buffer]:
        return self._link.exchange(parts, sources) if self._link else []

    def _call(self, function: Callable[..., R], args: Sequence[object]) -> R:
        def own(value: object) -> object:
            if not isinstance(value, _Handle):
                return value
            return self._objects[value.number] if value.number else self

        return function(*map(own, args))

    def _make(self, number: int, kind: Callable[..., object], *args: object) -> None:
        self._objects[number] = kind(*args)

    def _drop(self, number: int) -> None:
        if close := getattr(self._objects.pop(number, None), "close", None):
            close()


class Remote(Generic[T]):
    """An object of which each worker has its own."""

    def __init__(self, process_group: ProcessGroup, number: int, own: T) -> None:
        self._process_group, self.number, self.own = process_group, number, own

    def each(self, method: Callable[..., R], *args: object) -> list[R]:
        return self._process_group.each(method, self, *args)

    def scatter(self, method: Callable[..., R], args: Sequence[Sequence[object]]) -> list[R]:
        return self._process_group.scatter(method, [(self, *own) for own in args])

    def close(self) -> None:
        self._process_group.drop(self.number)


def _handle(value: object) -> object:
    if isinstance(value, Remote):
        return _Handle(value.number)
    return _Handle(0) if isinstance(value, ProcessGroup) else value


def _failure(error: Exception) -> _Failure:
    if isinstance(error, AdbanditError | OSError):
        return _Failure(
            Unavailable if isinstance(error, Unavailable) else AdbanditError, str(error)
        )
    return _Failure(RuntimeError, "".join(traceback.format_exception(error)))
