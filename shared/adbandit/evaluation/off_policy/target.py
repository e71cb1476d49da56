"""The policy under evaluation: a way of ranking, and the model that it ranks by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.core.config import ArmSettings
from adbandit.core.errors import ConfigError
from adbandit.core.events import LoggedCandidate
from adbandit.core.wire.schema import Features
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.auction import Auction, Terms
from adbandit.ranking.policies import make_policy
from adbandit.ranking.scorer import Ads, Scorer

MODEL_FREE = ("random", "passthrough")


class Choice(NamedTuple):
    """For one position, with an entry for each candidate."""

    chances: Floats
    auction: Auction
    ctr: Floats | None
    """In that position, if there is a model."""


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
        snapshot = snapshot or Snapshot.untrained(arm.model)
        self._scorer = Scorer(snapshot, arm)

    def __str__(self) -> str:
        if self.snapshot is None or not self.needs_model:
            return self.arm.policy
        return f"{self.arm.policy} on version {self.snapshot.version} of arm {self.name}"

    def choose(
        self,
        context: Features,
        ads: Ads,
        candidates: Sequence[LoggedCandidate],
        position: int,
        max_per_group: int | None = None,
        k: int = 1,
    ) -> Choice:
        """`candidates` has the terms of the `ads`, and `k` is the length of the slate."""
        told = self.arm.looks_ahead and candidates[0].ahead is not None
        ahead = np.array([one.ahead for one in candidates], float) if told else None
        terms = Terms.of(candidates)
        draft = self._scorer.draft(context, ads, self._policy.samples, 0, terms.conversions)
        auction = Auction(terms, draft.clicks(), draft.sales, ahead, 0, max_per_group)
        views = self._policy.live_views(auction.rates)
        views = self._policy.slot_views(views, auction.rates.ctr, auction.weights, k)
        chances = self._policy.propensities(views, auction.weights, position, auction.limit)
        if self.snapshot is None:
            return Choice(chances, auction, None)
        there = self._scorer.score(context, ads, False, position) if position else auction.clicks
        return Choice(chances, auction, there.ctr)
