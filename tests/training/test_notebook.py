"""`Bandit.train`, `save`, `load` and `publish`."""

import json
import pickle
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from typer.testing import CliRunner

from adbandit import AdbanditError, Bandit
from adbandit.core.config import make_settings
from adbandit.core.events import Message
from adbandit.storage import Publisher, open_log
from adbandit_services.cli import app
from adbandit_services.trainer.training import Training
from benchmarks.money.shop import Shop
from tests.support.experiment import RATES, Experiment

SMALL = {"model": "blr", "hash_bits": 12, "random_share": 0}
REQUEST = {"context": {"zip_code": 7}, "k": 3, "shadow": True}
REQUEST |= {"candidates": [{"id": name} for name in RATES]}


def table(rates=RATES, count=3000):
    rng = np.random.default_rng(0)
    ads = rng.choice(list(rates), count)
    clicks = rng.random(count) < np.array([rates[ad] for ad in ads])
    return pa.table({"creative": ads, "zip_code": rng.integers(9, size=count), "click": clicks})


def taught(data, **settings):
    bandit = Bandit(**SMALL | settings)
    return bandit, bandit.train(data, ad_id="creative")


def rates(bandit):
    return {ad.id: ad.ctr for ad in bandit.rank(REQUEST).ads}


@pytest.mark.slow
def test_every_kind_of_table_teaches_what_the_command_learns(tmp_path):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    pyarrow.csv.write_csv(table(), path := tmp_path / "log.csv")
    frame = table().to_pandas().astype({"creative": "category"})
    frame.index = pandas.Index(np.arange(len(frame))[::-1] * 3)
    bandit, result = taught(str(path))
    assert rates(bandit) == pytest.approx(RATES, rel=0.35)
    assert result["columns"] == {"creative": "ad id", "zip_code": "context", "click": "label"}
    for data in (
        table(),
        frame,
        frame.set_index("creative"),
        frame.set_index("creative", drop=False),
        polars.from_arrow(table()).lazy().cast({"creative": polars.Categorical}),
        [path],
    ):
        assert rates(taught(data)[0]) == pytest.approx(rates(bandit), rel=1e-4)
    odd = frame.assign(band=pandas.cut(frame["zip_code"], 3), mixed=[1, "a", None] * 1000)
    assert taught(odd)[1]["columns"].keys() >= {"band", "mixed"}
    flags = [f"--data-dir={tmp_path}", "--ad-id=creative", "--no-publish", "--json"]
    env = {"ADBANDIT_ARMS__DEFAULT__MODEL": "blr", "ADBANDIT_ARMS__DEFAULT__HASH_BITS": "12"}
    said = CliRunner().invoke(app, ["train", str(path), *flags], env=env).stdout.splitlines()[-1]
    assert json.loads(said)["log_loss"] == pytest.approx(result["log_loss"])


@pytest.mark.parametrize(
    ("data", "flags", "cause"),
    [
        (table(), {"ad_id": "creativ"}, "ad_id=: the table has no column 'creativ'; did you mean"),
        (table(), {"lable": "click"}, "label"),
        (table(), {"holdout": 20}, "holdout= is a share"),
        (object(), {}, "give a path, or a pandas"),
        ("nowhere.csv", {}, "no such file"),
    ],
)
def test_a_fault_is_named_in_a_notebook_s_terms(data, flags, cause):
    with pytest.raises(AdbanditError, match=cause):
        Bandit(**SMALL).train(data, **flags)


@pytest.mark.parametrize("model", ["hybrid-bayes", "hybrid"])
def test_a_saved_bandit_ranks_and_learns_on_alike(model, tmp_path):
    bandit, _ = taught(table(), model=model, hidden=[8], reserve_price=0.5, click_window="2h")
    bandit.save(path := tmp_path / "model")
    loaded = Bandit.load(path)
    assert (
        loaded.rank(REQUEST).ads == bandit.rank(REQUEST).ads and loaded.status() == bandit.status()
    )
    for one in (bandit, loaded):
        one.train(table(count=500), ad_id="creative")
    assert rates(loaded) == rates(bandit)
    for damaged in (path.read_bytes()[:-9] + b"different", pickle.dumps(print)):
        path.write_bytes(damaged)
        with pytest.raises(AdbanditError, match="damaged"):
            Bandit.load(path)


