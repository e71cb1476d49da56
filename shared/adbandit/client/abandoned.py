"""Retracting `/rank` calls that timed out, whose slates the ranker may have logged as shown."""

import logging
import threading
from collections import deque
from collections.abc import Callable

import httpx

_MOST_WAITING, _AT_ONCE = 100_000, 1000
_RETRY_SECONDS, _CLOSING_SECONDS = 0.5, 2.0
_logger = logging.getLogger(__name__)


class Abandoned:
    """A queue of retractions. A thread sends them, so no caller waits, and ends when idle."""

    def __init__(self, connect: Callable[[], httpx.Client]) -> None:
        self._connect = connect
        self._waiting: deque[dict[str, object]] = deque(maxlen=_MOST_WAITING)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

    def retract(self, request_id: object, attempt: str) -> None:
        with self._lock:
            self._waiting.append({"request_id": request_id, "event": "retract", "attempt": attempt})
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._run, name="adbandit-retract", daemon=True
                )
                self._thread.start()

    def close(self) -> None:
        """Gives those that wait one more try."""
        self._closing.set()
        if thread := self._thread:
            thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        with self._connect() as http:
            while events := self._next():
                while not self._send(http, events):
                    if self._closing.is_set():
                        return
                    self._closing.wait(_RETRY_SECONDS)

    def _next(self) -> list[dict[str, object]]:
        with self._lock:
            if not self._waiting:
                self._thread = None
            return [self._waiting.popleft() for _ in range(min(len(self._waiting), _AT_ONCE))]

    def _send(self, http: httpx.Client, events: list[dict[str, object]]) -> bool:
        """Returns False if another try may help."""
        try:
            status = http.post("/feedback", json=events).status_code
        except httpx.RequestError:
            return False
        if status >= 500 or status in (408, 429):
            return False
        if status >= 300:
            _logger.warning(
                "%d unseen slates still count: the ranker answered %d", len(events), status
            )
        return True
