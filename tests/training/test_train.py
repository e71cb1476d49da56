"""`adbandit train`, from the command line to the model that ranks."""

import json
import random
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from adbandit.core.config import make_settings
from adbandit.core.errors import AdbanditError
from adbandit.datasets.options import FileKeys
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.storage import LeaseHeld, Publisher, open_registry
from adbandit_services.cli import app
from tests.support.click_files import write
from tests.support.processes import System, eventually

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


def true_rate(ad, site, age):
    odds = 1 / 9 * (3 if ad == "007" else 1) * (7 if site == 2 else 1) * (1 if age else 0.25)
    return odds / (1 + odds)


def impressions(count):
    rng = random.Random(0)
    text = "ad_id,site_id,age,click\n"
    for _ in range(count):
        ad, site = rng.choice(["007", "7"]), rng.choice([1, 2, 3])
        age = rng.choice(["", rng.randrange(18, 70)])
        click = rng.random() < true_rate(ad, site, age)
        text += f"{ad},{site},{age},{int(click)}\n"
    return text


@pytest.fixture
def settings(tmp_path):
    return make_settings({"data_dir": tmp_path / "data", "random_share": 0})


@pytest.fixture
def train(settings, capsys):
    def run(*args):
        flags = ["--json", "--data-dir", settings.data_dir]
        app(["train", *map(str, [*args, *flags])], standalone_mode=False)
        out, run.said = capsys.readouterr()
        return json.loads(out)

    return run


def served(settings):
    with closing(open_registry(settings)) as registry:
        version = registry.catalog("default").serving
        return version and Snapshot.from_bytes(registry.snapshot("default", version))


def ctr(settings, ad, **context):
    ranker = Ranker(settings)
    ranker.load("default", served(settings))
    return ranker.rank({"context": context, "candidates": [{"id": ad}]}).response.ads[0].ctr


def test_requests_get_the_rates_that_the_file_taught(tmp_path, settings, train):
    text = impressions(8_000)
    result = train(write(tmp_path, text))
    assert (result["rows"], result["clicks"]) == (8_000, text.count(",1\n"))
    assert result["auc"] > 0.75 and result["rce"] > 15 and result["model_version"] == 1
    assert "context (code): site_id" in train.said and "100%" in train.said
    assert served(settings).encoder.categorical == ["site_id"]
    for ad, site, age in [("007", 2, 40), (7, 2, 40), (7, 1, 40), ("007", 2, None)]:
        rate = ctr(settings, ad, site_id=site, age=age)
        assert rate == pytest.approx(true_rate(ad, site, age), abs=0.06)
    assert ctr(settings, 7, site_id="2", age=40.0) == ctr(settings, 7, site_id=2, age=40)


@pytest.mark.slow
def test_subsampled_non_clicks_come_out_calibrated(tmp_path, settings, train):
    rng = random.Random(0)
    clicks = [rng.random() < 0.02 for _ in range(150_000)]
    kept = [click for click in clicks if click or rng.random() < 0.05]
    text = "".join(
        f"a{rng.randrange(20)},u{rng.randrange(2_000)},{y},{20 - 19 * y}\n" for y in kept
    )
    result = train(write(tmp_path, f"ad_id,user,click,weight\n{text}"), "--negative-rate", 0.05)
    assert result["calibration"] == pytest.approx(1, abs=0.15)
    assert ctr(settings, "a1", user="new") == pytest.approx(0.02, rel=0.2)


def test_the_holdout_is_the_last_rows_and_is_learnt_only_once_scored(tmp_path, settings, train):
    rows = [f"old,{int(n % 20 == 0)}\n" for n in range(900)] + ["new,1\n", "new,0\n"] * 150
    result = train(write(tmp_path, "ad_id,click\n" + "".join(rows)), "--holdout", 0.25)
    assert result["holdout_rows"] == 300 and result["calibration"] < 0.3
    assert ctr(settings, "new") == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("holdout", [0.2, 0])
def test_a_report_of_clicked_terms_is_not_published(tmp_path, settings, train, holdout):
    rows = [f"red,term {n},{'1,1' if n % 5 < 4 else '1000,10'}\n" for n in range(50)]
    path = write(tmp_path, "Ad,Search term,Impressions,Clicks\n" + "".join(rows))
    with pytest.raises(AdbanditError, match=r"worse than a constant.* every row has a click"):
        train(path, "--holdout", holdout)
    assert served(settings) is None


def test_one_unusual_new_ad_does_not_hold_back_a_report(tmp_path, train):
    rows = "a,900000,9000\nb,90000,2700\nc,90000,3600\nd,90000,1800\ne,900000,7000\n"
    result = train(write(tmp_path, f"ad,impressions,clicks\n{rows}"))
    assert result["rce"] < -5 and result["model_version"] == 1


