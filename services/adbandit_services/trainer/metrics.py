"""The trainer's Prometheus metrics."""

from typing import get_args

from prometheus_client import Counter, Gauge

from adbandit.evaluation.check import Cause


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(f"adbandit_trainer_{name}", meaning, ["arm"], multiprocess_mode="livemax")


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"adbandit_trainer_{name}_total", meaning, ["arm", *labels])


ACTIVE = _gauge("active", "1 while this trainer holds the arm's lease, 0 as a standby.")
LAG = _gauge("lag_events", "Events in the log that the arm has not read; NaN if unknown.")
LAST_READ = _gauge("last_read_timestamp_seconds", "When the arm last reached the log.")
SILENT = _gauge("feedback_silent", "1 while far fewer clicks arrive than usual, or none.")
NO_CONVERSIONS = _gauge("conversions_silent", "1 while far fewer conversions arrive, or none.")

EVENTS = _counter("events", "Events read.")
OUTCOMES = _counter("join_outcomes", "What the join made of the events.", "outcome")
MALFORMED = _counter("malformed_events", "Records that were set aside.")
EXPIRED = _counter("expired_events", "Events that the log has lost, to retention or a restore.")
PUBLISHED = _counter("published_models", "Versions published.")
HELD = _counter("held_models", "Versions that the check held back.", "cause")
ERRORS = _counter("errors", "Steps that failed and will be tried again.")


def begin(arm: str) -> None:
    """A counter that first appears above zero shows no increase."""
    for gauge in (ACTIVE, LAG, SILENT, NO_CONVERSIONS):
        gauge.labels(arm)
    for counter in (EVENTS, MALFORMED, EXPIRED, PUBLISHED, ERRORS):
        counter.labels(arm)
    for cause in get_args(Cause):
        HELD.labels(arm, cause)
    for outcome in ("joined", "early", "late", "unknown", "duplicate", "trimmed"):
        OUTCOMES.labels(arm, outcome)
    for outcome in ("conversion", "early_conversion", "retraction"):
        OUTCOMES.labels(arm, outcome)
    for kind in ("conversion", "retraction"):
        OUTCOMES.labels(arm, f"unmatched_{kind}")
