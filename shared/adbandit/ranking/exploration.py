"""What the default policies pay to learn about an ad (docs/model.md, "The value of information").

Its `Horizon` says how many auctions an ad has ahead, and `reach` what bonus those can repay. A
`Damping` bounds what is spent before the next version, and `lowest_first` picks the cheapest slot.
"""

import math

import numpy as np

from adbandit.core.arrays import LARGEST_LOGIT, Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.model.snapshot import Horizon
from adbandit.ranking.scores import Scores
from adbandit.ranking.views import FEW_LEADERS, largest, leading

CROSS_SHARE = 0.25  # of their variance: what is learnt about one cross pays in few requests
IN_TIME = 0.25  # what a conversion teaches comes days late, and is worth so much of a click's
CENTRE = 0.8  # of the bonus, for Thompson's draws, of which the luckiest wins
_CONTESTED = 0.12  # the c of equation 19
_SHORTEST_LIFE = 5000.0  # requests; a service that has just started knows of no longer one
_SAME_RIVALS, _NEAREST = 10, 3  # the last factor of equation 18; the rivals that matter to an ad
_NEWCOMERS, _THEIR_OFFERS = 20, 200  # the fewest on which the usual rate of offers rests
_FIRST_GUESS = 0.5  # offers
_MISSED = 3.0  # offers that were due, after which an ad has probably ended
_COUNTERS = 1 << 16
_LEAST_INFORMATION = 0.02  # an impression's worth where clicks are rare, so that the bound holds
_ENOUGH = 10.0
_ORDERING_SHARE = 0.15  # of a bonus; a higher slot does teach a little faster
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))


def horizon_of(id_keys: Ints, offers: Floats, first: Floats, last: Floats, now: float) -> Horizon:
    """Equation 18. Time is counted in the requests of all rankers, and ads are oldest first."""
    # An ad's first offer says only that it exists. Until more come, it is as other new ads.
    again, ages = offers - 1, now - first
    count = max(int(again[::-1].cumsum().searchsorted(_THEIR_OFFERS)) + 1, _NEWCOMERS)
    usual = (again[-count:].sum() + 1) / (ages[-count:].sum() + 1)
    rates = (again + _FIRST_GUESS) / (last - first + _FIRST_GUESS / usual)
    live = (now - last) * rates < _MISSED
    rates = (again + _FIRST_GUESS) / (ages + _FIRST_GUESS / usual)
    # Where ads end at random, the time that they have left is on average their age.
    age = np.average(ages, weights=rates * live) if live.any() else 0.0
    # Where they always meet the same rivals, what is learnt decides more of their auctions.
    life = max(float(age), _SHORTEST_LIFE) * max(_SAME_RIVALS * min(usual, 1) ** _NEAREST, 1)
    order = id_keys.argsort(kind="stable")
    auctions = (life * rates[order]).astype(np.float32)
    return Horizon(id_keys[order].astype(np.uint32), auctions, float(life * usual))


def auctions_ahead(horizon: Horizon | None, id_keys: Ints) -> Floats:
    if horizon is None or not len(horizon.keys):
        return np.full(len(id_keys), horizon.usual if horizon else _SHORTEST_LIFE)
    places = horizon.keys.searchsorted(id_keys).clip(max=len(horizon.keys) - 1)
    listed = horizon.keys[places] == id_keys
    return np.where(listed, horizon.auctions[places].astype(float), horizon.usual)


def reach(scores: Scores, trials: Floats) -> Floats:
    """Equation 19: the posterior deviations that so many future trials of each ad can repay."""
    found = np.empty(len(trials), np.float32)
    _reach(trials, scores.ctr, scores.own_variance, found)
    return found


@compiled_short
def _reach(trials: Floats, ctr: Floats, variance: Floats, reach: Floats) -> None:
    for i in range(len(reach)):
        reach[i] = reach_of(trials[i], ctr[i], variance[i])


@compiled_part
def reach_of(trials: float, ctr: float, variance: float) -> float:
    gain = trials * ctr * (1 - ctr) * variance
    square = (gain * _CONTESTED) ** 2
    logarithm = math.log(1 + square) if square > 1e-8 else square  # `log1p` takes twice as long
    return math.sqrt(logarithm / 2)


