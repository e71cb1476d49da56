"""The few most valuable ads, from a heap: a sort would order all the others too."""

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.ranking.groups import place_of, places_for

NO_GROUPS: Ints = np.zeros(0, np.int64)


@compiled_short
def leaders(values: Floats, count: int, groups: Ints, most: int) -> Ints:
    """Up to `count`, by falling value. If there are `groups`, at most `most` of each."""
    heap, size = np.empty(len(values), np.int64), len(values)
    for ad in range(size - 1, -1, -1):
        _sink(heap, size, values, ad, ad)
    found, filled = np.empty(min(count, size), np.int64), 0
    members = places_for(len(found) if len(groups) else 0)
    taken = np.zeros(len(members), np.int64)
    while size and filled < len(found):
        ad, size = heap[0], size - 1
        _sink(heap, size, values, heap[size], 0)
        if len(groups):
            place = place_of(members, groups, groups[ad])
            if taken[place] == most:
                continue
            members[place] = ad + 1
            taken[place] += 1
        found[filled] = ad
        filled += 1
    return found[:filled]


@compiled_short
def untied_leaders(values: Floats, count: int, groups: Ints, most: int) -> Ints:
    """As `leaders`, or none if a tie decides which they are, or their order."""
    found = leaders(values, count + 1, groups, most)
    for i in range(1, len(found)):
        if values[found[i]] == values[found[i - 1]]:
            return found[:0]
    found = found[:count]
    if len(groups):  # an ad that was passed over for its group may be tied too
        rising = np.empty(len(found))
        for i, ad in enumerate(found):
            rising[-1 - i] = values[ad]
        equal = 0
        for value in values:
            if value >= rising[0]:
                equal += _is_among(rising, value)
        if equal > len(found):
            return found[:0]
    return found


@compiled_short
def untied_chances(values: Floats, slate: Ints, groups: Ints, most: int) -> Floats:
    """The share of views whose `leaders` have each ad in its place; none if ties decide any.

    `values` is (views, candidates).
    """
    chances = np.zeros(len(slate))
    for view in values:
        found = untied_leaders(view, len(slate), groups, most)
        if not len(found):
            return chances[:0]
        for position, ad in enumerate(found):
            chances[position] += ad == slate[position]
    for position in range(len(slate)):
        chances[position] /= len(values)
    return chances


@compiled_part
def _is_among(rising: Floats, value: float) -> bool:
    low, high = 0, len(rising) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if rising[middle] < value else (low, middle)
    return bool(rising[low] == value)


@compiled_part
def _sink(heap: Ints, size: int, values: Floats, ad: int, place: int) -> None:
    """Puts the ad at this place of the heap, or as far below as it belongs."""
    while 2 * place + 1 < size:
        left = 2 * place + 1
        child = left + (values[heap[min(left + 1, size - 1)]] > values[heap[left]])
        if values[heap[child]] <= values[ad]:
            break
        heap[place], place = heap[child], child
    heap[place] = ad
