"""Emptying the outbox into Kafka, in the background."""

import logging
import threading
import time
from contextlib import closing, suppress

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError
from adbandit.storage import EventLog, open_log
from adbandit.storage.outbox import Outbox
from adbandit_services.process import Trouble
from adbandit_services.ranker import metrics

logger = logging.getLogger(__name__)
_PAUSE_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_DRAIN_SECONDS = 5.0


class Forwarder:
    """Every worker has one; the one whose turn it is does the work."""

    def __init__(self, settings: Settings, outbox: Outbox) -> None:
        self._settings = settings
        self._outbox = outbox
        self._closing = threading.Event()
        self._trouble = Trouble("sending events to Kafka (they wait in the outbox)")
        self._thread = threading.Thread(target=self._run, name="forwarder", daemon=True)
        self._thread.start()

    def measure(self) -> None:
        """Set the outbox's gauges. The forwarding thread cannot: it may be waiting for Kafka."""
        with suppress(AdbanditError):
            bound = self._settings.storage.outbox_bytes
            metrics.OUTBOX_EVENTS.set(self._outbox.waiting())
            metrics.OUTBOX_FILL.set(self._outbox.used_bytes() / bound)

    def close(self) -> None:
        """Send what is left, if Kafka takes it soon."""
        self._closing.set()
        self._thread.join(_DRAIN_SECONDS)
        with suppress(AdbanditError):
            if self._outbox.take_turn() and (waiting := self._outbox.waiting()):
                logger.warning("%d events stay in the outbox until the next start", waiting)

    def _run(self) -> None:
        with closing(open_log(self._settings)) as log:
            pause = 0.0
            while not self._closing.wait(pause):
                pause = _RETRY_SECONDS if self._drain(log) is None else _PAUSE_SECONDS
            # The worker whose turn it is may have had its last look before our last events came.
            with suppress(AdbanditError):
                while self._outbox.waiting() and not self._outbox.take_turn():
                    time.sleep(_PAUSE_SECONDS)
            while self._drain(log):
                pass

    def _drain(self, log: EventLog) -> int | None:
        """Returns how many events went, or None on a failure."""
        try:
            sent = self._forward(log) if self._outbox.take_turn() else 0
        except Exception as error:  # whatever it is, this thread must outlive it
            self._trouble.report(error)
            metrics.STORE_ERRORS.labels("kafka").inc()
            return None
        return sent

    def _forward(self, log: EventLog) -> int:
        log.append([])  # connects, so that the topics exist and a fault shows before any traffic
        total = 0
        while True:
            sent, too_large = self._outbox.forward(log)
            total += sent
            metrics.EVENTS_FORWARDED.inc(sent - too_large)
            metrics.EVENTS_DROPPED.labels("too_large").inc(too_large)
            self._trouble.clear()
            if sent < Outbox.AT_ONCE // 2:
                return total
