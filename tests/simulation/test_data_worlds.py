import gzip
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from adbandit.core.errors import ConfigError
from adbandit.simulation.agents import agent_factory
from adbandit.simulation.data.ratings import read_ratings
from adbandit.simulation.onehot import Bins, OneHot
from adbandit.simulation.play import play
from adbandit.simulation.reporting.measures import measure
from adbandit.simulation.worlds import load_world
from adbandit_services.cli.world_options import check_click_files
from tests.support.agents import Listener

DATA = Path(__file__).parents[3] / "shared" / "data"
real_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")


def write_log(path, rates, rows=3000, propensity=lambda ad: 0.25):
    rng = np.random.default_rng(0)
    lines = ["ad_id,device,click,propensity"]
    for ad, device in rng.integers((4, 2), size=(rows, 2)):
        lines.append(f"a{ad},d{device},{int(rng.random() < rates(ad, device))},{propensity(ad)}")
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def ads16(tmp_path):
    """Twelve users, in the layout that others describe; all like the first category alone."""
    for user in range(1, 13):
        folder = tmp_path / f"part{user // 7}" / "Corpus" / "Corpus" / f"U{user:04}"
        folder.mkdir(parents=True)
        stars = [",".join("5" * 15)] + [",".join("123" * 5)] * 19
        tables = {
            "RT": [[f"Cat{i}" for i in range(20)], ["Toys &amp; games"] * 20, stars],
            "INF": [
                ["Name", "Last Name", "Gender", "Age", "Cap/Zip-Code", "Paypal"],
                ["hidden", "hidden", "F", 20 + user, "hidden", "hidden"],
            ],
            "PREF": [["Music"], ["Jazz, Rock &amp; roll"]],
            "B5": [["Question#", "Answer"], *([i, -2] for i in range(1, 11))],
        }
        for part, rows in tables.items():
            text = "\r\n".join(";".join(f'"{cell}"' for cell in row) for row in rows)
            (folder / f"U{user:04}-{part}.csv").write_text(text)
    return tmp_path


def test_ads16_is_read_without_anything_that_names_a_person(ads16):
    ratings = read_ratings(ads16)
    assert ratings.stars.shape == (12, 300)
    assert ratings.stars[0, 14:18].tolist() == [5, 1, 2, 3]
    assert ratings.ads[20] == {"ad_category": "Cat1", "ad_format": "format1"}
    user = ratings.users[11]
    assert (user["Age"], user["Music"], user["B5-10"]) == (32, ["Jazz", "Rock & roll"], "-2")
    assert "hidden" not in str(user)


def test_a_damaged_ads16_file_is_named(ads16):
    next(ads16.rglob("U0003-RT.csv")).write_text('Cat0\n"1,2"')
    with pytest.raises(ConfigError, match=r"U0003-RT\.csv: the last row should have 20 cells"):
        read_ratings(ads16)


def test_the_first_users_get_random_ads_and_held_out_ads_are_never_offered(ads16):
    world = load_world("ratings", data=ads16, random_users=4, update_every=4).build(0)
    trace = play(world, agent := Listener(world))
    played = [r for r in agent.requests if not r.get("shadow")]
    assert [len(r["candidates"]) for r in played] == [7] * 4 + [295] * 8
    assert (len(trace.impressions), len(trace.holdout), agent.updates) == (84, 60, [4, 8, 12])
    offered = {(r["user_id"], candidate["id"]) for r in played for candidate in r["candidates"]}
    tested = [case.request for case in world.holdout()]
    assert not offered & {
        (r["user_id"], candidate["id"]) for r in tested for candidate in r["candidates"]
    }


@pytest.mark.parametrize("name", ["network:greedy:warm_epochs=60", "blr:greedy:warm_epochs=1"])
def test_a_warm_start_comes_from_other_users_and_shows_at_once(ads16, name):
    world = load_world("ratings", data=ads16, warm_users=8, select=30).build(0)
    past = {case.request["user_id"] for case in world.history}
    assert len(past) == 8
    assert not past & {visit.request["user_id"] for visit in world.visits()}
    figures = measure(play(world, agent_factory(name)(world))).figures
    assert figures["lift"] > 5
    assert figures["warm_pr_auc"] > 0.9


