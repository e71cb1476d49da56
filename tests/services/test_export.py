import gzip
import json
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from adbandit.core.events import Message
from adbandit.ranking import Ranker
from adbandit_services.cli import app
from tests.support.processes import System
from tests.support.servers import BACK_ENDS, back_end

REQUEST = {"request_id": "r1", "context": {"city": "Köln"}, "candidates": [{"id": "007"}]}


def export(system, *args):
    return CliRunner().invoke(app, ["export", *map(str, args)], env=system.env)


@pytest.fixture(params=BACK_ENDS)
def logged(request, tmp_path):
    with back_end(request.param) as stores, closing(System(tmp_path, **stores)) as system:
        ranker = Ranker(system.settings, clock=lambda: 86400.5)
        decision = ranker.rank(json.dumps(REQUEST, indent=2).encode()).message
        click = ranker.feedback({"request_id": "r1", "ad_id": "007", "event": "click"})
        with system.log() as log:
            log.append([decision, Message("r1", b"junk"), *click])
        yield system


def test_json_lines_hold_one_event_each_and_junk_is_counted(logged, tmp_path):
    result = export(logged)
    decision, click = map(json.loads, result.stdout.splitlines())
    assert (decision["context"], decision["ads"][0]["id"]) == ({"city": "Köln"}, "007")
    assert (click["type"], click["event"]) == ("feedback", "click")
    assert result.stderr == "Exported 2 events; left out 1 malformed records.\n"
    export(logged, "--out", tmp_path / "events.jsonl.gz")
    assert gzip.decompress((tmp_path / "events.jsonl.gz").read_bytes()) == result.stdout_bytes


def test_parquet_has_typed_columns(logged, tmp_path):
    export(logged, "--out", tmp_path / "events.parquet")
    decision, click = pq.read_table(tmp_path / "events.parquet").to_pylist()
    assert json.loads(decision["context"]) == {"city": "Köln"}
    assert (decision["ads"][0]["propensity"], decision["time"].timestamp()) == (1.0, 86400.5)
    assert (click["ad_id"], click["ads"]) == ("007", None)


def test_a_missing_log_is_an_error_and_creates_nothing(system, tmp_path):
    result = export(system, "--out", tmp_path / "events.jsonl")
    assert "there is no event log in" in str(result.exception)
    assert list(tmp_path.iterdir()) == []
