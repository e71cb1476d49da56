from itertools import islice

import numpy as np
import pytest
from scipy.special import logit

from adbandit.core.errors import ConfigError
from adbandit.core.wire.schema import RankRequest
from adbandit.simulation.play import play
from adbandit.simulation.worlds import load_world
from adbandit.simulation.worlds.synthetic import SyntheticSpec
from tests.support.agents import Listener

FLAT = {"context_effect": 0, "user_effect": 0, "interaction": 0}


def build(**keys):
    return SyntheticSpec(**{"users": 500, "requests": 3000} | keys).build(0)


def visits(world):
    return list(islice(world.visits(), world.requests))


def logits_by_ad(world):
    """(requests, ads), where every ad is a candidate."""
    return np.array([logit(visit.truth[np.argsort(visit.ids)]) for visit in visits(world)])


@pytest.mark.parametrize("name", ["turnover", "drift", "nonlinear", "late-clicks", "slots", "demo"])
def test_built_in_worlds_make_valid_requests_at_their_click_rate(name):
    spec = load_world(name, requests=2000, users=500)
    drawn = visits(spec.build(0))
    assert len(RankRequest.model_validate(drawn[-1].request).candidates) == spec.candidates
    assert np.mean([visit.truth for visit in drawn]) == pytest.approx(spec.ctr, rel=0.35)


def test_agents_meet_the_same_requests_and_the_same_luck():
    world = build(candidates=2, slots=[1, 1], ctr=0.3, ad_lifetime="5m", drift=0.3)
    one, other = Listener(world), Listener(world, lambda candidates: candidates[::-1])
    play(world, one), play(world, other)
    assert one.requests == other.requests
    assert sorted(map(str, one.events)) == sorted(map(str, other.events)) != []


def test_another_seed_is_another_world():
    first, second = (next(SyntheticSpec(users=9).build(seed).visits()) for seed in (0, 1))
    assert first.request != second.request


def test_the_oracle_has_no_regret_and_a_random_order_has_the_stated_one():
    world = build(slots=[1, 0.5, 0.2], bid_spread=0.5)
    known = iter(visits(world))

    def by_value(candidates):
        values = next(known).truth * [candidate["bid"] for candidate in candidates]
        return [candidates[i] for i in np.argsort(-values)]

    assert play(world, Listener(world, by_value)).regret == pytest.approx(0, abs=1e-9)
    requests = play(world, Listener(world)).requests
    assert requests["value"].sum() == pytest.approx(requests["random_value"].sum(), rel=0.05)


def test_ads_turn_over_at_the_stated_lifetime():
    drawn = visits(build(rate=1, ads=40, ad_lifetime=600))
    assert len({ad for visit in drawn for ad in visit.ids}) == pytest.approx(40 + 200, rel=0.2)
    assert np.isinf(drawn[0].ages).all()
    assert np.median(drawn[-1].ages) < 1200


def test_quality_stands_still_unless_it_drifts():
    assert logits_by_ad(build(ads=20, **FLAT)).std(axis=0).max() < 1e-9
    drifting = logits_by_ad(build(ads=20, drift=0.5, drift_time="20s", **FLAT))
    assert drifting.std(axis=0).mean() == pytest.approx(0.5, rel=0.2)


def test_a_season_comes_round_again():
    logits = logits_by_ad(build(ads=20, rate=1, season=0.4, season_period=1000, **FLAT))
    assert logits[:1000] == pytest.approx(logits[1000:2000], abs=1e-4)
    assert np.abs(logits[0] - logits[500]).mean() > 0.2


@pytest.mark.parametrize("nonlinear", [0, 1])
def test_crosses_of_context_and_ad_express_all_but_the_nonlinear_part(nonlinear):
    context = {"categories": [3, 4], "tags": 5, "irrelevant": 2}
    world = build(ads=20, context=context, user_effect=0, nonlinear=nonlinear)
    contexts = [visit.request["context"] for visit in visits(world)]
    columns = [[c[f"user_cat{i}"] == f"v{v}" for c in contexts] for i in (0, 1) for v in range(4)]
    columns += [[f"t{tag}" in c["user_tags"] for c in contexts] for tag in range(5)]
    x, logits = np.array(columns, float).T, logits_by_ad(world)
    left = (logits - x @ np.linalg.lstsq(x, logits)[0]).std()
    assert left == pytest.approx(nonlinear, rel=0.3, abs=1e-6)


def test_late_clicks_arrive_late_and_never_out_of_order():
    world = build(ctr=0.4, rate=1, late_share=0.5, click_delay="20s")
    play(world, agent := Listener(world))
    asked = {request["request_id"]: request["time"] for request in agent.requests}
    delays = np.array([event["time"] - asked[event["request_id"]] for event in agent.events])
    assert (delays > 0).mean() == pytest.approx(0.5, abs=0.05)
    assert delays[delays > 0].mean() == pytest.approx(20, rel=0.15)
    assert (np.diff([event["time"] for event in agent.events]) >= 0).all()


def test_low_slots_get_fewer_clicks_and_poor_ads_more_dismissals():
    world = build(ctr=0.3, slots=[1, 0.4], dismiss_rate=0.1)
    shown = play(world, agent := Listener(world)).impressions
    top, low = (shown[shown["position"] == slot] for slot in (0, 1))
    assert [top["click"].mean(), low["click"].mean()] == pytest.approx([0.3, 0.12], abs=0.025)
    assert top["dismissed"].mean() == pytest.approx(0.1, abs=0.02)
    assert top["truth"][top["dismissed"]].mean() < 0.8 * top["truth"].mean()
    assert sum(e["event"] == "dismiss" for e in agent.events) >= shown["dismissed"].sum() - 2


def test_a_returning_user_has_the_same_context_and_updates_keep_their_interval():
    world = build(users=50, update_every=1000)
    play(world, agent := Listener(world))
    assert len({(r["user_id"], str(r["context"])) for r in agent.requests}) == 50
    assert agent.updates == [1000, 2000]
    assert "user_id" not in next(build(users=0).visits()).request


def test_a_world_file_forgives_letter_case(tmp_path):
    (tmp_path / "world.toml").write_text('Kind = "Synthetic"\nCTR = 0.5\n[Context]\nTags = 4')
    world = load_world(tmp_path / "world.toml", **{"Late-Share": 0.1})
    assert (world.ctr, world.context.tags, world.late_share) == (0.5, 4, 0.1)


def test_a_dotted_key_changes_one_entry_of_a_table():
    plain, tagged = load_world("drift").context, load_world("drift", **{"context.tags": 4}).context
    assert (tagged.tags, tagged.categories) == (4, plain.categories)


@pytest.mark.parametrize(
    "text, message",
    [
        ("candidtes = 3", r"unknown key candidtes \(did you mean candidates\?\)"),
        ("[context]\nnumber = 3", "unknown key context.number"),
        ("ads = 5", r"candidates \(20\) cannot exceed ads \(5\)"),
        ("slots = [0.5, 1.0]", "slots should start at 1"),
        ('click_delay = "soon"', "click_delay: should be a duration"),
        ('kind = "real"', "kind should be one of"),
        ('kind = "pool"', "needs --data"),
        ("ctr = ", "not valid TOML"),
    ],
)
def test_a_bad_world_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "world.toml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_world(tmp_path / "world.toml")