def test_a_model_that_loses_to_a_constant_replaces_nothing(tmp_path, settings, train):
    train(write(tmp_path, "ad_id,click\n" + "c,1\nc,0\n" * 20))
    rows = "a,1\nb,0\na,0\nb,0\n" * 200 + "a,0\nb,1\na,0\nb,0\n" * 50
    path = write(tmp_path, f"ad_id,click\n{rows}")
    with pytest.raises(AdbanditError, match=r"nothing is published.* on the holdout"):
        train(path)
    assert served(settings).version == 1
    assert train(path, "--no-publish")["skipped"] == 0 and "worse than a constant" in train.said


def test_a_second_run_goes_on_from_the_first(tmp_path, settings, train):
    train(write(tmp_path, impressions(2_000)))
    result = train(write(tmp_path, "ad_id,click\n" + "other,0\nother,1\n" * 20), "--holdout", 0)
    assert result["model_version"] == 2 and result["auc"] is None
    assert served(settings).encoder.categorical == ["site_id"]
    assert ctr(settings, "007", site_id=2, age=40) > 2 * ctr(settings, 7, site_id=1, age=40)


def test_a_held_arm_is_refused_before_the_file_is_read_unless_nothing_is_stored(
    tmp_path, settings, train
):
    with Publisher(settings, "default") as trainer:
        with pytest.raises(LeaseHeld, match="stop that trainer"):
            train(tmp_path / "absent.csv")
        assert train(write(tmp_path, impressions(200)), "--no-publish")["model_version"] is None
        assert trainer.registry.checkpoint("default") is None
    assert served(settings) is None


@pytest.mark.parametrize("model", ["blr", "hybrid", "wide-deep"])
def test_any_arm_can_be_trained(tmp_path, train, model):
    config = write(tmp_path, f'[arms.a]\n[arms.b]\nmodel = "{model}"\npolicy = "greedy"', "c.toml")
    result = train(write(tmp_path, impressions(2_000)), "--config", config, "--arm=b", "--epochs=2")
    assert result["arm"] == "b" and result["auc"] > 0.7


def test_a_column_that_leaks_is_named(tmp_path, train):
    text = "os,paid,click\n" + "ios,1,0\nweb,1,0\nios,1.5,1\n" * 50
    train(write(tmp_path, text), "--no-publish")
    assert "column 'paid' may leak the label" in train.said


def test_a_user_id_that_requests_would_not_send_as_a_feature_is_named(tmp_path, train):
    text = "User ID,cost [EUR],os,click\n" + "u1,1,ios,0\nu2,2,web,1\n"
    train(write(tmp_path, text), "--no-publish", "--ignore", "cost [EUR]", "--ignore=os,")
    assert "column 'User ID' is a feature here" in train.said
    assert "ignored (as asked): cost [EUR], os" in train.said
    assert not (tmp_path / "data").exists()


def test_every_file_key_is_a_flag(capsys):
    app(["train", "--help"], standalone_mode=False)
    listed = capsys.readouterr().out
    assert all(f"--{key.replace('_', '-')} " in listed for key in FileKeys.model_fields)


def test_criteo_files_are_read(tmp_path, train):
    rng = random.Random(0)
    marks = [rng.random() < 0.25 for _ in range(600)]
    rows = [
        [int(mark), -1, *[""] * 12, "1e345678" if mark else "12345678", *[""] * rng.randrange(26)]
        for mark in marks
    ]
    text = "".join("\t".join(map(str, row)) + "\n" for row in rows)
    result = train(write(tmp_path, text), "--format", "criteo", "--no-publish")
    assert (result["rows"], result["clicks"], result["auc"]) == (600, sum(marks), 1)
    assert (
        "warning"
        not in train.said.replace("warning: column 'C1' may leak", "").partition("Training")[0]
    )


@pytest.mark.parametrize("flag", ["--holdout=20", "--negative-rate=0", "--arm=b", "--format=xls"])
def test_a_bad_flag_is_named(tmp_path, train, flag):
    with pytest.raises(AdbanditError, match=flag.partition("=")[0]):
        train(write(tmp_path, impressions(10)), flag)


