"""Who leads in each view, and so the chance of an ad's position.

`values` is (views, candidates). It is quickest in Fortran order, where a loop takes eight views at
once.
"""

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.core.lanes import LANES, largest_lane, load, maximum

FEW_LEADERS = 24  # for more leaders than this, sorting is quicker


def largest(values: Floats, count: int, weights: Floats) -> Floats:
    """(count, views): each view's largest values, falling. There are at least so many.

    Each ad's values count times its weight. Those have the values' type.
    """
    if count > FEW_LEADERS:
        return np.sort(values * weights, axis=1).T[: -count - 1 : -1].copy()
    return leading(np.ascontiguousarray(values.T), count, weights)


@compiled_short
def leading(values: Floats, count: int, weights: Floats) -> Floats:
    """As `largest`, of (ads, views). Each ad sinks through the leaders, in all views at once."""
    top = np.full((count, values.shape[1]), -np.inf, values.dtype)
    sinking = np.empty(values.shape[1], values.dtype)
    for ad in range(len(values)):
        enters, weight = False, weights[ad]
        for view in range(len(sinking)):
            sinking[view] = value = values[ad, view] * weight
            enters |= value > top[count - 1, view]
        for place in range(count if enters else 0):
            for view in range(len(sinking)):
                held, value = top[place, view], sinking[view]
                top[place, view], sinking[view] = max(held, value), min(held, value)
    return top


def chances(values: Floats, ads: Ints, positions: Ints, weights: Floats) -> Floats:
    """The share of views that put each ad in its position; tied ads split their positions.

    `weights` are as for `largest`.
    """
    top = largest(values, min(max(positions.tolist()) + 1, values.shape[1]), weights)
    return shares_of_views(
        np.ascontiguousarray(values.T), weights, top, np.ascontiguousarray(ads), positions
    )


@compiled_short
def shares_of_views(
    values: Floats, weights: Floats, top: Floats, ads: Ints, positions: Ints
) -> Floats:
    """As `chances`, of (ads, views), whose `leading` values are `top`."""
    count, views = top.shape
    last_tied = np.zeros(views, np.int32)  # only the last leader can tie with ads beyond `top`
    for ad in range(len(values)):
        for view in range(views):
            last_tied[view] += values[ad, view] * weights[ad] == top[count - 1, view]
    shares, tied = np.zeros(len(ads)), np.empty(count)
    for view in range(views):
        start = 0
        for end in range(1, count + 1):
            if end == count or top[end, view] != top[start, view]:
                for position in range(start, end):
                    tied[position] = last_tied[view] if end == count else end - start
                start = end
        for i, position in enumerate(positions):
            if position < count and values[ads[i], view] * weights[ads[i]] == top[position, view]:
                shares[i] += 1 / tied[position]
    for i in range(len(shares)):
        shares[i] /= views
    return shares


@compiled_part
def highest(table: Floats, row: int) -> np.float32:
    width, best = table.shape[1], table[row, 0]
    if width < LANES:
        for column in range(1, width):
            best = max(best, table[row, column])
        return np.float32(best)
    lanes = load(table, row, width - LANES)
    for column in range(0, width - LANES, LANES):
        lanes = maximum(lanes, load(table, row, column))
    return np.float32(largest_lane(lanes))
