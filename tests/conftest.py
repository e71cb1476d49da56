import gc
import os
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import settings

from adbandit_services import memory
from adbandit_services.process import calm_collector

# Tests run side by side, and their arrays are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

memory.freeze_imports()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
settings.load_profile("seeded")

# These start first, so that no worker is left alone with a long file at the end.
LONGEST_FIRST = (
    "tests/faults/cluster/",
    "tests/test_docs.py",
    "tests/faults/",
    "tests/services/",
    "tests/deploy/",
    "tests/upgrade/",
    "tests/storage/",
    "tests/training/",
)


def pytest_collection_modifyitems(items):
    def place(item):
        return [not item.nodeid.startswith(path) for path in LONGEST_FIRST]

    items.sort(key=place)


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """A trainer collects garbage at each publish, and would walk every other file's objects."""
    gc.collect()
    calm_collector()


@pytest.fixture(autouse=True)
def seeded_request_ids(request, monkeypatch):
    """An impression's id decides when it is exposed, so random ids would unseed a test."""
    source = SimpleNamespace(urandom=Random(request.node.nodeid).randbytes)
    monkeypatch.setattr("adbandit.ranking.ranker.os", source)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where the servers were started on purpose, a test that cannot find them has failed."""
    report = yield
    if report.skipped and os.environ.get("REQUIRE_SERVERS") and item.get_closest_marker("servers"):
        report.outcome = "failed"
        report.longrepr = f"skipped although REQUIRE_SERVERS is set: {report.longrepr}"
    return report
