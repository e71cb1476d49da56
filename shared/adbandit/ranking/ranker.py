"""The ranker: a request in, a slate and its event out. It does no input or output."""

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from adbandit.core import events
from adbandit.core.arrays import Floats
from adbandit.core.config import Settings
from adbandit.core.config.service import NO_DATABASE
from adbandit.core.errors import InvalidRequest, Problem
from adbandit.core.events import DecisionEvent, Message
from adbandit.core.wire.features import read_features
from adbandit.core.wire.feedback import parse_feedback
from adbandit.core.wire.orders import parse_orders
from adbandit.core.wire.problems import problem
from adbandit.core.wire.request import RawRequest, Request
from adbandit.core.wire.schema import ArmStatus, MissingFeature, RankResponse
from adbandit.model.features.presence import Presence
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.ad_cache import ad_keys
from adbandit.ranking.auction import Auction, Terms, conversion_rates
from adbandit.ranking.bidding import Bidder, Catalogue, Entry, Estimates
from adbandit.ranking.decision import log_candidates, served_ads
from adbandit.ranking.draft import Draft
from adbandit.ranking.explain import Explainer
from adbandit.ranking.index import hashes
from adbandit.ranking.offers import NO_VERDICTS, OfferCounter
from adbandit.ranking.policies import Policy, Slate, make_policy
from adbandit.ranking.response import Decided
from adbandit.ranking.scorer import Ads, Scorer
from adbandit.ranking.shortlist import Shortlist, first_size
from adbandit.ranking.split import Split

