"""The ranks of one training job. All run the same program, and meet in collectives.

Every rank must make the same calls in the same order. In a group of one they are plain calls, so a
single trainer runs the same code, and needs no network.
"""

import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

from adbandit.core import messages
from adbandit.core.errors import AdbanditError

T = TypeVar("T")


class WorkerLost(BaseException):
    """A worker died, or did not answer in time. No worker can go on, so nothing may catch this."""


class Transport(Protocol):
    rank: int
    size: int

    def all_to_all(self, parts: Sequence[messages.Pieces]) -> Sequence[memoryview]:
        """Sends `parts[i]` to rank i, and returns what each has sent here, in fresh memory.

        Raises `WorkerLost`.
        """


class _Failure(NamedTuple):
    depth: int
    """Of the `together` block that it has ended."""
    rank: int
    kind: str
    message: str


class _Interrupted(BaseException):
    """Carries a failure past all handlers, to the block in which it happened on its own rank."""

    def __init__(self, failure: _Failure, error: Exception | None = None) -> None:
        self.failure, self.error = failure, error


class ProcessGroup:
    """Values are plain data and arrays, as in `core.messages`. A rank's own is not copied."""

    def __init__(self, transport: Transport | None = None) -> None:
        self._transport = transport
        self.rank, self.size = (transport.rank, transport.size) if transport else (0, 1)
        self._depth, self._alone = 0, False
        self.stop = threading.Event()
        """Set when this rank is asked to end."""

    def all_to_all(self, values: Sequence[T]) -> list[T]:
        """Sends `values[i]` to rank i, and returns what each rank has sent here."""
        if self.size == 1:
            return list(values)
        assert not self._alone or isinstance(values[0], bool), "the other ranks are waiting"
        others = {id(value): value for rank, value in enumerate(values) if rank != self.rank}
        packed = {key: messages.dump((None, value)) for key, value in others.items()}
        found: list[T] = self._exchange([packed.get(id(value), []) for value in values])
        found[self.rank] = values[self.rank]
        return found

    def all_gather(self, value: T) -> list[T]:
        return self.all_to_all([value] * self.size)

    def gather(self, value: T) -> list[T]:
        """Rank 0 gets every rank's value, and the others an empty list."""
        values: list[Any] = self.all_to_all([value, *[None] * (self.size - 1)])
        return [] if self.rank else values

    def scatter(self, values: Sequence[T]) -> T:
        """Rank i gets rank 0's `values[i]`."""
        nothing: list[Any] = [None] * self.size
        return self.all_to_all(nothing if self.rank else values)[0]

    def broadcast(self, value: T) -> T:
        """Rank 0's."""
        return self.scatter([value] * self.size)

    def stopping(self) -> bool:
        """Whether any rank is asked to end."""
        return any(self.all_gather(self.stop.is_set()))

    def on_first(self, action: Callable[[], T]) -> T:
        """Rank 0 alone does it, and all get its result or its error.

        The only collective that it may call is `stopping`, which tells the others that it lives.
        """
        if self.size == 1 or self._alone:
            return action()
        with self._sharing_errors():
            told: Any = None
            if self.rank:
                while not isinstance(told, list):
                    told = self.all_gather(self.stop.is_set())[0]
            else:
                self._alone = True
                try:
                    told = [action()]
                finally:
                    self._alone = False
                self.all_gather(told)
            result: T = told[0]
            return result

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error in this block on any rank is raised from it on all, so they stay in step."""
        with self._sharing_errors():
            yield
            self.all_gather(None)

    @contextmanager
    def _sharing_errors(self) -> Iterator[None]:
        """The block must end with a collective."""
        if self.size == 1:
            yield
            return
        self._depth += 1
        try:
            try:
                yield
            except Exception as error:
                # The others are at some collective, or will be. This takes its place.
                own = _Failure(self._depth, self.rank, *_describe(error))
                self._exchange([messages.dump((own, None))] * self.size, own, error)
        except _Interrupted as stop:
            if stop.failure.depth < self._depth:
                raise
            raise stop.error or _error_of(stop.failure) from None
        finally:
            self._depth -= 1

    def _exchange(
        self,
        parts: list[messages.Pieces],
        own: _Failure | None = None,
        error: Exception | None = None,
    ) -> list[Any]:
        """Each part has a failure or None, and a value."""
        assert self._transport is not None
        parts[self.rank] = []
        found = self._transport.all_to_all(parts)
        told = [messages.load(part) if part else (own, None) for part in found]
        if failures := [_Failure(*failure) for failure, _ in told if failure]:
            first = min(failures)
            raise _Interrupted(first, error if first.rank == self.rank else None)
        return [value for _, value in told]


def _describe(error: Exception) -> tuple[str, str]:
    if isinstance(error, AdbanditError):
        return type(error).__name__, str(error)
    if isinstance(error, OSError):
        return AdbanditError.__name__, str(error)
    return "", "".join(traceback.format_exception(error))


def _error_of(failure: _Failure) -> Exception:
    """Of the same class, so that every rank handles it alike."""
    message = f"worker {failure.rank}: {failure.message}" if failure.rank else failure.message
    kinds: list[type[Exception]] = [AdbanditError]
    for kind in kinds:
        if kind.__name__ == failure.kind:
            return kind.__new__(kind, message)
        kinds += kind.__subclasses__()
    return AdbanditError(message) if failure.kind else RuntimeError(message)
