"""Databases as the first release wrote them, kept as SQL dumps. Every release must read them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import Publisher, open_log, replay
from adbandit.storage.outbox import Outbox
from tests.support.stores import numbered, values

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def settings(tmp_path):
    for name in ("events", "outbox", "models"):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as connection:
            connection.executescript((SAMPLES / f"{name}-1.sql").read_text())
    return make_settings({"data_dir": tmp_path, "storage": {"retention": "36500d"}})


def test_a_log_of_format_1_is_read_and_continued(settings):
    with closing(open_log(settings)) as log:
        (page,) = replay(log)
        decision, click = map(events.decode, page.records)
        assert (decision.request_id, decision.ads[0].id, click.event) == ("r1", "ad-1", "click")
        log.append(numbered(1))
        assert values(log, page.offsets) == [b"0"]


def test_an_outbox_of_format_1_is_forwarded(settings):
    with (
        closing(Outbox(settings.data_dir / "outbox.db", 2**20)) as outbox,
        closing(open_log(settings)) as log,
    ):
        assert outbox.forward(log) == (1, 0)
        assert b'"event":"dismiss"' in values(log)[-1]


def test_a_registry_of_format_1_serves_and_is_continued(settings):
    with Publisher(settings, "default") as publisher:
        catalog = publisher.registry.catalog("default")
        assert (catalog.serving, catalog.pinned, catalog.find(2).held) == (1, True, "a sample")
        assert (publisher.restore(bytes), publisher.next_version()) == (b"checkpoint 2", 3)
        ranker = Ranker(settings)
        ranker.load("default", Snapshot.from_bytes(publisher.registry.snapshot("default", 1)))
    assert ranker.rank({"candidates": [{"id": "a"}]}).response.model_version == 1
