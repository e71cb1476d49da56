"""From posterior samples to a slate, with the exact chance of each ad's position."""

from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np

from adbandit.core.arrays import Floats, Ints, sigmoid
from adbandit.core.config import ArmSettings
from adbandit.ranking.exploration import Damping, lowest_first
from adbandit.ranking.groups import GroupLimit
from adbandit.ranking.leaders import NO_GROUPS, untied_chances, untied_leaders
from adbandit.ranking.scores import Heads, Scores
from adbandit.ranking.thompson import follow
from adbandit.ranking.views import FEW_LEADERS, chances

_NO_ADS: Ints = np.zeros(0, np.int64)


class Slate(NamedTuple):
    """One entry for each filled position."""

    ads: Ints
    scores: Floats
    propensities: Floats
    randomized: bool
    view: int | None
    """The one that it followed; None if the slate owes nothing to the ads' values."""


Lot: TypeAlias = tuple[int, float]
"""The view to follow, and a number that makes the slate random if it is below that share."""


def _draw(views: int, rng: np.random.Generator) -> Lot:
    return int(rng.integers(views)) if views > 1 else 0, rng.random()


def _mixed(own: list[float], share: float, count: int) -> Floats:
    """Each ad's chance, if that share of slates is drawn uniformly from so many ads."""
    return np.array([min((1 - share) * chance + share / count, 1.0) for chance in own])


def _limited_chances(values: Floats, slate: Ints, limit: GroupLimit) -> Floats:
    if len(values) > 1:
        views = np.ascontiguousarray(values, float)
        if len(found := untied_chances(views, slate, limit.groups, limit.most)):
            return found
    return limit.chances(values, slate, np.arange(len(slate)))


class Policy:
    """Orders ads by bid x score, with ties broken at random. As it stands, it is `greedy`."""

    samples: Heads = False
    """What it needs of the heads."""
    by_value = True

    def __init__(self, arm: ArmSettings) -> None:
        self._arm, self.looks_ahead = arm, arm.looks_ahead

    def views(self, ctr: Floats, heads: Floats) -> Floats:
        """(views, candidates): the equally likely scorings, of which it follows one.

        `heads` is (candidates, heads), in logits.
        """
        return ctr[None]

    def live_views(self, scores: Scores) -> Floats:
        """As `views`, in the light of what it has `shown`."""
        return self.views(scores.ctr, scores.heads)

    def slot_views(self, views: Floats, rates: Floats, weights: Floats, k: int) -> Floats:
        """Views that choose the same `k` ads, and give each its slot."""
        return views

    def shown(self, scores: Scores, ads: Ints) -> None:
        """These ads were served by its own choice."""

    def serve(
        self,
        rates: Scores,
        bids: Floats,
        k: int,
        rng: np.random.Generator,
        random_share: float = 0,
        limit: GroupLimit | None = None,
        lot: Lot | None = None,
    ) -> tuple[Slate, Floats | None]:
        """Also returns the `live_views` that the slate followed, if it followed any."""
        scores = self.live_views(rates)
        views = self.slot_views(scores, rates.ctr, bids, k)
        slate = self.choose(views, bids, k, rng, random_share, limit, lot)
        return slate, None if slate.view is None else scores[slate.view]

    def choose(
        self,
        views: Floats,
        bids: Floats,
        k: int,
        rng: np.random.Generator,
        random_share: float = 0,
        limit: GroupLimit | None = None,
        lot: Lot | None = None,
    ) -> Slate:
        """It draws the `lot`, unless that has been done."""
        count, (view, draw) = len(bids), lot or _draw(len(views), rng)
        scores, weights = self._factors(views, bids)
        uniform = random_share + (1 - random_share) * self._uniform_share()
        how = draw < random_share, view if draw >= uniform and self.by_value else None
        followed = np.asarray(scores[view] * weights, float)
        rule = (limit.groups, limit.most) if limit else (NO_GROUPS, 0)
        ads = untied_leaders(followed, k, *rule) if draw >= uniform else _NO_ADS
        certain = len(ads) and len(scores) == 1
        if limit:
            if not len(ads):
                ads = limit.fill(np.zeros(count) if draw < uniform else followed, k, rng)
            own = 1.0 if certain else _limited_chances(scores * weights, ads, limit)
            mixed = np.minimum((1 - uniform) * own + uniform * limit.uniform[ads], 1)
            return Slate(ads, views[view][ads], mixed, *how)
        if draw < uniform:
            ads = rng.permutation(count)[:k]
        elif not len(ads):
            ads = np.lexsort((rng.random(count), -followed))[:k]
        shares = [1.0] * len(ads)
        if not certain:
            shares = chances(scores, ads, np.arange(len(ads)), weights).tolist()
        return Slate(ads, views[view][ads], _mixed(shares, uniform, count), *how)

    def propensities(
        self, views: Floats, bids: Floats, position: int, limit: GroupLimit | None = None
    ) -> Floats:
        """For each candidate, the chance that the policy itself puts it in `position`."""
        count, uniform = len(bids), self._uniform_share()
        scores, weights = self._factors(views, bids)
        places = np.arange(count), np.full(count, position)
        if limit:
            return (1 - uniform) * limit.chances(
                scores * weights, *places
            ) + uniform * limit.uniform
        return (1 - uniform) * chances(scores, *places, weights) + uniform / count

    def _factors(self, views: Floats, bids: Floats) -> tuple[Floats, Floats]:
        """It orders the ads by their product. Heads are quicker in float32."""
        return views, np.ascontiguousarray(bids, views.dtype)

    def _uniform_share(self) -> float:
        return 0.0


