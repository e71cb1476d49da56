"""LinUCB and linear Thompson sampling from MABWiser: one ridge regression for each ad."""

from collections import Counter
from typing import Any

import numpy as np
from mabwiser.mab import MAB, LearningPolicy

from adbandit.core.arrays import Floats
from adbandit.simulation.world import World
from benchmarks.regret.peers.base import Peer, Shown

_MOST_INPUTS = 400


class Linear(Peer):
    """MABWiser fits; its formulas are applied here to all candidates at once, for speed.

    The intercept's input is large, so that the ridge holds the context's weights back much more
    than the ad's own rate. `alpha` is in units of the deviation of one reward.
    """

    def __init__(
        self, world: World, thompson: bool, alpha: float, ridge: float, wait: float = 0.0
    ) -> None:
        super().__init__(world, wait)
        uses = Counter(name for one in self.sample for name, _ in self.terms(one["context"]))
        # Each ad has a matrix of the inputs squared, so hundreds of rare values do not fit.
        least = len(self.sample) / 100 if len(uses) > _MOST_INPUTS else 0
        names = sorted(name for name, count in uses.items() if count >= least)
        self._columns = {name: i + 1 for i, name in enumerate(names)}
        self._intercept = np.sqrt(ridge / 10)
        self._thompson, self._alpha = thompson, alpha
        self._clicks, self._count = 1.0, 20
        # LinUCB and LinTS fit alike; they differ only in the formula of `choose`.
        self._mab = MAB(["none"], LearningPolicy.LinUCB(alpha, l2_lambda=ridge), seed=world.seed)
        self._mab.fit(["none"], [0.0], np.zeros((1, len(names) + 1)))
        self._rows: dict[str, int] = {}
        self._weights = np.zeros((1, len(names) + 1))
        self._covariances = np.eye(len(names) + 1)[None] / ridge

    def prepare(self, context: dict[str, Any]) -> Floats:
        inputs = np.zeros(len(self._columns) + 1)
        inputs[0] = self._intercept
        for name, value in self.terms(context):
            if name in self._columns:
                inputs[self._columns[name]] = value
        return inputs

    def choose(
        self, inputs: Floats, candidates: list[dict[str, Any]], k: int
    ) -> list[tuple[int, float]]:
        rows = [self._rows.get(candidate["id"], 0) for candidate in candidates]
        spread = np.sqrt(self._covariances[rows] @ inputs @ inputs * self._clicks / self._count)
        # Drawing the weights and multiplying by the inputs gives this same normal.
        factor = self.rng.standard_normal(len(rows)) if self._thompson else 1.0
        return self.best(
            self._weights[rows] @ inputs + self._alpha * spread * factor, candidates, k
        )

    def learn(self, shown: list[Shown]) -> None:
        ids = [one.candidates[one.chosen]["id"] for one in shown]
        rewards = [self.reward(one) for one in shown]
        self._clicks += sum(rewards)
        self._count += len(rewards)
        for name in sorted(set(ids) - self._rows.keys()):
            self._mab.add_arm(name)
            self._rows[name] = len(self._rows) + 1
        if (room := len(self._rows) + 1 - len(self._weights)) > 0:
            self._weights, self._covariances = (
                np.concatenate([known, known[:1].repeat(room + 500, axis=0)])
                for known in (self._weights, self._covariances)
            )
        inputs, of_ad = np.array([one.context for one in shown]), np.array(ids)
        for name in set(ids):
            # `MAB.partial_fit` does this too, but copies the model of every ad there has been.
            model = self._mab._imp.arm_to_model[name]
            model.fit(inputs[of_ad == name], np.array(rewards)[of_ad == name])
            self._weights[self._rows[name]] = model.beta
            self._covariances[self._rows[name]] = model.A_inv
