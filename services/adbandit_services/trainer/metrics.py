"""The trainer's series, and the small server that shows them when it runs alone."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

from prometheus_client import Counter, Gauge

from adbandit.evaluation.check import Cause
from adbandit_services.access import ApiKey
from adbandit_services.metrics import CONTENT_TYPE, exposition


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(f"adbandit_trainer_{name}", meaning, ["arm"], multiprocess_mode="livemax")


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"adbandit_trainer_{name}_total", meaning, ["arm", *labels])


ACTIVE = _gauge("active", "1 while this trainer holds the arm's lease, 0 as a standby.")
LAG = _gauge("lag_events", "Events in the log that the arm has not read; NaN if unknown.")
LAST_READ = _gauge("last_read_timestamp_seconds", "When the arm last reached the log.")
SILENT = _gauge("feedback_silent", "1 while ads are ranked and no clicks arrive.")

EVENTS = _counter("events", "Events read.")
OUTCOMES = _counter("join_outcomes", "What the join made of the events.", "outcome")
MALFORMED = _counter("malformed_events", "Records that were set aside.")
EXPIRED = _counter("expired_events", "Events that retention deleted before they were read.")
PUBLISHED = _counter("published_models", "Versions published.")
HELD = _counter("held_models", "Versions that the check held back.", "cause")
ERRORS = _counter("errors", "Steps that failed and will be tried again.")


def begin(arm: str) -> None:
    """A counter that first appears above zero shows no increase."""
    for series in (ACTIVE, LAG, SILENT, EVENTS, MALFORMED, EXPIRED, PUBLISHED, ERRORS):
        series.labels(arm)
    for cause in get_args(Cause):
        HELD.labels(arm, cause)
    for outcome in ("joined", "early", "late", "unknown", "duplicate", "trimmed"):
        OUTCOMES.labels(arm, outcome)


def serve(listener: socket.socket, key: ApiKey) -> None:
    """Answer `/metrics` and `/healthz` from a background thread."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            keys = (self.headers.get(name, "").encode() for name in ("authorization", "x-api-key"))
            path = self.path.partition("?")[0]
            if path == "/healthz":
                self._answer(200, b"ok\n")
            elif path != "/metrics":
                self._answer(404, b"The trainer has only /metrics and /healthz\n")
            elif key.admits(*keys):
                self._answer(200, exposition())
            else:
                self._answer(401, b"Send the API key as `Authorization: Bearer KEY`\n")

        def log_message(self, format: str, *args: object) -> None:
            """No access log."""

        def _answer(self, status: int, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(listener.getsockname()[:2], Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