def test_a_bad_file_ends_in_one_message(tmp_path):
    write(tmp_path, impressions(5) + "7,1,30,perhaps\n")
    command = [sys.executable, "-m", "adbandit_services", "train", "log.csv", "--json"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (1, "")
    [message] = run.stderr.splitlines()
    assert message.startswith("adbandit: log.csv, line 7, column 'click'")


@pytest.mark.slow
def test_serve_ranks_with_the_warm_start_and_goes_on_learning(tmp_path, settings, train):
    train(write(tmp_path, impressions(2_000)))
    request = {"context": {"site_id": 2, "age": 40}, "candidates": [{"id": "007"}]}
    with closing(System(tmp_path)) as system:
        server = system.start("serve")
        eventually(lambda: server.arm()["model_version"] == 1)
        before = server.rank("before", shadow=True, **request)["ads"][0]["ctr"]
        assert before == pytest.approx(0.7, abs=0.1)
        server.says("arm default: training")
        with pytest.raises(LeaseHeld):
            train(tmp_path / "log.csv")

        server.play("live", 300, **request)
        assert server.wait_trained(300, 60) > 1
        assert server.rank("after", shadow=True, **request)["ads"][0]["ctr"] != before
        assert server.stop() == 0

        train(tmp_path / "log.csv")
        server = system.start("serve")
        server.play("later", 5, **request)
        server.wait_trained(305, 61)


@pytest.mark.slow
@needs_data
def test_adult_needs_no_flags(train):
    result = train(DATA / "adult/adult.data.gz", DATA / "adult/adult.test.gz", "--no-publish")
    assert (result["rows"], result["clicks"]) == (48_842, 11_687)
    # The tuned logistic regression of benchmarks/warm_start.py.
    assert result["auc"] >= 0.927 and result["log_loss"] <= 0.2761
    assert result["calibration"] == pytest.approx(1, abs=0.05)


@pytest.mark.slow
@needs_data
def test_open_bandit_needs_only_its_item_file(settings, train):
    folder = DATA / "open-bandit/bts/all"
    result = train(folder / "all.csv.gz", "--ads", folder / "item_context.csv")
    assert (result["rows"], result["clicks"]) == (10_000, 42)
    encoder = served(settings).encoder
    assert sorted(encoder.ad.names) == [f"item_feature_{n}" for n in range(4)]
    assert all(name.startswith("user") for name in encoder.context.names)
    assert 0.001 < ctr(settings, 79) < 0.02


@pytest.mark.slow
def test_training_after_a_rollback_goes_on_from_that_version(tmp_path, settings, train):
    good = write(tmp_path, impressions(600))
    train(good)
    wanted = ctr(settings, "007", site_id=2, age=40)
    (tmp_path / "bad.csv").write_text("ad_id,click\n" + "007,0\n" * 3000 + "7,1\n" * 100)
    train(tmp_path / "bad.csv")
    app(["models", "rollback", "1", "--data-dir", str(settings.data_dir)], standalone_mode=False)
    good = write(tmp_path, impressions(700))
    app(["train", str(good), "--data-dir", str(settings.data_dir)], standalone_mode=False)
    assert served(settings).version == 3
    assert ctr(settings, "007", site_id=2, age=40) == pytest.approx(wanted, rel=0.25)


def test_fresh_starts_from_nothing(tmp_path, settings, train):
    train(write(tmp_path, "ad_id,site_id,click\n" + "a,1,1\na,1,0\n" * 500))
    train(write(tmp_path, "ad_id,click\n" + ("a,1\n" + "a,0\n" * 19) * 20), "--fresh")
    assert ctr(settings, "a") == pytest.approx(0.05, rel=0.2)
    assert served(settings).version == 2 and served(settings).encoder.categorical == []


@pytest.mark.slow
@needs_data
def test_upworthy_trains_as_rows_of_counts(train, monkeypatch):
    result = train(DATA / "upworthy/packages.csv.gz", "--no-publish")
    assert result["rows"] > 60_000_000 and "in 18,176 rows" in train.said
    assert 0.75 < result["calibration"] < 1.33
    # Later tests share no headline or image with earlier ones, so only their words can rank them.
    monkeypatch.setenv("ADBANDIT_FEATURES__TEXT", "headline")
    assert train(DATA / "upworthy/packages.csv.gz", "--no-publish")["auc"] > 0.52


def test_evaluate_takes_the_roles_from_the_model(tmp_path, settings, train, capsys):
    def evaluate(text):
        flags = ["--policy", "greedy", "--json", "--data-dir", str(settings.data_dir)]
        app(["evaluate", str(write(tmp_path, text)), *flags], standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    header = "ad_id,size,propensity,impressions,clicks\n"
    rows = [f"a{n},big,0.5,1000,200\nb{n},small,0.5,1000,20\n" for n in range(30)]
    train(write(tmp_path, header + "".join(rows)), "--ad-features", "size")
    unseen = header + "x,small,0.5,1000,20\ny,big,0.5,1000,200\n"
    result = evaluate(unseen)
    assert (result["impressions"], result["clicks"]) == (2000, 220)
    estimate = result["estimates"]["snips"]
    assert estimate["value"] == pytest.approx(0.2) and 0.17 < estimate["low"] < 0.185
    with pytest.raises(AdbanditError, match="'size' of 'x' varies by row"):
        evaluate(unseen + "x,big,0.5,10,1\n")
    with pytest.raises(AdbanditError, match="knows ads by size, which the file lacks"):
        evaluate("ad_id,propensity,click\nx,0.5,1\ny,0.5,0\n")
