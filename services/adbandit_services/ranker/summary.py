"""A few figures about the service for the live page, read from its own metrics."""

import math
from collections import Counter
from collections.abc import Iterable

from prometheus_client import Metric


def summarise(families: Iterable[Metric]) -> dict[str, str]:
    """All are since the ranker started."""
    counts: Counter[str] = Counter()
    buckets: dict[float, float] = {}
    for name, labels, value, *_ in (sample for family in families for sample in family.samples):
        if name == "adbandit_http_request_duration_seconds_bucket" and labels["path"] == "/rank":
            buckets[float(labels["le"])] = value
        elif name == "adbandit_http_requests_total":
            counts[labels["path"]] += int(value)
            counts[labels["status"][0]] += int(value)
    return {
        "/rank calls": f"{counts['/rank']:,}",
        "Median latency": _quantile(buckets, 0.5),
        "99th percentile": _quantile(buckets, 0.99),
        "/feedback calls": f"{counts['/feedback']:,}",
        "Refused (4xx)": f"{counts['4']:,}",
        "Failed (5xx)": f"{counts['5']:,}",
    }


def _quantile(buckets: dict[float, float], share: float) -> str:
    """Interpolated within its bucket, as Prometheus does."""
    wanted, floor, below = share * buckets.get(math.inf, 0), 0.0, 0.0
    for ceiling, count in sorted(buckets.items()):
        if count >= wanted > 0:
            if ceiling == math.inf:
                return f"over {floor:g} s"
            seconds = floor + (ceiling - floor) * (wanted - below) / (count - below)
            return f"{1000 * seconds:.1f} ms"
        floor, below = ceiling, count
    return "-"
