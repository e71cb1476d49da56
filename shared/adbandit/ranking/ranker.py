"""The ranker: a request in, a slate and its event out. It does no input or output."""

import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adbandit import events
from adbandit.arrays import Floats
from adbandit.config import Settings
from adbandit.errors import InvalidRequest, Problem
from adbandit.events import DecisionEvent, LoggedCandidate, Message, ServedAd
from adbandit.feedback import parse_feedback
from adbandit.ranking.ad_cache import ad_keys
from adbandit.ranking.auction import second_prices
from adbandit.ranking.policies import Policy, make_policy
from adbandit.ranking.scorer import Ads, Scorer
from adbandit.ranking.split import Split
from adbandit.request import Request
from adbandit.schema import ArmStatus, RankResponse
from adbandit.snapshot import Snapshot


class Ranked(NamedTuple):
    response: RankResponse
    message: Message | None
    """The event to log; none for a shadow call or an empty slate."""


class _Serving(NamedTuple):
    scorer: Scorer
    policy: Policy


class Ranker:
    """Safe to call from several threads. A request sees one model version from start to end."""

    def __init__(
        self, settings: Settings, clock: Callable[[], float] = time.time, seed: int | None = None
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._rng = np.random.default_rng(seed)
        self._split = Split(settings)
        self._serving: dict[str, _Serving] = {}
        self.least_random_share = 0.0
        """For calls that are logged."""
        for arm in settings.arms:
            self.load(arm, None)

    def load(self, arm: str, snapshot: Snapshot | None) -> None:
        """Build the scorer, then swap it in whole. None goes back to having no model."""
        settings, before = self._settings.arms[arm], self._serving.get(arm)
        snapshot = snapshot or Snapshot.untrained(settings.model)
        scorer = Scorer(snapshot, settings, before.scorer if before else None)
        self._serving[arm] = _Serving(scorer, make_policy(settings))

    def status(self) -> dict[str, ArmStatus]:
        return {
            name: ArmStatus(
                model=scorer.model,
                policy=self._settings.arms[name].policy,
                share=self._settings.arms[name].share,
                model_version=scorer.version,
                trained=scorer.trained,
            )
            for name, (scorer, _) in self._serving.items()
        }

    def feedback(self, body: object) -> list[Message]:
        given = parse_feedback(body, self._clock(), self._settings.limits.events)
        return list(map(events.encode, given))

    def rank(self, body: object) -> Ranked:
        """`body` is JSON bytes, a dict or a `RankRequest`."""
        request = Request(body, self._settings.limits)
        raw = request.raw
        request_id = os.urandom(16).hex() if raw.request_id is None else str(raw.request_id)
        user_id = None if raw.user_id is None else str(raw.user_id)
        arm = self._arm(raw.arm, user_id or request_id)
        serving = self._serving[arm]
        decision = DecisionEvent(
            time=self._clock(),
            request_id=request_id,
            user_id=user_id,
            arm=arm,
            model_version=serving.scorer.version,
            split=self._split.name,
            assigned=raw.arm is not None,
            context=raw.context,
            ads=[],
        )
        if request.ids:
            self._decide(request, serving, decision)
        response = RankResponse.model_validate(decision, from_attributes=True)
        return Ranked(
            response, events.encode(decision) if decision.ads and not raw.shadow else None
        )

    def _arm(self, named: str | None, unit: str) -> str:
        if named is None:
            return self._split.arm_of(unit)
        if named not in self._serving:
            message = f"No such arm; the arms are {', '.join(self._serving)}"
            raise InvalidRequest([Problem(loc=["body", "arm"], msg=message, type="unknown_arm")])
        return named

    def _decide(self, request: Request, serving: _Serving, decision: DecisionEvent) -> None:
        settings, raw = self._settings, request.raw
        policy, candidates = serving.policy, raw.candidates
        # Ineligible ads are scored too, since scoring is what checks their features.
        ads = Ads(request.ids, ad_keys(request.ids, candidates), request.features, request.groups)
        scores = serving.scorer.score(request.context, ads, policy.samples)
        bids: Floats = np.array([candidate.bid for candidate in candidates])
        reserve = settings.reserve_price if raw.reserve_price is None else raw.reserve_price
        if reserve and bids.min() < reserve:
            eligible = np.flatnonzero(bids >= reserve)
            if not len(eligible):
                return
            scores, bids = scores.take(eligible), bids[eligible]
            candidates = [candidates[i] for i in eligible]

        views = policy.live_views(scores)
        k = min(raw.k, len(bids))
        share = max(settings.random_share, 0 if raw.shadow else self.least_random_share)
        slate = policy.choose(views, bids, k, self._rng, share)
        if not raw.shadow and not slate.randomized:
            policy.shown(scores, slate.ads)
        prices = second_prices(slate.ads, bids, scores.ctr, reserve)
        decision.randomized = slate.randomized
        decision.ads = [
            ServedAd(
                id=str(candidates[ad].id),
                position=position,
                bid=candidates[ad].bid,
                ctr=scores.ctr.item(ad),
                uncertainty=scores.uncertainty(ad),
                score=slate.scores.item(position),
                propensity=slate.propensities.item(position),
                price=prices[position],
                features=candidates[ad].features,
            )
            for position, ad in enumerate(slate.ads.tolist())
        ]
        if slate.randomized or self._rng.random() < settings.candidate_sample:
            decision.candidates = [
                LoggedCandidate(str(c.id), c.bid, c.features) for c in candidates
            ]
