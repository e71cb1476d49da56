"""Who sets each price. It is plain Python, as the client's fallback prices by the same rule."""

from collections import Counter
from collections.abc import Sequence


def group_numbers(groups: Sequence[object]) -> list[int]:
    """From 0. An ad with no group is one of its own, and 7 is "7"."""
    numbers: dict[object, int] = {}
    names = (i if group is None else str(group) for i, group in enumerate(groups))
    return [numbers.setdefault(name, len(numbers)) for name in names]


def best_rivals(
    slate: Sequence[int], worths: Sequence[float], groups: Sequence[int], most: int | None
) -> list[float]:
    """For each ad of the slate, the highest worth among its rivals, or 0.

    Those are the ads not above it, of another group that the slots above it have not filled.
    """
    placed, counts = set(slate), Counter(groups[ad] for ad in slate)
    best = [0.0] * len(worths)
    for ad, worth in enumerate(worths):
        if worth > best[groups[ad]] and ad not in placed:
            best[groups[ad]] = worth
    room = (group for group in range(len(best)) if counts.get(group, 0) != most)
    leaders = sorted(room, key=best.__getitem__)[-2:]
    found = []
    for ad in reversed(slate):  # each step up frees one ad, and with it a place in its group
        own = groups[ad]
        found.append(max((best[group] for group in leaders if group != own), default=0.0))
        best[own] = max(best[own], worths[ad])
        leaders = sorted({*leaders, own}, key=best.__getitem__)[-2:]
    return found[::-1]
