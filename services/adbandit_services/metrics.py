"""The text of `/metrics`. The ranker and the trainer each define their own series.

Processes under one supervisor write their values to files in one folder, and whichever is
scraped adds them up. prometheus-client reads the folder's name when it is imported.
"""

import os

from prometheus_client import REGISTRY, CollectorRegistry, disable_created_metrics, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

disable_created_metrics()


def recorded() -> CollectorRegistry:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return REGISTRY
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return registry


def exposition(*computed: Collector) -> bytes:
    return b"".join(generate_latest(one) for one in (recorded(), *computed))
