"""Agents by name: `random`, or `model:policy` followed by any `:setting=value`."""

from functools import partial
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, NonNegativeInt, ValidationError

from adbandit.bandit import Bandit
from adbandit.core.config.arm import ArmSettings, ModelName
from adbandit.core.config.problems import explain
from adbandit.core.config.text import fold
from adbandit.core.errors import ConfigError
from adbandit.model.features import Example
from adbandit.simulation.play import Agent
from adbandit.simulation.posteriors import POSTERIORS
from adbandit.simulation.posteriors.settings import ResearchSettings
from adbandit.simulation.presets import PRESETS, Preset
from adbandit.simulation.research import ResearchAgent
from adbandit.simulation.respond import RandomAgent
from adbandit.simulation.runner import AgentFactory
from adbandit.simulation.world import World

MODELS = (*get_args(ModelName), *POSTERIORS)
_REPLAY_ROWS = {"online": 0, "reset": 2_000_000}  # none, or more than the thesis's longest run

S = TypeVar("S", bound=BaseModel)


class _Served(ArmSettings):
    training: Literal["online", "reset"] | None = None
    warm_epochs: NonNegativeInt = 0


class _Research(ResearchSettings):
    warm_epochs: NonNegativeInt = 0


def agent_factory(name: str, preset: str | None = None) -> AgentFactory:
    """As in `hybrid:ucb` or `dropout:thompson:hidden=100/50:dropout=0.3`."""
    preset = None if preset is None else preset.strip().lower()
    if preset is not None and preset not in PRESETS:
        raise ConfigError(f"no preset {preset}; there are {', '.join(PRESETS)}")
    if name.lower() == "random":
        return RandomAgent
    model, given = _parse(name)
    chosen = PRESETS[preset] if preset else Preset({}, {}, {})
    given = chosen.by_model.get(model, {}) | given
    if model not in POSTERIORS:
        values = chosen.served | given | {"model": model}
        if values.get("training") in _REPLAY_ROWS:
            values.setdefault("replay_rows", _REPLAY_ROWS[values["training"]])
        arm = _check(name, _Served, values)
        if "training" in given and not arm.bayesian:
            raise ConfigError(f"agent {name}: {model} always learns online; leave out `training`")
        return partial(_served, arm)
    settings = _check(name, _Research, chosen.research | given)
    if model == "network" and settings.policy in ("ucb", "thompson"):
        raise ConfigError(f"agent {name}: a plain network has no heads; use greedy or epsilon")
    return partial(_research, model, settings)


def _parse(name: str) -> tuple[str, dict[str, Any]]:
    model, *parts = name.lower().split(":")
    if model not in MODELS:
        raise ConfigError(f"agent {name}: the model should be one of {', '.join(MODELS)}")
    if not parts or "=" in parts[0]:
        raise ConfigError(f"agent {name}: give a policy too, as in {model}:greedy")
    given = {"policy": parts[0]}
    for part in parts[1:]:
        key, equals, value = part.partition("=")
        if not equals:
            raise ConfigError(f"agent {name}: {part!r} should be setting=value")
        given[fold(key)] = value.replace("/", ",")  # a comma would end the agent's name
    return model, given


def _check(name: str, kind: type[S], values: dict[str, Any]) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(f"agent {name}: {explain(error, kind.model_fields)}") from None


def _research(model: str, settings: _Research, world: World) -> Agent:
    agent = ResearchAgent(model, settings, world)
    if settings.warm_epochs:
        _need_history(world)
        agent.warm_start(settings.warm_epochs)
    return agent


def _served(settings: _Served, world: World) -> Agent:
    arm = settings.model_dump(include=set(ArmSettings.model_fields), exclude_unset=True)
    bandit = Bandit(
        seed=world.seed, clock=world.clock, random_share=0.0, click_window=world.click_window, **arm
    )
    if settings.warm_epochs:
        _need_history(world)
        examples = [
            Example(case.request["context"], candidate["id"], candidate["features"], click)
            for case in world.history
            for candidate, click in zip(case.request["candidates"], case.clicks, strict=True)
        ]
        bandit._warm_start(examples, settings.warm_epochs)
    return bandit


def _need_history(world: World) -> None:
    if not world.history:
        raise ConfigError("warm_epochs needs a log to start from: a ratings world with warm_users")