_SHADOW_SECONDS = 300.0
_NO_SLATE = Slate(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), False, None)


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
        self.bidder: Bidder | None = None
        """Without one, a request that names a campaign is refused, and so is a token."""
        self.catalogue: Catalogue | None = None
        self._last_shadow: dict[str, float] = {}
        self._shadow_names = {arm: Presence() for arm in settings.arms}
        self.least_random_share = 0.0
        """For calls that are logged."""
        for arm in settings.arms:
            self.load(arm, None)

    def load(self, arm: str, snapshot: Snapshot | None) -> None:
        """Build the scorer, then swap it in whole. None goes back to having no model."""
        settings, before = self._settings.arms[arm], self._serving.get(arm)
        snapshot = snapshot or Snapshot.untrained(settings.model)
        scorer = Scorer(snapshot, settings, before.scorer if before else None)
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
        given = parse_feedback(body, self._clock(), self._settings.limits.events, self._ids_of)
        return list(map(events.encode, given))

    def orders(self, body: object) -> list[Message]:
        given = parse_orders(body, self._clock(), self._settings.limits.events)
        return list(map(events.encode, given))

    def rank(self, body: object) -> Ranked:
        """`body` is JSON bytes, a dict or a `RankRequest`."""
        decided = self.decide(body)
        return Ranked(decided.response(), decided.message)

    def rank_listings(self, body: bytes) -> tuple[Ranked, Estimates]:
        """For a body made from the catalogue. Its winners count as shown once that is reported."""
        decided = self.decide(body, estimates := Estimates())
        return Ranked(decided.response(), decided.message), estimates

    def decide(self, body: object, estimates: Estimates | None = None) -> Decided:
        """As `rank`, but leaves the response's form to the caller."""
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
        if estimates:
            decision.confirming = True
        elif self.catalogue:
            self.catalogue.complete(request)
        tokens = self._fill(request, serving, decision, estimates) if request.ids else ()
        explanations = []
        if raw.explain:
            explainer = Explainer(serving.scorer, request.context)
            for ad in decision.ads:
                explanations.append(explainer.parts(ad.id, read_features(ad.features), ad.ctr))
        if raw.shadow and request.ids:  # the trainer looks at all others
            features = read_features(raw.candidates[hash(request_id) % len(request.ids)].features)
            self._shadow_names[arm].observe(request.context, features)
            self._last_shadow[arm] = decision.time
        message = events.encode(decision) if decision.ads and not raw.shadow else None
        return Decided(decision, message, tokens, explanations)

    def _arm(self, named: str | None, unit: str) -> str:
        if named is None:
            return self._split.arm_of(unit)
        if named not in self._serving:
            message = f"No such arm; the arms are {', '.join(self._serving)}"
            raise InvalidRequest([Problem(loc=["body", "arm"], msg=message, type="unknown_arm")])
        return named

    def _ids_of(self, token: str) -> tuple[str, str] | None:
        return self.bidder.ids_of(token) if self.bidder else None

    def _enter(self, request: Request, decision: DecisionEvent) -> Entry | None:
        if not request.names_campaigns:
            return None
        if self.bidder is None:
            raise InvalidRequest([problem(["candidates"], NO_DATABASE, "no_database")])
        return self.bidder.enter(request.raw.candidates, decision, request.raw.shadow)

    def _fill(
        self,
        request: Request,
        serving: _Serving,
        decision: DecisionEvent,
        estimates: Estimates | None,
    ) -> Sequence[str | None]:
        """Fills in the decision. Returns its ads' tokens, if the request names a campaign."""
        settings, raw = self._settings, request.raw
        policy, candidates = serving.policy, raw.candidates
        # Ineligible ads are scored too, since scoring is what checks their features.
        hashed = hashes(request.ids)
        ads = Ads(request.ids, ad_keys(hashed, candidates), request.features, request.groups)
        entry = self._enter(request, decision)
        terms = entry.terms if entry else Terms.of(candidates)
        draft = serving.scorer.draft(request.context, ads, policy.samples, 0, terms.conversions)
        if entry and terms.conversions:
            entry.bid(conversion_rates(draft.sales, len(candidates)))
        ahead = draft.ahead if policy.looks_ahead else None
        while True:
            auction, slate, scores = self._hold_auction(raw, policy, terms, draft, ahead)
            rows = auction.rows(slate.ads)
            if entry is None or entry.claim(rows):
                break
        if estimates:
            estimates.rows = np.asarray(auction.eligible, np.int64)
            bonus = 1.0 if scores is None else scores / auction.rates.ctr
            estimates.clicks = auction.clicks.ctr * bonus
            if draft.sales:
                estimates.sales = draft.sales.ctr[estimates.rows]
        if not raw.shadow:
            if not slate.randomized:
                policy.shown(auction.rates, slate.ads)
            asked = decision.arm, decision.time, request.ids, hashed, raw.k
            verdicts = entry.verdicts if entry else NO_VERDICTS
            self.offers.count(*asked, rows, auction.entrants(scores), verdicts)
            if entry:
                entry.count_losses()
        if not len(rows):
            return ()
        decision.randomized = slate.randomized
        decision.ads = served_ads(candidates, auction, slate, settings.auction == "second")
        if slate.randomized or self._rng.random() < settings.candidate_sample:
            groups = entry.groups() if entry else [one.group for one in candidates]
            log_candidates(decision, candidates, groups, auction, ahead)
            decision.max_per_group = raw.max_per_group and min(raw.max_per_group, len(candidates))
        return entry.award(rows) if entry else ()

    def _hold_auction(
        self, raw: RawRequest, policy: Policy, terms: Terms, draft: Draft, ahead: Floats | None
    ) -> tuple[Auction, Slate, Floats | None]:
        """Also returns the scores that the slate followed, if it followed any."""
        settings = self._settings
        reserve = settings.reserve_price if raw.reserve_price is None else raw.reserve_price
        # The floor of a bid per impression takes its exact rate.
        size = None if reserve and terms.per_impression else first_size(draft, raw.k)
        shortlist = Shortlist(draft, size) if size else None
        clicks = shortlist.scores() if shortlist else draft.clicks()
        auction = Auction(terms, clicks, draft.sales, ahead, reserve, raw.max_per_group)
        if not auction.eligible:
            return auction, _NO_SLATE, None
        k = min(raw.k, len(auction.bids))
        if shortlist:
            shortlist.narrow(auction, k)
        share = max(settings.random_share, 0 if raw.shadow else self.least_random_share)
        slate, scores = policy.serve(
            auction.rates, auction.weights, k, self._rng, share, auction.limit
        )
        if shortlist:  # a random slate may have any ads, and their rates must be exact too
            shortlist.include(auction, slate.ads)
        return auction, slate, scores
