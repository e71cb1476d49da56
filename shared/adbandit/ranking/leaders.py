"""The few most valuable ads, from a heap: a sort would order all the others too."""

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.ranking.groups import tally

NO_GROUPS: Ints = np.zeros(0, np.int64)


@compiled_short
def leaders(values: Floats, count: int, groups: Ints, most: int) -> Ints:
    """Up to `count`, by falling value. If there are `groups`, at most `most` of each."""
    heap, size = np.empty(len(values), np.int64), len(values)
    for ad in range(size - 1, -1, -1):
        _sink(heap, size, values, ad, ad)
    firsts, taken = tally(groups)
    taken[:] = 0
    found, filled = np.empty(min(count, size), np.int64), 0
    while size and filled < len(found):
        ad, size = heap[0], size - 1
        _sink(heap, size, values, heap[size], 0)
        if len(groups):
            taken[firsts[ad]] += 1
        if not len(groups) or taken[firsts[ad]] <= most:
            found[filled] = ad
            filled += 1
    return found[:filled]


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