@pytest.mark.slow
def test_saving_and_loading_lose_no_late_click_and_no_sale(tmp_path):
    found = []
    for saving in (False, True):
        shop = Shop(model="blr", hash_bits=12)
        for number in range(1500):
            ids = shop.show("a", bid_per="conversion")
            if number % 10 == 0:
                shop.send(ids, "click", 300)
            if number % 40 == 0:
                shop.send(ids, "conversion", 5000)
            shop.wait(6)
            if number % 100 == 99:
                shop.bandit.update()
                if saving:
                    shop.bandit.save(tmp_path / "saved")
                    shop.bandit = Bandit.load(tmp_path / "saved", clock=lambda shop=shop: shop.now)
        shop.bandit.feedback({"request_id": "r3", "event": "retract"})
        shop.bandit.update()
        seen = shop.look("a", bid_per="conversion")
        found.append([*dict(shop.bandit.status().trained).values(), seen.ctr, seen.cvr])
    assert found[1] == pytest.approx(found[0], rel=1e-4) and found[0][:3] == [1499, 146, 17]


def test_numpy_s_clock_and_missing_values_work_in_process():
    pandas = pytest.importorskip("pandas")
    bandit = Bandit(**SMALL, clock=lambda: np.float32(1.7e9))
    bandit.train(table(), ad_id="creative")
    wanted = bandit.rank(REQUEST | {"context": {}}).ads
    for value in (float("nan"), np.float32("nan"), pandas.NA, pandas.NaT):
        ads = [{"id": name, "features": {"size": value}} for name in RATES]
        assert (
            bandit.rank(REQUEST | {"context": {"zip_code": value}, "candidates": ads}).ads == wanted
        )
    slate = bandit.rank({"candidates": ads})
    bandit.feedback({"request_id": slate.request_id, "ad_id": slate.ads[0].id, "event": "click"})
    bandit.update()
    assert bandit.status().trained.clicks == 1
    with pytest.raises(AdbanditError, match="bid"):
        bandit.rank({"candidates": [{"id": "a", "bid": float("nan")}]})


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.slow
def test_rows_that_were_learnt_are_skipped_and_no_others(timed, tmp_path, caplog):
    data = table(count=12_000)
    if timed:
        data = data.append_column("timestamp", pa.array(1.7e9 + np.arange(12_000) // 500 * 3600))
    bandit, first = taught(data[:6000])
    before = bandit.rank(REQUEST).ads
    bandit.save(tmp_path / "saved")
    again = (bandit := Bandit.load(tmp_path / "saved")).train(data[:6000], ad_id="creative")
    assert (first["skipped"], again["skipped"], again["auc"]) == (0, 6000, None)
    assert [(ad.ctr, ad.uncertainty) for ad in bandit.rank(REQUEST).ads] == [
        (ad.ctr, ad.uncertainty) for ad in before
    ]
    assert "6,000 of the 6,000 rows are skipped" in caplog.text
    moved = bandit.train(data[3000:], ad_id="creative")
    assert 2700 < moved["skipped"] <= 3000 and moved["holdout_rows"] == pytest.approx(1200, abs=60)
    elsewhere = data.set_column(1, "zip_code", pa.array(data["zip_code"].to_numpy() + 10))
    assert bandit.train(elsewhere, ad_id="creative")["skipped"] == 0
    assert bandit.train(data, ad_id="creative", fresh=True)["skipped"] == 0


@pytest.mark.slow
def test_logs_of_few_different_rows_are_not_taken_for_each_other():
    bandit, rng = Bandit(**SMALL), np.random.default_rng(0)
    for rate in (0.002, 0.002, 0.5, 0.5):
        data = pa.table({"ad_id": ["a"] * 20_000, "click": rng.random(20_000) < rate})
        assert bandit.train(data)["skipped"] == 0


@pytest.mark.slow
def test_a_running_trainer_checks_a_published_model_and_goes_on_from_it(tmp_path):
    arms = {"default": {"model": "blr", "hash_bits": 12}}
    (config := tmp_path / "adbandit.toml").write_text(
        '[arms.default]\nmodel = "blr"\nhash_bits = 12'
    )
    settings = make_settings({"arms": arms, "data_dir": tmp_path})
    test = Experiment(random_share=0.5)
    test.pipelines.clear()

    def traffic(count):
        start = len(test.records)
        test.play(count)
        log.append([Message("key", record.value) for record in test.records[start:]])
        while training.step():
            pass
        training.finish()

    with closing(open_log(settings)) as log, Publisher(settings, "default") as publisher:
        training = Training(settings, publisher, log)
        traffic(2000)
        with pytest.raises(AdbanditError, match="cannot start from"):
            taught(table(), hash_bits=13)[0].publish(config, tmp_path)
        backwards = taught(table({"poor": 0.9, "fair": 0.5, "good": 0.001}))[0]
        with pytest.raises(AdbanditError, match=r"version \d+ of arm default is held back"):
            backwards.publish(config=config, data_dir=tmp_path)
        assert publisher.catalog().serving == 1

        version = taught(table(count=30_000))[0].publish(data_dir=tmp_path)
        assert publisher.catalog().serving == version
        traffic(200)
        catalog = publisher.catalog()
        assert catalog.serving > version and catalog.resume_from is None
        assert 1000 < catalog.find(catalog.serving).trained.impressions < 1200
        training.close()

    flags = ["inspect", f"--data-dir={tmp_path}"]
    assert "Never used:" in CliRunner().invoke(app, flags).stdout
    found = json.loads(CliRunner().invoke(app, [*flags, "--ad=good", "--json"]).stdout)
    assert found["learnt_impressions"] > 9000
    assert found["impressions"] > 500 and found["ctr_low"] < RATES["good"] < found["ctr_high"]


def test_a_model_can_be_published_before_any_trainer_has_run(tmp_path):
    with pytest.raises(AdbanditError, match="no model to publish"):
        Bandit().publish(data_dir=tmp_path)
    bandit = Bandit()
    bandit.train(table(), ad_id="creative")
    assert bandit.publish(data_dir=tmp_path / "new") == 1
    settings = make_settings({"data_dir": tmp_path / "new"})
    with (
        closing(open_log(settings)) as log,
        Publisher(settings, "default") as publisher,
        closing(Training(settings, publisher, log)) as training,
    ):
        assert training.learner.snapshot(2, 0).wide.totals[1].sum() == 3000
    said = CliRunner().invoke(app, ["inspect", f"--data-dir={tmp_path / 'new'}"]).stdout
    assert "ad_id" in said.partition("Crosses")[0]


def test_a_model_that_is_worse_than_a_constant_is_not_published(tmp_path):
    rows = [f"red,term-{n},{'1,1' if n % 5 else '1000,10'}" for n in range(1, 51)]
    (path := tmp_path / "terms.csv").write_text("\n".join(["Ad,Search term,Impr.,Clicks", *rows]))
    bandit = Bandit(model="blr", hash_bits=12)
    for _ in range(2):  # the second time, all rows are skipped
        bandit.train(path)
    bandit.save(tmp_path / "bandit")
    with pytest.raises(AdbanditError, match=r"nothing is published.*search terms"):
        Bandit.load(tmp_path / "bandit").publish(data_dir=tmp_path / "data")
    assert not (tmp_path / "data").exists()
