"""Many ads whose ids mean nothing, in a world that never changes. Most of what a model can learn
here is noise, so it shows whether one gets worse as it learns.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
from pydantic import Field, PositiveInt

from adbandit.simulation.world import START, Visit, World, WorldSpec
from adbandit.simulation.worlds.slates import offer, yardsticks
from adbandit.simulation.worlds.synthetic import BLOCK

_CONTEXT = {"topic": 12, "device": 4} | {
    f"c{i}": values for i, values in enumerate([2, 3, 5, 7, 10, 20, 24, 50, 100, 300])
}
_AD = {"topic": 12} | {f"a{i}": values for i, values in enumerate([3, 5, 10, 20, 50, 200])}
_STEP = 0.03


class MatchingSpec(WorldSpec):
    ads: int = Field(default=3000, ge=100, description="They never end.")
    candidates: int = Field(default=20, ge=1, le=100, description="Offered in each request.")
    slots: PositiveInt = Field(default=3, description="All are equally visible.")

    def build(self, seed: int) -> World:
        return MatchingWorld(self, seed)


class MatchingWorld(World):
    """The rate is 3%, plus 3% where the two topics match, plus 3% on one device in four."""

    def __init__(self, spec: MatchingSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self._spec, self.requests = spec, spec.requests or 50_000
        self.visibility = [1.0] * spec.slots

    def visits(self) -> Iterator[Visit]:
        spec, rng = self._spec, np.random.default_rng([self.seed, 1])
        traits = rng.integers(list(_AD.values()), size=(spec.ads, len(_AD)))
        ads = [{"id": f"ad-{i}", "features": _named(_AD, row)} for i, row in enumerate(traits)]
        for first in count(0, BLOCK):
            users = rng.integers(list(_CONTEXT.values()), size=(BLOCK, len(_CONTEXT)))
            offered = offer(rng, BLOCK, spec.ads, spec.candidates)
            truth = _STEP * (1 + (users[:, :1] == traits[offered, 0]) + (users[:, 1:2] == 0))
            coins = rng.random(truth.shape)
            marks = yardsticks(truth, np.ones_like(truth), self.visibility)
            for i, places in enumerate(offered.tolist()):
                candidates = [ads[place] for place in places]
                request = {"k": spec.slots, "context": _named(_CONTEXT, users[i])}
                yield Visit(
                    START + (first + i) / self.rate,
                    request | {"candidates": candidates},
                    [str(ad["id"]) for ad in candidates],
                    truth[i],
                    coins[i],
                    *next(marks),
                )


def _named(names: dict[str, int], values: np.ndarray) -> dict[str, str]:
    return {name: f"{name}-{value}" for name, value in zip(names, values.tolist(), strict=True)}
