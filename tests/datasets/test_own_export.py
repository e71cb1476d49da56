"""Training on an export teaches what the log taught."""

import csv
import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from adbandit.core.events import Message
from adbandit.datasets.log import ClickLog
from adbandit.storage import open_log
from adbandit_services.cli import app
from tests.support.click_files import examples, opened
from tests.support.experiment import Experiment

RATES = {"=1+1": 0.3, "'007": 0.1, "12.0": 0.2}
REQUEST = {
    "k": 2,
    "user_id": "@home",
    "context": {"site_id": 7, "day": "2026-03-01", "tags": ["a", 2]},
    "candidates": [{"id": ad, "features": {"size": n + 0.5}} for n, ad in enumerate(RATES)],
}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """With late clicks, a spell whose feedback is lost, and clicks still to come."""
    folder = tmp_path_factory.mktemp("own")
    test = Experiment(data_dir=folder, trainer={"click_window": 60})
    (folder / "adbandit.toml").write_text(f'data_dir = "{folder}"\ntrainer.click_window = 60')
    request, late = REQUEST | {"user_id": None}, lambda: 30 * (test.rng.random() < 0.5)
    test.play(1000, RATES, delay=late, **request)
    # No click is on its way when the loss begins. The trainer would have learnt those impressions
    # in part, and a file's row counts whole or not at all.
    test.play(300, dict.fromkeys(RATES, 0), shadow=True, **request)
    test.play(1000, dict.fromkeys(RATES, 0), **request)
    test.play(1500, RATES, delay=late, **request)
    test.play(1, RATES, **REQUEST)
    test.pipelines["default"].feed.pause(100)
    with closing(open_log(test.settings)) as log:
        log.append([Message("", record.value) for record in test.records])
    return test


def run(test, *args):
    config = ["--config", test.settings.data_dir / "adbandit.toml"]
    result = CliRunner().invoke(app, list(map(str, [*args, *config])), catch_exceptions=False)
    return result.stdout


@pytest.mark.parametrize(
    "name", ["raw.jsonl.gz", "raw.parquet", "labelled.jsonl", "labelled.parquet", "labelled.csv"]
)
def test_an_export_gives_the_rows_that_the_trainer_learnt(logged, tmp_path, name):
    run(logged, "export", "--out", tmp_path / name, *["--labelled"] * ("labelled" in name))
    log, trained = (
        ClickLog([tmp_path / name], settings=logged.settings),
        logged.pipelines["default"].learner.trained,
    )
    assert (log.rows, log.clicks) == pytest.approx((trained.impressions, trained.clicks), rel=0.01)
    assert log.rows < 5500 and log.categorical == []
    rows = examples(log)
    assert {row.ad_id: row.ad for row in rows} == {
        ad["id"]: ad["features"] for ad in REQUEST["candidates"]
    }
    assert rows[0].context == REQUEST["context"] | {"tags": ["a", "2"]}
    assert {row.position for row in rows} == {0, 1}
    assert 100 < log.rows - len(rows) < 500  # the young ones that wait for their clicks
    assert log.clicks / len(rows) == pytest.approx(0.2, rel=0.1)


def test_train_takes_an_export(logged, tmp_path):
    run(logged, "export", "--out", tmp_path / "events.jsonl")
    result = json.loads(run(logged, "train", tmp_path / "events.jsonl", "--no-publish", "--json"))
    assert result["auc"] > 0.58 and result["calibration"] == pytest.approx(1, abs=0.15)


def test_exported_text_is_no_formula(logged):
    rows = list(csv.DictReader(run(logged, "export", "--labelled", "--format", "csv").splitlines()))
    assert {row["ad_id"] for row in rows} == {"'=1+1", "''007", "12.0"}
    assert rows[-1]["user_id"] == "'@home" and len(rows) == 7002


def test_flags_may_come_back_from_a_database_as_t_and_f(tmp_path):
    text = "request_id,ad_id,click,trusted,pending\n1,a,1,t,f\n2,a,0,f,f\n3,a,0,t,t\n"
    log = opened(tmp_path, text)
    assert (log.rows, len(examples(log))) == (2, 1)


def test_unconfirmed_ads_and_unreadable_events_are_reported(logged, tmp_path):
    events = [json.loads(record.value) for record in logged.records[:40]]
    decision, *_, last = [event for event in events if event["type"] == "decision"]
    confirmation = {key: decision[key] for key in ("format", "time", "request_id")}
    confirmation |= {"type": "feedback", "event": "impression", "ad_id": decision["ads"][0]["id"]}
    events += [confirmation, last | {"format": 99}]
    said = " ".join(opened(tmp_path, "".join(json.dumps(e) + "\n" for e in events)).warnings)
    assert "1 events cannot be read" in said and 'impressions = "confirmed"' in said
