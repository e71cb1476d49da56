"""From posterior samples to a slate, with the exact chance of each ad's position."""

from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Floats, Ints, sigmoid
from adbandit.core.config import ArmSettings
from adbandit.ranking.exploration import Damping, lowest_first
from adbandit.ranking.groups import GroupLimit
from adbandit.ranking.leaders import NO_GROUPS, leaders
from adbandit.ranking.scores import Heads, Scores
from adbandit.ranking.views import chances


class Slate(NamedTuple):
    """One entry for each filled position."""

    ads: Ints
    scores: Floats
    propensities: Floats
    randomized: bool
    view: int | None
    """The one that it followed; None if the slate owes nothing to the ads' values."""


class Policy:
    """Orders ads by bid x score, with ties broken at random. As it stands, it is `greedy`."""

    samples: Heads = False
    """What it needs of the heads."""
    by_value = True

    def __init__(self, arm: ArmSettings) -> None:
        self._arm = arm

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

    def choose(
        self,
        views: Floats,
        bids: Floats,
        k: int,
        rng: np.random.Generator,
        random_share: float = 0,
        limit: GroupLimit | None = None,
    ) -> Slate:
        count = len(bids)
        view = int(rng.integers(len(views))) if len(views) > 1 else 0
        scores, weights = self._factors(views, bids)
        uniform = random_share + (1 - random_share) * self._uniform_share()
        draw = rng.random()
        how = draw < random_share, view if draw >= uniform and self.by_value else None
        if limit:
            values = scores * weights
            ads = limit.fill(np.zeros(count) if draw < uniform else values[view], k, rng)
            own = limit.chances(values, ads, np.arange(len(ads)))
            mixed = np.minimum((1 - uniform) * own + uniform * limit.uniform[ads], 1)
            return Slate(ads, views[view][ads], mixed, *how)
        followed = np.asarray(scores[view] * weights, float)
        ads = leaders(followed, k + 1, NO_GROUPS, 0)  # one more than the slate, to notice a tie
        tied = len(set(followed[ads].tolist())) < len(ads)
        if draw < uniform:
            ads = rng.permutation(count)
        elif tied:
            ads = np.lexsort((rng.random(count), -followed))
        ads = ads[:k]
        if len(scores) == 1 and draw >= uniform and not tied:
            shares = [1.0] * len(ads)
        else:
            shares = chances(scores, ads, np.arange(len(ads)), weights).tolist()
        mixed = np.array([min((1 - uniform) * share + uniform / count, 1.0) for share in shares])
        return Slate(ads, views[view][ads], mixed, *how)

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
        return lowest_first(views, rates, weights, k) if self._arm.looks_ahead else views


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
