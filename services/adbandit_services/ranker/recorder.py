"""Writing events to disk from one thread: decisions in the background, feedback before its 202."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from adbandit.core import events
from adbandit.core.errors import Unavailable
from adbandit.core.events import Event, Message
from adbandit_services.process import Trouble
from adbandit_services.ranker import metrics

FLUSH_SECONDS = 0.05
_MOST_BYTES = 64 * 2**20


class Recorder:
    """One queue keeps a click behind its decision, and one commit serves all who are waiting."""

    def __init__(
        self,
        append: Callable[[Sequence[Message]], object],
        sums: Callable[[float | None], Sequence[Event]],
    ) -> None:
        """`sums` gives the ranker's counts that are due by a time, or all for None."""
        self._append, self._sums = append, sums
        self._lock = threading.Lock()
        self._messages: list[Message] = []
        self._size = 0
        self._decisions = 0
        self._waiters: list[Future[None]] = []
        self._wake = threading.Event()
        self._closing = False
        self._trouble = Trouble("storing events")
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def decision(self, message: Message) -> None:
        """Never waits and never fails: what cannot be stored is counted."""
        with self._lock:
            if self._size < _MOST_BYTES:
                self._messages.append(message)
                self._size += len(message.value)
                self._decisions += 1
                return
        metrics.EVENTS_DROPPED.labels("store_slow").inc()

    def feedback(self, messages: Sequence[Message]) -> Future[None]:
        """Done when all the messages are durable, or with `Unavailable` when none is."""
        stored: Future[None] = Future()
        stored.set_running_or_notify_cancel()  # a caller that gives up cannot cancel it
        size = sum(len(message.value) for message in messages)
        with self._lock:
            if self._size >= _MOST_BYTES:
                raise Unavailable("the disk is too slow")
            self._messages += messages
            self._size += size
            self._waiters.append(stored)
        self._wake.set()
        return stored

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closing:
            self._wake.wait(FLUSH_SECONDS)
            self._wake.clear()
            self._flush(time.time())
        self._flush(None)

    def _flush(self, now: float | None) -> None:
        with self._lock:
            messages, decisions, waiters = self._messages, self._decisions, self._waiters
            self._messages, self._decisions, self._waiters, self._size = [], 0, [], 0
        try:
            sums = list(map(events.encode, self._sums(now)))
            if messages or sums:
                self._store(messages, decisions, sums)
        except Exception as error:  # whatever it is, this thread must outlive it
            self._trouble.report(error)
            metrics.STORE_ERRORS.labels("disk").inc()
            metrics.EVENTS_DROPPED.labels("store_failed").inc(decisions)
            for waiter in waiters:
                waiter.set_exception(Unavailable(str(error)))
        else:
            for waiter in waiters:
                waiter.set_result(None)

    def _store(self, messages: list[Message], decisions: int, sums: list[Message]) -> None:
        self._append(messages + sums)
        self._trouble.clear()
        metrics.EVENTS_WRITTEN.labels("decision").inc(decisions)
        metrics.EVENTS_WRITTEN.labels("feedback").inc(len(messages) - decisions)
