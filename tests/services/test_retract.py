"""`adbandit retract`, and conversions in exports, files and estimates."""

import json
import time
from contextlib import closing

import pytest
from typer.testing import CliRunner

from adbandit.core.errors import AdbanditError
from adbandit.core.events import Message
from adbandit.datasets.log import ClickLog
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import open_log, open_registry
from adbandit_services.cli import app
from tests.support.click_files import opened
from tests.support.sales import DAY, Sales


@pytest.fixture
def test(tmp_path):
    made = Sales(data_dir=tmp_path / "data", random_share=1, candidate_sample=0.01)
    made.clock.now = time.time() - 2 * DAY
    (tmp_path / "adbandit.toml").write_text(
        f'data_dir = "{tmp_path}/data"\nrandom_share = 1\narms.default.model = "blr"'
    )
    return made


def run(test, *args):
    with closing(open_log(test.settings)) as log:
        log.append([Message("", record.value) for record in test.records])
    test.records.clear()
    config = ["--config", test.settings.data_dir.parent / "adbandit.toml"]
    return CliRunner().invoke(app, list(map(str, [*args, *config])), catch_exceptions=False)


def exported(test):
    return list(map(json.loads, run(test, "export", "--labelled").stdout.splitlines()))


def test_retract_takes_back_what_matches_however_old(test):
    test.show("a", "old")
    test.tell(test.show("a", "bot"), "click", "conversion")
    test.show("a", "bot")
    test.clock.now = time.time() - 60
    for ad, user in [("a", "bot"), ("b", "bot"), ("a", "kind")]:
        test.tell(test.show(ad, user), "click")
    assert "Would retract 4 impressions" in run(test, "retract", "--user=bot", "--dry-run").stdout
    assert len(exported(test)) == 6
    assert "1 impressions" in run(test, "retract", "--user=bot", "--ad=b", "--since=1h").stdout
    done = run(test, "retract", "--user=bot")
    assert "3 impressions with 2 clicks; 1 more" in done.stdout and not done.stderr
    left = [(row["user_id"], row["click"], row["conversion"]) for row in exported(test)]
    assert left == [("old", 0, 0), ("kind", 1, 0)]
    assert "nothing matches" in run(test, "retract", "--user=nobody").stderr
    for flags, cause in [
        ([], "--user"),
        (["--since=20260301"], "no time"),
        (["--since=2026-03-02", "--until=2026-03-01"], "not before"),
    ]:
        with pytest.raises(AdbanditError, match=cause):
            run(test, "retract", *flags)


@pytest.mark.slow
def test_estimates_of_conversions_and_value_hold_under_a_group_limit(test):
    candidates = [{"id": name, "group": name[0]} for name in ("x1", "x2", "x3", "y1")]
    for number in range(1500):
        body = {"request_id": number, "candidates": candidates, "k": 2, "max_per_group": 1}
        for ad in test.rank(body).ads:
            if ad.id == "x1" and number % 2:
                test.tell({"request_id": number, "ad_id": ad.id}, "conversion", value=4)
    for reward, each in (("conversions", 1), ("value", 4)):
        said = run(test, "evaluate", "--policy=passthrough", f"--reward={reward}", "--json").stdout
        ips = json.loads(said)["estimates"]["ips"]
        assert ips["low"] < each / 4 < ips["high"] < each / 3


@pytest.mark.parametrize("name", ["raw.parquet", "labelled.csv"])
def test_an_export_teaches_conversions(tmp_path, name):
    test = Sales(data_dir=tmp_path / "data")
    (tmp_path / "adbandit.toml").write_text(f'data_dir = "{tmp_path}/data"')
    for number in range(200):
        test.tell(test.show(bid_per="conversion"), "click", *["conversion"] * (number % 4 == 0))
    run(test, "export", "--out", tmp_path / name, *["--labelled"] * ("labelled" in name))
    (rows,) = ClickLog([tmp_path / name]).outcomes()
    assert rows.conversions.sum() == 50 and rows.trials.sum() == pytest.approx(200, abs=4)


def test_train_warm_starts_conversions_and_that_version_stays(test, tmp_path):
    lines = ["ad_id,impressions,clicks,sales", "a,9000,900,270", "b,9000,900,45"]
    (file := tmp_path / "report.csv").write_text("\n".join(lines))
    run(test, "train", file, "--conversion=sales", "--holdout=0")
    with closing(open_registry(test.settings)) as registry:
        catalog, model = registry.catalog("default"), registry.snapshot("default", 1)
    (ranker := Ranker(test.settings)).load("default", Snapshot.from_bytes(model))
    body = {"k": 2, "candidates": [{"id": ad, "bid_per": "conversion"} for ad in "ab"]}
    cvr = {ad.id: ad.cvr for ad in ranker.rank(body).response.ads}
    assert cvr == pytest.approx({"a": 0.3, "b": 0.05}, rel=0.1)
    for version in range(2, 20):
        later = catalog.versions[0].model_copy(update={"version": version, "warm_start": False})
        catalog = catalog.adding(later, 10)
    assert len(catalog.versions) == 11 and catalog.rolling_back(1).serving == 1


def test_a_conversion_may_be_a_flag_a_time_or_an_amount_in_either_file(tmp_path):
    text = "request_id,ad_id,click,sold\n1,a,1,yes\n2,a,1,2026-03-01\n3,a,1,9.5\n4,a,1,\n5,a,0,1\n"
    log = opened(tmp_path, text, conversion="sold")
    assert log.conversions == 3 and "no click of its own" in " ".join(log.warnings)
    with pytest.raises(AdbanditError, match=r"line 5.*'maybe' is no conversion"):
        opened(tmp_path, text.replace("1,\n", "1,maybe\n"), conversion="sold")
    (clicks := tmp_path / "clicked.csv").write_text("request_id,sold\n1,0\n2,1\n")
    log = opened(tmp_path, "request_id,ad_id\n1,a\n2,b\n3,a\n", conversion="sold", clicks=clicks)
    (rows,) = log.outcomes()
    assert (rows.trials.tolist(), rows.conversions.tolist()) == ([1, 1, 0], [0, 1, 0])
