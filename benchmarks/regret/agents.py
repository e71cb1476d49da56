"""Who competes, and the settings that each may be tuned over."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from adbandit.simulation.agents import agent_factory
from adbandit.simulation.runner import AgentFactory
from benchmarks.regret.peers.beta import Beta
from benchmarks.regret.peers.linear import Linear
from benchmarks.regret.peers.vowpal import Vowpal

DEFAULT, GREEDY = "hybrid-bayes:ucb", "hybrid-bayes:greedy"
LINEAR, CONTROL, THOMPSON = "blr:ucb", "wide-deep:greedy", "hybrid-bayes:thompson"


class Entrant(NamedTuple):
    make: Callable[..., AgentFactory]
    knobs: Mapping[str, list[Any]] = {}
    """For each setting, its values in order; tuning starts from the middle one."""
    peer: bool = False


def _ours(name: str, **settings: object) -> AgentFactory:
    return agent_factory(name + "".join(f":{key}={value}" for key, value in settings.items()))


def _vowpal(
    explore: str, amount: float, rate: float, decay: float, wait: float = 0
) -> AgentFactory:
    return partial(Vowpal, options=f"{explore} {amount} -l {rate} --power_t {decay}", wait=wait)


def _peer(kind: type, **fixed: object) -> Callable[..., AgentFactory]:
    return lambda **settings: partial(kind, **fixed, **settings)


_STEPS = {"rate": [0.001, 0.003, 0.01, 0.03, 0.1, 0.5, 2, 10], "decay": [0, 0.5]}
_RIDGE = {"ridge": [3, 30, 100, 300, 1000, 10_000, 100_000]}

ENTRANTS = {
    **{name: Entrant(partial(_ours, name)) for name in (DEFAULT, GREEDY, THOMPSON, LINEAR)},
    CONTROL: Entrant(partial(_ours, CONTROL), {"learning_rate": [0.003, 0.01, 0.025, 0.05, 0.1]}),
    "vw-squarecb": Entrant(
        partial(_vowpal, "--squarecb --gamma_scale"),
        _STEPS | {"amount": [10, 30, 100, 300, 1000, 3000, 30_000]},
        peer=True,
    ),
    "vw-epsilon": Entrant(
        partial(_vowpal, "--epsilon"), _STEPS | {"amount": [0.01, 0.02, 0.05, 0.1, 0.2]}, peer=True
    ),
    "linucb": Entrant(
        _peer(Linear, thompson=False), _RIDGE | {"alpha": [0.25, 0.5, 1, 2, 3]}, peer=True
    ),
    "lints": Entrant(
        _peer(Linear, thompson=True), _RIDGE | {"alpha": [0.12, 0.25, 0.5, 1, 2]}, peer=True
    ),
    "beta-ts": Entrant(
        _peer(Beta), {"clicks": [0, 1, 3, 8, 20], "memory": [0.97, 0.99, 1]}, peer=True
    ),
}
WAITS = [300, 900, 2400]
"""Peers also tune how many seconds they wait for a click, where clicks are late."""
