"""The ranker's series. Label values come from the code and the settings, never from a request."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.0005, 0.001, 0.0015, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5)

REQUESTS = Counter(
    "adbandit_http_requests_total", "Calls that rank or report events.", ["path", "status"]
)
LATENCY = Histogram(
    "adbandit_http_request_duration_seconds",
    "From a call's headers to its answer.",
    ["path"],
    buckets=_SECONDS,
)
SLATES = Counter("adbandit_slates_total", "Slates served, without shadow calls.", ["arm"])

EVENTS_WRITTEN = Counter(
    "adbandit_events_written_total", "Events stored in the embedded log or the outbox.", ["type"]
)
EVENTS_DROPPED = Counter(
    "adbandit_events_dropped_total", "Events that will never reach the log.", ["reason"]
)
EVENTS_FORWARDED = Counter("adbandit_events_forwarded_total", "Events moved from outbox to Kafka.")
OUTBOX_EVENTS = Gauge(
    "adbandit_outbox_events", "Events waiting for Kafka.", multiprocess_mode="livemax"
)
OUTBOX_FILL = Gauge(
    "adbandit_outbox_fill_ratio", "The outbox's size over its bound.", multiprocess_mode="livemax"
)
STORE_ERRORS = Counter("adbandit_store_errors_total", "A ranker's failed store calls.", ["store"])

MODEL_VERSION = Gauge(
    "adbandit_model_version", "The version being served.", ["arm"], multiprocess_mode="livemin"
)
MODEL_CREATED = Gauge(
    "adbandit_model_created_timestamp_seconds",
    "When the version being served was made.",
    ["arm"],
    multiprocess_mode="livemin",
)
MODELS_REFUSED = Counter(
    "adbandit_models_refused_total", "Damaged, newer-format or non-finite models.", ["arm"]
)

CAMPAIGNS = Gauge("adbandit_campaigns", "Campaigns that are known.", multiprocess_mode="livemax")
PLAN_CREATED = Gauge(
    "adbandit_plan_created_timestamp_seconds",
    "When the biller made the plan in use.",
    multiprocess_mode="livemin",
)
CAMPAIGN_ADS_REFUSED = Counter(
    "adbandit_campaign_ads_refused_total", "Ads of an unknown campaign, or with no needed value."
)
CAPS_DOWN = Gauge(
    "adbandit_caps_down",
    "1 while capped campaigns are held back, as their counts cannot be read.",
    multiprocess_mode="livemax",
)
CAPS_LOST = Counter("adbandit_caps_lost_total", "Times that Redis had lost the caps' counts.")

# A counter that first appears above zero shows no increase.
for _reason in ("store_failed", "store_slow", "too_large"):
    EVENTS_DROPPED.labels(_reason)
for _store in ("database", "disk", "kafka", "registry"):
    STORE_ERRORS.labels(_store)
