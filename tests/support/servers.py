"""Finding the servers that `scripts/servers start` runs. A test without them is skipped."""

import json
import uuid
from contextlib import contextmanager

import httpx
import pytest

from tests.support import daemons

BACK_ENDS = ["embedded", pytest.param("kafka+redis", marks=pytest.mark.servers)]


def address(name):
    """The URL of "kafka", "redis", "postgresql" or "prometheus"."""
    server = daemons.running().get(name)
    if server is None:
        pytest.skip(f"{name} is not running: start it with scripts/servers start")
    return server["url"]


def need_servers():
    """For a test that starts servers of its own, in order to kill them."""
    for name in ("kafka", "redis", "postgresql", "prometheus"):
        address(name)


@contextmanager
def back_end(kind):
    """Settings for one of `BACK_ENDS`: topics and a Redis database that no other test has."""
    if kind == "embedded":
        yield {}
        return
    import redis

    log, server = address("kafka"), address("redis").removesuffix("/0")
    with redis.Redis.from_url(server) as counter:
        registry = f"{server}/{1 + counter.incr('databases') % 1000}"
    kafka = {"topic_prefix": f"test-{uuid.uuid4().hex[:12]}", "partitions": 3}
    try:
        yield {"log": log, "registry": registry, "kafka": kafka}
    finally:
        with redis.Redis.from_url(registry) as database:
            database.flushdb()


@contextmanager
def new_database():
    """The address of an empty PostgreSQL database that no other test has."""
    import psycopg

    server, name = address("postgresql"), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield server.removesuffix("postgres") + name
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def scraped(**jobs):
    """Have Prometheus scrape `job="host:port"`. Yields a function from a query to its results."""
    url = address("prometheus")
    file = daemons.HOME / "run" / "prometheus" / "targets" / f"{uuid.uuid4().hex}.json"
    groups = [{"targets": [target], "labels": {"job": job}} for job, target in jobs.items()]
    file.write_text(json.dumps(groups))
    try:
        yield lambda expression: query(url, expression)
    finally:
        file.unlink()


def query(url, expression):
    answer = httpx.get(f"{url}/api/v1/query", params={"query": expression}, timeout=30)
    return answer.raise_for_status().json()["data"]["result"]
