"""Thompson sampling's usual slate and its propensities, from only the ads that can be in a slate.

Those contenders are few. The others lose in every view, so only the followed one is worked out.
"""

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.ranking.exploration import fill_bounds, order_within_slates
from adbandit.ranking.leaders import leaders
from adbandit.ranking.views import highest, leading, shares_of_views

_SLACK = 1.0001  # for rounding


@compiled_short
def follow(
    logits: Floats,
    shares: Floats,
    deviations: Floats,
    rates: Floats,
    bids: Floats,
    k: int,
    view: int,
) -> tuple[Ints, Floats, Floats, Floats]:
    """The `view`'s slate, its ads' scores and chances, and every ad's bound in that view.

    There are more than `k` ads, and each keeps its share of its deviations. The slate is empty if
    it depends on how a tie is broken.
    """
    count, no_groups = len(logits), np.zeros(0, np.int64)
    weights, values = np.empty(count, np.float32), np.empty(count)
    drawn = np.empty((count, 2), np.float32)
    for ad in range(count):
        weights[ad], values[ad] = bids[ad], bids[ad] * rates[ad]
        drawn[ad, 0], drawn[ad, 1] = deviations[ad, view], highest(deviations, ad)
    bounds, followed = np.empty_like(drawn), np.empty(count)
    fill_bounds(logits, shares, drawn, bounds)

    # In no view is the best loser worth less than the least of any k + 1 ads.
    ads, bar = leaders(values, k + 1, no_groups, 0), np.inf
    views = _views_of(ads, logits, shares, deviations)
    for i, ad in enumerate(ads):
        for other in range(views.shape[1]):
            bar = min(bar, views[i, other] * weights[ad])
    ads, size = np.empty(count, np.int64), 0
    for ad in range(count):
        followed[ad], ads[size] = bounds[ad, 0], ad
        # With a share below 0, the highest deviation is not the best.
        size += shares[ad] < 0 or _SLACK * bounds[ad, 1] * weights[ad] >= bar
    ads = ads[:size]

    views, weights = _views_of(ads, logits, shares, deviations), _take(weights, ads)
    if k > 1:
        views = order_within_slates(views, _take(rates, ads), weights, k)
    for i in range(size):
        values[i] = views[i, view] * weights[i]
    best = leaders(values[:size], k + 1, no_groups, 0)
    slate, scores, positions = np.empty(k, np.int64), np.empty(k), np.empty(k, np.int64)
    for position in range(k):
        if values[best[position]] == values[best[position + 1]]:
            return no_groups, scores, scores, followed
        slate[position], scores[position] = ads[best[position]], views[best[position], view]
        positions[position] = position
    chances = shares_of_views(views, weights, leading(views, k, weights), best[:k], positions)
    return slate, scores, chances, followed


@compiled_part
def _views_of(ads: Ints, logits: Floats, shares: Floats, deviations: Floats) -> Floats:
    own = np.empty((len(ads), deviations.shape[1]), np.float32)
    for i, ad in enumerate(ads):
        for view in range(own.shape[1]):
            own[i, view] = deviations[np.uint64(ad), view]
    views = np.empty_like(own)
    fill_bounds(_take(logits, ads), _take(shares, ads), own, views)
    return views


@compiled_part
def _take(values: Floats, ads: Ints) -> Floats:
    taken = np.empty(len(ads), values.dtype)
    for i, ad in enumerate(ads):
        taken[i] = values[ad]
    return taken
