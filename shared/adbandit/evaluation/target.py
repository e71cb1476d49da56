"""The policy under evaluation: a way of ranking, and the model that it ranks by."""

from collections.abc import Callable

import numpy as np

from adbandit.arrays import Floats
from adbandit.config import ArmSettings
from adbandit.errors import ConfigError
from adbandit.ranking.policies import make_policy
from adbandit.ranking.scorer import Scorer, Scores
from adbandit.snapshot import Snapshot

MODEL_FREE = ("random", "passthrough")


class Target:
    def __init__(self, name: str, arm: ArmSettings, snapshot: Snapshot | None) -> None:
        self.name, self.arm, self.snapshot = name, arm, snapshot
        self.needs_model = arm.policy not in MODEL_FREE
        if self.needs_model and snapshot is None:
            raise ConfigError(
                f"the policy {arm.policy} needs a model, and arm {name} has none: check --arm and "
                "--data-dir, or make one with `adbandit train`"
            )
        self._policy = make_policy(arm)
        self._scorer = Scorer(snapshot, arm) if snapshot else None

    def __str__(self) -> str:
        if self.snapshot is None or not self.needs_model:
            return self.arm.policy
        return f"{self.arm.policy} on version {self.snapshot.version} of arm {self.name}"

    def choose(
        self, score: Callable[[Scorer, int, bool], Scores], bids: Floats, position: int
    ) -> tuple[Floats, Floats | None, Floats | None]:
        """For each candidate: its chance of `position`, and its click rate at the top and there.

        `score` takes a scorer, a position and whether heads are wanted.
        """
        if self._scorer is None:
            views: Floats = np.ones((1, len(bids)))
            return self._policy.propensities(views, bids, position), None, None
        top = score(self._scorer, 0, self._policy.samples)
        there = score(self._scorer, position, False) if position else top
        views = self._policy.views(top.ctr, top.heads)
        return self._policy.propensities(views, bids, position), top.ctr, there.ctr
