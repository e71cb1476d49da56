import numpy as np
import pytest

from adbandit import Bandit
from adbandit.core.errors import ConfigError
from adbandit.simulation.agents import MODELS, agent_factory
from adbandit.simulation.play import play
from adbandit.simulation.posteriors import POSTERIORS
from adbandit.simulation.presets import PRESETS
from adbandit.simulation.worlds.synthetic import SyntheticSpec

EASY = SyntheticSpec(
    requests=400,
    update_every=50,
    ctr=0.3,
    ads=6,
    candidates=6,
    users=0,
    quality=2,
    interaction=0,
    context={"categories": [2]},
    ad={},
    slots=[1, 1],
    bid_spread=0.2,
)
ONE_AD = {"request_id": "r", "k": 1, "candidates": [{"id": "ad-0"}]}


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_to_beat_random_slates(model):
    policy = "epsilon" if model in ("network", "wide-deep") else "ucb"
    world = EASY.build(1)
    quick = ":learning_rate=0.02" if model in POSTERIORS else ""
    late = play(world, agent_factory(f"{model}:{policy}{quick}")(world)).requests[200:]
    best = late["oracle_value"].sum()
    assert best - late["value"].sum() < 0.7 * (best - late["random_value"].sum())


def test_served_models_are_the_library_s_own_bandit():
    agent = agent_factory("blr:thompson", "antonelli")(EASY.build(0))
    assert isinstance(agent, Bandit)
    assert (agent.status().model, agent.status().policy) == ("blr", "thompson")


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_suits_every_model(preset):
    assert all(callable(agent_factory(f"{model}:greedy", preset)) for model in MODELS)


def test_thompson_picks_as_often_as_its_propensities_say():
    world = EASY.build(0)
    agent = agent_factory("sgd:thompson")(world)
    body = next(world.visits()).request | {"request_id": "r", "k": 1, "shadow": True}
    ads = [agent.rank(body).ads[0] for _ in range(600)]
    stated = {ad.id: ad.propensity for ad in ads}
    assert len(stated) > 1
    for name, propensity in stated.items():
        assert np.mean([ad.id == name for ad in ads]) == pytest.approx(propensity, abs=0.06)


@pytest.mark.parametrize("training, low, high", [("reset", 0.95, 1), ("online", 0.3, 0.95)])
def test_reset_training_mends_the_label_of_a_late_click_and_online_adds_a_row(training, low, high):
    agent = agent_factory(f"laplace:greedy:training={training}")(EASY.build(0))
    for number in range(100):
        agent.rank(ONE_AD | {"request_id": str(number)})
    agent.update()
    agent.feedback([{"request_id": str(n), "ad_id": "ad-0", "event": "click"} for n in range(100)])
    agent.update()
    assert low < agent.rank(ONE_AD).ads[0].ctr < high


def test_shadow_calls_teach_nothing():
    agent = agent_factory("laplace:greedy")(EASY.build(0))
    agent.rank(ONE_AD | {"shadow": True})
    agent.update()
    assert agent.rank(ONE_AD).ads[0].ctr == 0.5


@pytest.mark.parametrize(
    "name, message",
    [
        ("linucb:ucb", "the model should be one of"),
        ("hybrid", "give a policy too"),
        ("hybrid:best", "policy: Input should be"),
        ("network:ucb", "has no heads"),
        ("wide-deep:thompson", "has no heads"),
        ("dropout:ucb:dropout=0", "dropout: Input should be greater than 0"),
        ("sgd:ucb:head=5", r"unknown key head \(did you mean heads\?\)"),
        ("sgd:ucb:heads=3:ucb_rank=4", "cannot exceed"),
        ("hybrid:ucb:training=reset", "hybrid always learns online"),
        ("blr:ucb:training=often", "training: Input should be"),
        ("blr:ucb:fast", "should be setting=value"),
    ],
)
def test_a_bad_agent_is_refused_before_anything_runs(name, message):
    with pytest.raises(ConfigError, match=message):
        agent_factory(name)
