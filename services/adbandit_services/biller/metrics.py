"""The biller's series. Amounts are in the unit of bids."""

from prometheus_client import Counter, Gauge

CHARGED = Counter("adbandit_biller_charged_total", "Charges posted.")
CREDITED = Counter("adbandit_biller_credited_total", "Credits posted, which take charges back.")
GIVEN_AWAY = Counter(
    "adbandit_biller_given_away_total",
    "Delivered beyond a budget or after a pause, and not billed.",
)
UNBILLED = Counter(
    "adbandit_biller_unbilled_events_total", "Events that are malformed, or of no known auction."
)
EXPIRED = Counter(
    "adbandit_biller_expired_events_total", "Events that the log dropped before they were billed."
)
ERRORS = Counter("adbandit_biller_errors_total", "Turns that failed, and were tried again.")
BILLED_UNTIL = Gauge(
    "adbandit_biller_billed_until_timestamp_seconds",
    "The log has no unbilled event from before this time. 0 in a standby.",
    multiprocess_mode="max",
)
