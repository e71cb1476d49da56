"""Slates with at most so many ads of a group, and the exact chance of each ad's position.

Ties are broken in two draws: which of a group's tied ads stay, and then the order of all that
stay. One draw would do for choosing, but its chances have no closed form.
"""

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_short


class GroupLimit:
    def __init__(self, groups: Ints, most: int) -> None:
        """`groups` are numbers from 0 to below their count."""
        self._groups, self._most = groups, min(most, len(groups))
        sizes = np.bincount(groups)
        self._room = int(sizes.clip(max=self._most).sum())
        self.uniform: Floats = (self._most / sizes[groups]).clip(max=1) / self._room
        """Each ad's chance of any one position, where all are tied."""

    def fill(self, values: Floats, k: int, rng: np.random.Generator) -> Ints:
        order = np.lexsort((rng.random(len(values)), -values, self._groups))
        kept = order[np.arange(len(order)) - _firsts(self._groups[order]) < self._most]
        slate: Ints = kept[np.lexsort((rng.random(len(kept)), -values[kept]))[:k]]
        return slate

    def chances(self, values: Floats, ads: Ints, positions: Ints) -> Floats:
        """`values` is (views, candidates), and each view is as likely."""
        views, count = values.shape
        view = np.arange(views).repeat(count)
        order = np.argsort(-values, axis=1).ravel()
        places = order + view * count
        # A level is a run of tied ads in one view. Those that stay fill the same positions.
        levels = _starts(values.take(places), view).cumsum() - 1
        groups = self._groups[order] + view * count
        by_group = groups.argsort(kind="stable")
        ties = _firsts(groups[by_group], levels[by_group])
        room = self._most - (ties - _firsts(groups[by_group]))
        stays, level = np.empty(values.size), np.empty(values.size, int)
        stays[places[by_group]], level[places] = (room / np.bincount(ties)[ties]).clip(0, 1), levels
        sizes = np.bincount(level, stays).round()
        own = ads + np.arange(views)[:, None] * count
        size, through = sizes[level[own]], sizes.cumsum()[level[own]] - own // count * self._room
        inside = (through - size <= positions) & (positions < through)
        chances: Floats = (inside * stays[own] / size.clip(min=1)).mean(axis=0)
        return chances


@compiled_short
def tally(groups: Ints) -> tuple[Ints, Ints]:
    """For each entry: the index of the first of its group, and how many come before it there."""
    firsts, earlier = np.empty(len(groups), np.int64), np.zeros(len(groups), np.int64)
    latest = np.zeros(2 * len(groups) + 1, np.int64)  # an open hash table of indices + 1
    for i, group in enumerate(groups):
        place = group * 2654435761 % len(latest)
        while latest[place] and groups[latest[place] - 1] != group:
            place = (place + 1) % len(latest)
        firsts[i], before = i, latest[place] - 1
        if before >= 0:
            firsts[i], earlier[i] = firsts[before], earlier[before] + 1
        latest[place] = i + 1
    return firsts, earlier


def _starts(*columns: Array) -> Array:
    """Where a run of equal rows begins."""
    starts = np.zeros(len(columns[0]), bool)
    starts[0] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def _firsts(*columns: Array) -> Ints:
    """For each row, the first of its run."""
    return np.maximum.accumulate(_starts(*columns) * np.arange(len(columns[0])))
