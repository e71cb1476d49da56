"""A thread that keeps something in step with the campaigns' database."""

import threading
from collections.abc import Callable

from adbandit_services.process import Trouble
from adbandit_services.ranker import metrics

_POLL_SECONDS = 0.25


class Poller:
    def __init__(self, name: str, follow: Callable[[], None], trouble: Trouble) -> None:
        self._follow, self._trouble, self._polling = follow, trouble, threading.Lock()
        self._done, self._polled = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self, patience: float) -> None:
        """It waits for the first poll, for so many seconds at most."""
        self._thread.start()
        self._polled.wait(patience)

    def poll(self) -> None:
        """It never raises. A route calls it too, so that its worker serves a change at once."""
        with self._polling:
            try:
                self._follow()
            except Exception as error:  # whatever it is, the thread must outlive it
                metrics.STORE_ERRORS.labels("database").inc()
                self._trouble.report(error)
            else:
                self._trouble.clear()

    def close(self) -> None:
        self._done.set()
        self._thread.join(2)

    def _run(self) -> None:
        while not self._done.is_set():
            self.poll()
            self._polled.set()
            self._done.wait(_POLL_SECONDS)
