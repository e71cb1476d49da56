"""What a team would have to build around a bandit library: labels, features and slates."""

import math
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.core.wire.schema import RankedAd, RankResponse
from adbandit.simulation.world import World
from adbandit.simulation.worlds.marketplace import MarketplaceSpec


@dataclass(slots=True)
class Shown:
    time: float
    context: Any
    """As `Peer.prepare` made it."""
    candidates: list[dict[str, Any]]
    chosen: int
    position: int
    chance: float
    clicked: bool = False


def restated(spec: MarketplaceSpec) -> dict[str, float]:
    """What turns a bid of each unit into one per click, at the market's typical rates."""
    return {"click": 1.0, "conversion": spec.cvr, "impression": 1 / spec.ctr}


class Peer(ABC):
    """Learns at the same updates as adbandit does.

    Peers are told things that adbandit must find out: the scale of each number, and how visible
    each slot is. They get all bids per click.
    Where clicks are late, they label an impression after `wait` seconds.
    """

    def __init__(self, world: World, wait: float) -> None:
        self.world, self.rng = world, np.random.default_rng([world.seed, 7])
        self._wait = wait
        spec = getattr(world, "spec", None)
        self._per_click = restated(spec) if isinstance(spec, MarketplaceSpec) else None
        self._waiting: deque[tuple[tuple[str, str], Shown]] = deque()
        self._by_key: dict[tuple[str, str], Shown] = {}
        self.sample = [visit.request for visit in islice(world.visits(), 1000)]
        sides = [one["context"] for one in self.sample]
        sides += [
            candidate["features"] for one in self.sample[:50] for candidate in one["candidates"]
        ]
        numbers: dict[str, list[float]] = {}
        for name, value in (item for side in sides for item in side.items()):
            if isinstance(value, float):
                numbers.setdefault(name, []).append(value)
        self._scales = {name: _Scale(values) for name, values in numbers.items()}

    @abstractmethod
    def prepare(self, context: dict[str, Any]) -> Any: ...

    @abstractmethod
    def choose(
        self, context: Any, candidates: list[dict[str, Any]], k: int
    ) -> list[tuple[int, float]]:
        """The index of each slot's ad, and the chance that it had."""

    @abstractmethod
    def learn(self, shown: list[Shown]) -> None: ...

    def terms(self, features: dict[str, Any]) -> list[tuple[str, float]]:
        """One-hot categories and standardised numbers."""
        terms = []
        for name, value in features.items():
            if isinstance(value, float):
                terms.append((name, self._scales[name](value)))
            else:
                members = value if isinstance(value, list) else [value]
                terms += [(f"{name}={member}", 1.0) for member in members]
        return terms

    def reward(self, shown: Shown) -> float:
        """An unbiased estimate of the click rate in the first slot."""
        return shown.clicked / self.world.visibility[shown.position]

    def best(
        self, rates: Floats, candidates: list[dict[str, Any]], k: int
    ) -> list[tuple[int, float]]:
        # Candidates come in random order, so ties break at random.
        values = rates * [candidate.get("bid", 1.0) for candidate in candidates]
        return [(i, 1.0) for i in np.argsort(-values, kind="stable")[:k].tolist()]

    def rank(self, body: dict[str, Any]) -> RankResponse:
        context, candidates, ads = self.prepare(body["context"]), body["candidates"], []
        if self._per_click:
            candidates = [
                ad | {"bid": ad["bid"] * self._per_click[ad["bid_per"]]} for ad in candidates
            ]
        k = min(body["k"], len(candidates))
        for position, (i, chance) in enumerate(self.choose(context, candidates, k)):
            key = body["request_id"], candidates[i]["id"]
            self._by_key[key] = shown = Shown(
                self.world.now, context, candidates, i, position, chance
            )
            self._waiting.append((key, shown))
            unknown = {"ctr": 0.5, "uncertainty": 0.0, "score": 0.0, "price": 0.0}
            ads.append(RankedAd(id=key[1], position=position, propensity=chance, **unknown))
        return RankResponse(
            request_id=body["request_id"], arm="peer", model_version=0, randomized=False, ads=ads
        )

    def feedback(self, body: list[dict[str, Any]]) -> None:
        for event in body:
            shown = self._by_key.get((event["request_id"], event["ad_id"]))
            if shown and event["event"] == "click":
                shown.clicked = True

    def update(self) -> None:
        due = []
        while self._waiting and self._waiting[0][1].time <= self.world.now - self._wait:
            due.append(self._by_key.pop(self._waiting.popleft()[0]))
        if due:
            self.learn(due)


class _Scale:
    """Standardises a number, after taking its logarithm if it is skewed like a price."""

    def __init__(self, values: list[float]) -> None:
        self._skewed = min(values) > 0 and pstdev(values) > 0.7 * fmean(values)
        values = [math.log(value) for value in values] if self._skewed else values
        self._mean, self._deviation = fmean(values), pstdev(values) or 1.0

    def __call__(self, value: float) -> float:
        value = math.log(max(value, 1e-9)) if self._skewed else value
        return (value - self._mean) / self._deviation
