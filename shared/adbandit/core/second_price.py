"""Finding the rival that sets each ad's second price. No NumPy: the client's fallback uses it."""

from collections import Counter
from collections.abc import Sequence
from itertools import count


def group_numbers(groups: Sequence[object]) -> list[int]:
    """From 0. An ad with no group is one of its own, and 7 is "7"."""
    names = [i if group is None else str(group) for i, group in enumerate(groups)]
    numbers = dict(zip(dict.fromkeys(names), count()))
    return list(map(numbers.__getitem__, names))


def best_rivals(
    slate: Sequence[int], expected_values: Sequence[float], groups: Sequence[int], most: int | None
) -> list[float]:
    """For each ad of the slate, the highest expected value among its rivals, or 0.

    A rival is not placed above the ad, and is of another group that has fewer than `most` ads
    placed above it.
    """
    placed, filled, best = set(slate), [groups[ad] for ad in slate], dict[int, float]()
    for ad in sorted(range(len(expected_values)), key=expected_values.__getitem__, reverse=True):
        if len(best) == len(slate) + 2:  # at least two of these groups have room
            break
        if ad not in placed:
            best.setdefault(groups[ad], expected_values[ad])
    counts = Counter(filled)
    leaders = [group for group in best if counts.get(group, 0) != most][:2]
    found = []
    for ad in reversed(slate):  # each step up frees one ad, and with it a place in its group
        own = groups[ad]
        found.append(max((best[group] for group in leaders if group != own), default=0.0))
        best[own] = max(best.get(own, 0.0), expected_values[ad])
        leaders = sorted({*leaders, own}, key=best.__getitem__)[-2:]
    return found[::-1]