class Damping:
    """Counts what this ranker has shown since its model was published.

    Those impressions will narrow the posterior whatever their outcome, so an ad's bonus shrinks
    as if they already had. Once they outweigh what the model knows about six times, more of
    them teach little, and the bonus turns into a penalty of up to its own size: traffic goes to
    ads known to be good until the next version says how the uncertain one did.
    """

    def __init__(self) -> None:
        self._information = np.zeros(_COUNTERS, np.float32)

    def shares(self, scores: Scores, factor: float = 1.0) -> Floats:
        """What each ad keeps of `factor` x its bonus."""
        return _shares(self._information, scores.id_keys, scores.own_variance, scores.reach, factor)

    def views(self, scores: Scores, bonuses: Floats, factor: float, dtype: type) -> Floats:
        """(views, candidates): each ad's rate, with its share of its `bonuses`."""
        rates: Floats = np.empty(bonuses.shape, dtype)
        ads = scores.id_keys, scores.logit, scores.own_variance, scores.reach
        _damp(self._information, *ads, bonuses, factor, rates)
        return rates.T

    def spend(self, scores: Scores, shown: Ints) -> None:
        for ad in shown.tolist():
            ctr = scores.ctr.item(ad)
            counter = scores.id_keys.item(ad) % _COUNTERS
            self._information[counter] += max(ctr * (1 - ctr), _LEAST_INFORMATION)


@compiled_short
def _damp(
    information: Floats,
    id_keys: Ints,
    logits: Floats,
    variances: Floats,
    reach: Floats,
    bonuses: Floats,
    factor: float,
    rates: Floats,
) -> None:
    fill_bounds(logits, _shares(information, id_keys, variances, reach, factor), bonuses, rates)


@compiled_short
def _shares(
    information: Floats, id_keys: Ints, variances: Floats, reach: Floats, factor: float
) -> Floats:
    shares = np.empty(len(id_keys), np.float32)
    for ad in range(len(shares)):
        gain = information[id_keys[ad] % _COUNTERS] * variances[ad]
        kept = 1 / math.sqrt(gain + 1) - gain / (gain + _ENOUGH)
        shares[ad] = factor * kept * (reach[ad] if len(reach) else 1)
    return shares


@compiled_part
def fill_bounds(logits: Floats, shares: Floats, bonuses: Floats, rates: Floats) -> None:
    """`rates` and `bonuses` are (ads, views)."""
    damped, bound = np.empty(bonuses.size, np.float32), np.float32(LARGEST_LOGIT)
    views, one = bonuses.shape[1], rates.dtype.type(1)
    for ad in range(len(logits)):
        share, logit = shares[ad], logits[ad]
        for view in range(views):
            damped[np.uint64(ad * views + view)] = logit + share * bonuses[ad, view]
    flat = rates.reshape(-1)
    for i in range(len(damped)):
        odds = _exp(min(max(damped[i], -bound), bound))
        flat[i] = odds / (odds + one)


@compiled_part
def _exp(x: np.float32) -> np.float32:
    """For |x| < 80, in arithmetic that can be vectorised, as a call of the C library's cannot."""
    doublings = np.floor(x * np.float32(1 / math.log(2)) + np.float32(0.5))
    rest, series = np.float32(x - doublings * math.log(2)), np.float32(0)
    for term in _TAYLOR:
        series = series * rest + term
    return np.float32(series * np.int32((np.int32(doublings) + 127) << 23).view(np.float32))


def lowest_first(bounds: Floats, rates: Floats, weights: Floats, k: int) -> Floats:
    """Views that choose the same slates as the views `bounds`, but order them mostly by `rates`.

    An ad that is being tried then displaces the last of the slate, and not the first.
    """
    if k == 1:
        return bounds
    by_ad, weights = np.ascontiguousarray(bounds.T), weights.astype(bounds.dtype, copy=False)
    if k < min(len(rates), FEW_LEADERS):
        return order_within_slates(by_ad, rates, weights, k).T
    best_losers = largest(bounds, k + 1, weights)[k] if k < len(rates) else 0 * by_ad[0]
    return _ordering(by_ad, rates, weights, best_losers).T


@compiled_short
def order_within_slates(bounds: Floats, rates: Floats, weights: Floats, k: int) -> Floats:
    """As `lowest_first`, for (ads, views) and a short slate that leaves some ads out."""
    return _ordering(bounds, rates, weights, leading(bounds, k + 1, weights)[k])


@compiled_short
def _ordering(bounds: Floats, rates: Floats, weights: Floats, best_losers: Floats) -> Floats:
    scores, number = np.empty_like(bounds), bounds.dtype.type
    for ad in range(len(rates)):
        # It takes just more than the best loser's value to stay in the slate.
        rate, per_value = number(rates[ad]), number(0.999 / (weights[ad] + 1e-200))
        for view in range(len(best_losers)):
            bound, best_loser = bounds[ad, view], best_losers[view]
            least = best_loser * per_value + number(0.001) * bound
            score = rate + number(_ORDERING_SHARE) * (bound - rate)
            scores[ad, view] = min(max(score, least) if best_loser else score, bound)
    return scores