def test_a_pool_of_criteo_rows_is_binned_and_its_truth_follows_the_file(tmp_path):
    rng = np.random.default_rng(0)
    with gzip.open(tmp_path / "day.gz", "wt") as file:
        for count, good in rng.integers((500, 2), size=(2000, 2)):
            click, kind = int(rng.random() < 0.1 + 0.4 * good), ["12345678", "1e345678"][good]
            print(click, count - 2, *[""] * 12, kind, *["0a1b2c3d"] * 24, "", sep="\t", file=file)
    keys = {"format": "criteo", "truth": "linear", "pool": 200, "select": 20, "requests": 30}
    world = load_world("pool", data=tmp_path / "day.gz", **keys).build(0)
    visit = next(world.visits())
    values = [list(candidate["features"].values()) for candidate in visit.request["candidates"]]
    good = np.array(["1e345678" in row for row in values])
    assert len({value for row in values for value in row if value.startswith("q")}) == 10
    assert [visit.truth[good].mean(), visit.truth[~good].mean()] == pytest.approx(
        [0.5, 0.1], abs=0.05
    )
    trace = play(world, agent_factory("laplace:greedy")(world))
    assert len(trace.impressions) == 30 * 20
    assert trace.regrets[-10:].mean() < 0.35 * trace.regrets[:10].mean()


@pytest.mark.parametrize("truth, gap", [("deep", 0.5), ("linear", 0.0)])
def test_only_the_deep_truth_knows_that_ads_suit_different_devices(tmp_path, truth, gap):
    data = write_log(tmp_path / "log.csv", lambda ad, device: 0.1 + 0.5 * (ad % 2 == device))
    drawn = list(
        islice(load_world("fitted", data=data, truth=truth, ctr=0.35).build(0).visits(), 40)
    )
    a0 = {v.request["context"]["device"]: v.truth[v.ids.index("a0")] for v in drawn}
    assert a0["d0"] - a0["d1"] == pytest.approx(gap, abs=0.08)


@pytest.mark.parametrize("name", ["pool", "fitted"])
def test_a_truth_from_a_share_of_the_non_clicks_has_the_full_traffics_rate(tmp_path, name):
    data = write_log(tmp_path / "log.csv", lambda *_: 0.5)
    world = load_world(name, data=data, truth="linear", negative_rate=0.1).build(0)
    assert next(world.visits()).truth.mean() == pytest.approx(1 / 11, rel=0.1)


def test_rows_that_a_world_leaves_out_are_reported(tmp_path, capsys):
    data = write_log(tmp_path / "log.csv", lambda *_: 0.5, rows=300)
    check_click_files([load_world("fitted", data=data, rows=200)])
    assert "only the first 200 rows are used; --set rows=300" in capsys.readouterr().err


def test_replay_estimates_a_policy_s_ctr_and_teaches_only_matched_rows(tmp_path):
    data = write_log(tmp_path / "log.csv", lambda ad, _: 0.5 if ad == 0 else 0.1)
    (tmp_path / "world.toml").write_text('kind = "logged"\ndata = "log.csv"')
    world = load_world(tmp_path / "world.toml").build(0)
    figures = measure(play(world, agent := Listener(world))).figures
    matched = [r for r in agent.requests if not r["shadow"]]
    assert len(matched) == figures["impressions"] == data.read_text().count("a0,")
    assert [figures["ctr"], figures["random_ctr"]] == pytest.approx([0.5, 0.2], abs=0.04)
    assert np.isnan(figures["regret"])
    assert agent.updates[:2] == [20, 40]


def test_replay_refuses_a_log_that_is_not_uniformly_random(tmp_path):
    data = write_log(tmp_path / "log.csv", lambda *_: 0.3, 100, lambda ad: (ad + 1) / 10)
    with pytest.raises(ConfigError, match="the propensities differ"):
        load_world("logged", data=data).build(0)


def test_a_very_common_number_gets_a_bin_of_its_own():
    bins = Bins({"gain": value} for value in [0] * 95 + [5000] * 5)
    assert bins.apply({"gain": 0}) != bins.apply({"gain": 1}) == bins.apply({"gain": 5000})


def test_rare_values_share_a_bounded_number_of_columns():
    rows = [{"site": "big"}] * 5 + [{"site": f"small{i}"} for i in range(100)]
    encoder = OneHot(rows, most=16)
    columns = [encoder.columns(row)[0] for row in [*rows, {"site": "unseen"}]]
    assert max(columns) < encoder.width == 16
    assert columns.count(columns[0]) == 5


@real_data
def test_coat_offers_only_rated_coats():
    ratings = read_ratings(DATA / "coat")
    assert ratings.stars.shape == (290, 300)
    for visit in load_world("ratings", data=DATA / "coat").build(0).visits():
        user = int(visit.request["user_id"].removeprefix("user-"))
        stars = ratings.stars[user, [int(ad.removeprefix("ad-")) for ad in visit.ids]]
        assert stars.min() > 0
        assert (visit.truth == (stars >= 4)).all()


@real_data
def test_open_bandit_is_replayed_with_its_item_features():
    folder = DATA / "open-bandit" / "random" / "men"
    spec = load_world("logged", data=folder / "men.csv.gz", ads=folder / "item_context.csv")
    world = spec.build(0)
    trace = play(world, agent := Listener(world))
    assert len(trace.impressions) == pytest.approx(10_000 / 34, rel=0.2)
    assert len(agent.requests[0]["candidates"][0]["features"]) == 4