class _Optimist(Policy):
    """Gives bonuses, which showing an ad uses up until the next version."""

    samples: Heads = True

    @cached_property
    def _damping(self) -> Damping:
        return Damping()

    def shown(self, scores: Scores, ads: Ints) -> None:
        self._damping.spend(scores, ads)

    def slot_views(self, views: Floats, rates: Floats, weights: Floats, k: int) -> Floats:
        return lowest_first(views, rates, weights, k) if self.looks_ahead else views


class Ucb(_Optimist):
    def upper_bound(self, heads: Floats) -> Floats:
        """The `ucb_rank`-th largest head of each candidate."""
        place = heads.shape[1] - self._arm.ucb_rank
        return np.sort(heads, axis=1)[:, place]  # on rows this short, quicker than partition

    def views(self, ctr: Floats, heads: Floats) -> Floats:
        return sigmoid(self.upper_bound(heads))[None]

    def live_views(self, scores: Scores) -> Floats:
        bonuses = self.upper_bound(scores.deviations)[:, None].copy()
        return self._damping.views(scores, bonuses, 1.0, np.float64)


class LookAhead(Ucb):
    """The default. Its heads are all but normal, so their spread gives the bound with no sort."""

    samples = "spread"

    @cached_property
    def _quantile(self) -> float:
        return NormalDist().inv_cdf(1 - (self._arm.ucb_rank - 0.5) / self._arm.heads)

    def live_views(self, scores: Scores) -> Floats:
        return self._damping.views(scores, scores.deviations, self._quantile, np.float64)


class Thompson(Policy):
    samples: Heads = True

    def views(self, ctr: Floats, heads: Floats) -> Floats:
        return sigmoid(heads, heads.dtype).T


class LookAheadThompson(_Optimist, Thompson):
    """Its heads lie around the default's bonus (see `WideNoise`), and are treated as that is."""

    def live_views(self, scores: Scores) -> Floats:
        return self._damping.views(scores, scores.deviations, 1.0, np.float32)

    def serve(
        self,
        rates: Scores,
        bids: Floats,
        k: int,
        rng: np.random.Generator,
        random_share: float = 0,
        limit: GroupLimit | None = None,
        lot: Lot | None = None,
    ) -> tuple[Slate, Floats | None]:
        view, draw = lot = lot or _draw(rates.deviations.shape[1], rng)
        if draw >= random_share and not limit and k < min(len(bids), FEW_LEADERS):
            heads = rates.logit, self._damping.shares(rates), rates.deviations
            ads, scores, own, followed = follow(*heads, rates.ctr, bids, k, view)
            if len(ads):
                mixed = _mixed(own.tolist(), random_share, len(bids))
                return Slate(ads, scores, mixed, False, view), followed
        return super().serve(rates, bids, k, rng, random_share, limit, lot)


class Epsilon(Policy):
    def _uniform_share(self) -> float:
        return self._arm.epsilon


class Uniform(Policy):
    def _uniform_share(self) -> float:
        return 1.0


class Passthrough(Policy):
    by_value = False

    def _factors(self, views: Floats, bids: Floats) -> tuple[Floats, Floats]:
        return -np.arange(len(bids), dtype=np.float64)[None], np.ones(len(bids))


_BY_NAME = {"greedy": Policy, "ucb": Ucb, "thompson": Thompson, "epsilon": Epsilon}
_BY_NAME |= {"random": Uniform, "passthrough": Passthrough}
_LOOKING_AHEAD = {"ucb": LookAhead, "thompson": LookAheadThompson}


def make_policy(arm: ArmSettings) -> Policy:
    return (_LOOKING_AHEAD if arm.looks_ahead else _BY_NAME)[arm.policy](arm)
