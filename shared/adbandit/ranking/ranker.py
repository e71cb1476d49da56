"""The ranker: a request in, a slate and its event out. It does no input or output."""

import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from adbandit.core import events
from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import Settings
from adbandit.core.errors import InvalidRequest, Problem
from adbandit.core.events import DecisionEvent, LoggedCandidate, Message, ServedAd
from adbandit.core.wire.features import read_features
from adbandit.core.wire.feedback import parse_feedback
from adbandit.core.wire.request import RawCandidate, Request
from adbandit.core.wire.schema import ArmStatus, MissingFeature, RankResponse
from adbandit.model.features.presence import Presence
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.ad_cache import ad_keys
from adbandit.ranking.auction import Auction, Terms
from adbandit.ranking.explain import Explainer
from adbandit.ranking.exploration import auctions_ahead
from adbandit.ranking.offers import OfferCounter
from adbandit.ranking.policies import Policy, make_policy
from adbandit.ranking.scorer import Ads, Scorer
from adbandit.ranking.shortlist import Shortlist, first_size
from adbandit.ranking.split import Split

_SHADOW_SECONDS = 300.0
_NONE = np.zeros(0, np.int64)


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
        self.offers = OfferCounter()
        self._last_shadow: dict[str, float] = {}
        self._shadow_names = {arm: Presence() for arm in settings.arms}
        self.least_random_share = 0.0
        """For calls that are logged."""
        for arm in settings.arms:
            self.load(arm, None)

    def load(
        self, arm: str, snapshot: Snapshot | None, pause: Callable[[], None] | None = None
    ) -> None:
        """Build the scorer, then swap it in whole. None goes back to having no model.

        With a `pause` to take between small steps, it first fills the scorer's cache of ads.
        """
        settings, before = self._settings.arms[arm], self._serving.get(arm)
        snapshot = snapshot or Snapshot.untrained(settings.model)
        scorer = Scorer(snapshot, settings, before.scorer if before else None)
        if before and pause:
            for _ in scorer.warm(before.scorer):
                pause()
        self._shadow_names[arm].expect(snapshot.usual)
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

    def missing_in_shadow(self, arm: str) -> list[MissingFeature]:
        """Nothing, once shadow requests have stopped."""
        if self._clock() - self._last_shadow.get(arm, -math.inf) > _SHADOW_SECONDS:
            return []
        found = self._shadow_names[arm].missing()
        return [one.model_copy(update={"shadow": True}) for one in found]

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
        if raw.request_id is not None:  # only then can it come again
            decision.digest, decision.attempt = request.digest, request.attempt
        if request.ids:
            self._decide(request, serving, decision)
        response = _response(decision)
        if raw.explain:
            explainer = Explainer(serving.scorer, request.context)
            for ad, served in zip(response.ads, decision.ads, strict=True):
                ad.explanation = explainer.parts(ad.id, read_features(served.features), ad.ctr)
        if raw.shadow and request.ids:  # the trainer looks at all others
            features = read_features(raw.candidates[hash(request_id) % len(request.ids)].features)
            self._shadow_names[arm].observe(request.context, features)
            self._last_shadow[arm] = decision.time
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
        reserve = settings.reserve_price if raw.reserve_price is None else raw.reserve_price
        terms, ahead = Terms(candidates), None
        draft = serving.scorer.draft(request.context, ads, policy.samples, 0, terms.conversions)
        if settings.arms[decision.arm].looks_ahead:
            ahead = auctions_ahead(serving.scorer.horizon, draft.wide.id_keys)
        # The floor of a bid per impression takes its exact rate.
        size = None if reserve and "impression" in terms.units else first_size(draft, raw.k)
        shortlist = Shortlist(draft, size) if size else None
        clicks = shortlist.scores() if shortlist else draft.clicks()
        auction = Auction(terms, clicks, draft.sales, ahead, reserve, raw.max_per_group)
        if not auction.eligible:
            self._count(request, decision, auction, _NONE, None)
            return
        k = min(raw.k, len(auction.bids))
        if shortlist:
            shortlist.narrow(auction, k)
        scores = policy.live_views(auction.rates)
        views = policy.slot_views(scores, auction.rates.ctr, auction.weights, k)
        share = max(settings.random_share, 0 if raw.shadow else self.least_random_share)
        slate = policy.choose(views, auction.weights, k, self._rng, share, auction.limit)
        if shortlist:  # a random slate may have any ads, and their rates must be exact too
            shortlist.include(auction, slate.ads)
        if not raw.shadow and not slate.randomized:
            policy.shown(auction.rates, slate.ads)
        followed = None if slate.view is None else scores[slate.view]
        self._count(request, decision, auction, slate.ads, followed)
        prices = auction.bids[slate.ads].tolist()
        if settings.auction == "second":
            prices = auction.second_prices(slate.ads, reserve)
        decision.randomized = slate.randomized
        for position, ad in enumerate(slate.ads.tolist()):
            won = candidates[auction.eligible[ad]]
            served = ServedAd(
                id=str(won.id),
                position=position,
                bid=won.bid,
                ctr=auction.clicks.ctr.item(ad),
                uncertainty=auction.clicks.uncertainty(ad),
                score=1.0 if won.bid_per == "impression" else slate.scores.item(position),
                propensity=slate.propensities.item(position),
                price=prices[position],
                features=won.features,
                bid_per=None if won.bid_per == "click" else won.bid_per,
                cvr=auction.cvr(ad) if won.bid_per == "conversion" else None,
            )
            decision.ads.append(served)
        if slate.randomized or self._rng.random() < settings.candidate_sample:
            _log_candidates(decision, candidates, auction, ahead)
            decision.max_per_group = raw.max_per_group and min(raw.max_per_group, len(candidates))

    def _count(
        self,
        request: Request,
        decision: DecisionEvent,
        auction: Auction,
        slate: Ints,
        scores: Floats | None,
    ) -> None:
        if not request.raw.shadow:
            asked = decision.arm, decision.time, request.ids, request.raw.k
            self.offers.count(*asked, auction.rows(slate), auction.entrants(scores))


def _response(decision: DecisionEvent) -> RankResponse:
    """From dicts, which pydantic reads in a third of the time of attributes."""
    fields = asdict(decision) | {"ads": list(map(asdict, decision.ads))}
    response: RankResponse = RankResponse.__pydantic_validator__.validate_python(fields)
    return response


def _log_candidates(
    decision: DecisionEvent, candidates: list[RawCandidate], auction: Auction, ahead: Floats | None
) -> None:
    ctr = auction.clicks.ctr
    spreads = ctr * (1 - ctr) * np.sqrt(auction.clicks.variance, dtype=float)
    rates = zip(auction.eligible, ctr.round(6).tolist(), spreads.round(6).tolist(), strict=True)
    decision.candidates = [
        LoggedCandidate(
            str((one := candidates[i]).id),
            one.bid,
            one.features,
            None if one.bid_per == "click" else one.bid_per,
            None if one.boost == 1 else one.boost,
            None if one.group is None else str(one.group),
            None if ahead is None else round(ahead.item(i), 1),
            rate,
            spread,
            round(auction.cvr(ad), 6) if one.bid_per == "conversion" else None,
        )
        for ad, (i, rate, spread) in enumerate(rates)
    ]
    if len(auction.eligible) < len(candidates):
        left = sorted(set(range(len(candidates))).difference(auction.eligible))
        decision.under_reserve = [str(candidates[i].id) for i in left]
