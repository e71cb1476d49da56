"""`adbandit report`, `models` and `evaluate`, given nothing but the data directory."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from adbandit.core.errors import AdbanditError
from adbandit_services.cli import app

OPEN_BANDIT = Path(__file__).parents[4] / "shared/data/open-bandit"


def run(*args):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def data(system):
    return f"--data-dir={system.settings.data_dir}"


def test_the_verdict_is_the_same_in_every_form(system, data, tmp_path):
    status = system.server.http.get("/status").json()["experiment"]
    verdict = status["verdict"]
    assert verdict.startswith("Arm new is better than control")
    assert json.loads(run("report", data, "--json").stdout)["verdict"] == verdict
    assert verdict in run("report", data, "--html", tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text()
    assert verdict in page
    assert ("<polyline" in page, "<script" in page, "http:" in page) == (True, False, False)
    assert system.server.metric("adbandit_arm_verdict", arm="new") == 1
    low = system.server.metric("adbandit_arm_lift_ratio", metric="ctr", bound="low")
    assert low == status["arms"]["new"]["lift"]["ctr"]["low"]


def test_models_are_listed_pinned_and_unpinned(data):
    assert "pinned to version" in run("models", "pin", "--arm=new", data).stdout
    assert "serving, pinned" in run("models", "list", data).stdout
    run("models", "unpin", "--arm=new", data)
    assert not json.loads(run("models", "list", "--json", data).stdout)["arms"]["new"]["pinned"]


def test_a_model_is_evaluated_on_the_event_log(data):
    result = json.loads(run("evaluate", data, "--arm=new", "--policy=greedy", "--json").stdout)
    assert result["estimates"].keys() == {"replay", "ips", "snips", "dr"}
    assert all(one["low"] < 0.4 < one["high"] for one in result["estimates"].values())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("models rollback", "several arms; give --arm one of: control, new"),
        ("models pin 99 --arm=new", "there is no version 99"),
        ("evaluate --arm=new --policy=best", "--policy: Input should be 'ucb'"),
        ("evaluate --target=p", "no file was named"),
        ("evaluate log.csv --negative-rate=0", "--negative-rate is above 0"),
        ("report --data-dir=nowhere", "there are no models in nowhere"),
    ],
)
def test_mistakes_are_named(data, args, message):
    with pytest.raises(AdbanditError, match=message):
        run(*args.split(), *([] if "data-dir" in args else [data]))


def test_a_nearly_deterministic_file_gets_a_warning_with_the_effective_sample_size(tmp_path):
    rows = [f"a,{int(i % 10 == 0)},0.999,0.5" for i in range(1999)] + ["b,0,0.001,0.5"]
    (file := tmp_path / "log.csv").write_text("\n".join(["ad_id,click,propensity,mine", *rows]))
    for flags in (["--target=mine"], ["--policy=random", f"--data-dir={tmp_path}"]):
        result = run("evaluate", file, *flags)
        assert "missing support" in result.stderr
        assert "effective sample size is 9 of 2,000" in result.stderr
    with pytest.raises(AdbanditError, match="row 1 of column 'ad_id'"):
        run("evaluate", file, "--target=ad_id")


def test_a_file_with_a_share_of_its_non_clicks_gives_the_full_files_estimates(tmp_path):
    found = []
    for step in (1, 10):
        rows = ["a,1,0.8,0.5"] * 40 + ["b,1,0.2,0.5"] * 30
        rows += ["a,0,0.8,0.5"] * (1560 // step) + ["b,0,0.2,0.5"] * (370 // step)
        (file := tmp_path / "log.csv").write_text("\n".join(["ad_id,click,propensity,p", *rows]))
        flags = "--json", "--target=p", f"--negative-rate={1 / step}"
        result = json.loads(run("evaluate", file, *flags).stdout)
        values = [result["estimates"][name]["value"] for name in ("ips", "snips", "dr")]
        found.append([result["impressions"], result["logged"]["value"], *values])
    assert found == [pytest.approx([2000, 0.035, 0.05, 0.05, 0.05])] * 2


def test_a_file_with_more_positions_than_ads_is_refused(tmp_path):
    (file := tmp_path / "log.csv").write_text("ad_id,position,propensity,click\na,0,1,0\nb,2,1,1")
    with pytest.raises(AdbanditError, match="3 positions, and only 2 ads"):
        run("evaluate", file, f"--data-dir={tmp_path}")


def test_an_interval_of_ctr_ends_at_one(tmp_path):
    (file := tmp_path / "log.csv").write_text("ad_id,propensity,click\na,0.5,1\nb,0.5,0\nb,0.5,1")
    result = json.loads(run("evaluate", file, "--json", f"--data-dir={tmp_path}").stdout)
    assert {one["high"] for one in [result["logged"], *result["estimates"].values()]} == {1}


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="the Open Bandit files are absent")
@pytest.mark.slow
def test_open_bandits_thompson_log_predicts_what_its_random_policy_got(tmp_path):
    thompson, random = (
        json.loads(run("evaluate", file, "--json", f"--data-dir={tmp_path}").stdout)
        for file in (OPEN_BANDIT / "bts/men/men.csv.gz", OPEN_BANDIT / "random/men/men.csv.gz")
    )
    truth = random["logged"]["value"]
    assert random["estimates"]["replay"]["value"] == pytest.approx(truth)
    assert thompson["estimates"].pop("replay") is None
    assert all(one["low"] < truth < one["high"] for one in thompson["estimates"].values())
