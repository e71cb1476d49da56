"""Slates for agents other than `Bandit`, made by the ranker's own policy and auction code."""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from adbandit.core.arrays import Floats
from adbandit.core.config import ArmSettings
from adbandit.core.wire.schema import RankedAd, RankResponse
from adbandit.model.snapshot import START_LOGIT
from adbandit.ranking.auction import second_prices
from adbandit.ranking.policies import make_policy
from adbandit.simulation.world import World

_EDGE, _CVR = 1e-9, expit(START_LOGIT)


def respond(
    arm: ArmSettings, body: dict[str, Any], ctr: Floats, heads: Floats, rng: np.random.Generator
) -> RankResponse:
    """`ctr` is (candidates,) and `heads` is (heads, candidates), both click probabilities."""
    candidates = body["candidates"]
    ctr, heads = (x.astype(float).clip(_EDGE, 1 - _EDGE) for x in (ctr, heads.T))
    units = np.array([candidate.get("bid_per", "click") for candidate in candidates])
    # These agents know no conversions, so they take the rate at which the served models begin.
    per_click = np.select([units == "impression", units == "conversion"], [1 / ctr, _CVR], 1.0)
    bids = np.array([candidate.get("bid", 1.0) for candidate in candidates]) * per_click
    policy = make_policy(arm)
    slate = policy.choose(policy.views(ctr, logit(heads)), bids, body["k"], rng)
    prices, spreads = second_prices(slate.ads, bids, ctr, 0.0), heads[slate.ads].std(axis=1)
    ads = [
        RankedAd(
            id=candidates[i]["id"],
            position=position,
            ctr=ctr[i],
            uncertainty=spreads[position],
            score=slate.scores[position],
            propensity=slate.propensities[position],
            price=prices[position] / per_click[i],
        )
        for position, i in enumerate(slate.ads.tolist())
    ]
    return RankResponse(
        request_id=body["request_id"], arm="default", model_version=0, randomized=False, ads=ads
    )


class RandomAgent:
    """Uniformly random slates. Its `ctr` is the click rate so far, whatever the ad."""

    def __init__(self, world: World) -> None:
        self._arm, self._rng = ArmSettings(policy="random"), np.random.default_rng([world.seed, 2])
        self._shown, self._clicks = 2, 1

    def rank(self, body: dict[str, Any]) -> RankResponse:
        ctr = np.full(len(body["candidates"]), self._clicks / self._shown)
        response = respond(self._arm, body, ctr, ctr[None], self._rng)
        self._shown += 0 if body.get("shadow") else len(response.ads)
        return response

    def feedback(self, body: list[dict[str, Any]]) -> None:
        self._clicks += sum(event["event"] == "click" for event in body)

    def update(self) -> None:
        pass
