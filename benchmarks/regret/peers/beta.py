"""Thompson sampling on a Beta posterior for each ad, with no context."""

from collections import defaultdict
from typing import Any

import numpy as np

from adbandit.simulation.world import World
from benchmarks.regret.peers.base import Peer, Shown


class Beta(Peer):
    """Written here, as MABWiser's has a fixed Beta(1, 1) prior and cannot forget.

    The prior is worth `clicks` clicks at the mean rate so far; 0 gives Beta(1, 1). `memory` is
    the share of its counts that an ad keeps at each update.
    """

    def __init__(self, world: World, clicks: float, memory: float, wait: float = 0.0) -> None:
        super().__init__(world, wait)
        self._strength, self._memory = clicks, memory
        self._counts: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._prior = np.ones(2)

    def prepare(self, context: dict[str, Any]) -> None:
        return None

    def choose(
        self, context: None, candidates: list[dict[str, Any]], k: int
    ) -> list[tuple[int, float]]:
        counts = (
            np.array([self._counts[candidate["id"]] for candidate in candidates]).clip(0)
            + self._prior
        )
        return self.best(self.rng.beta(counts[:, 0], counts[:, 1]), candidates, k)

    def learn(self, shown: list[Shown]) -> None:
        for counts in self._counts.values():
            counts[:] = counts[0] * self._memory, counts[1] * self._memory
        for one in shown:
            counts = self._counts[one.candidates[one.chosen]["id"]]
            counts[0] += one.clicked
            counts[1] += self.world.visibility[one.position] - one.clicked
        if self._strength:
            tried = np.array([counts for counts in self._counts.values() if sum(counts) > 0])
            # Each ad counts about once, as a new ad is like the average ad, not the average view.
            weights = 1 / (tried.sum(axis=1) + 100)
            rate = min((weights @ tried[:, 0] + 1e-3) / (weights @ tried.sum(axis=1) + 0.05), 0.9)
            self._prior = self._strength * np.array([1, (1 - rate) / rate])
