"""Slates with at most so many ads of a group, and the exact chance of each ad's position.

Ties are broken in two draws: which of a group's tied ads stay, and then the order of all that
stay. One draw would do for choosing, but its chances have no closed form.
"""

from typing import Any

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled_part, compiled_short
from adbandit.ranking.index import hashes

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


class GroupLimit:
    def __init__(self, groups: Ints, most: int) -> None:
        """`groups` are numbers from 0 to below their count."""
        self.groups, self.most = groups, min(most, len(groups))
        sizes = np.bincount(groups)
        self._room = int(sizes.clip(max=self.most).sum())
        self.uniform: Floats = (self.most / sizes[groups]).clip(max=1) / self._room
        """Each ad's chance of any one position, where all are tied."""

    def fill(self, values: Floats, k: int, rng: np.random.Generator) -> Ints:
        order = np.lexsort((rng.random(len(values)), -values, self.groups))
        kept = order[np.arange(len(order)) - _firsts(self.groups[order]) < self.most]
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
        groups = self.groups[order] + view * count
        by_group = groups.argsort(kind="stable")
        ties = _firsts(groups[by_group], levels[by_group])
        room = self.most - (ties - _firsts(groups[by_group]))
        stays, level = np.empty(values.size), np.empty(values.size, int)
        stays[places[by_group]], level[places] = (room / np.bincount(ties)[ties]).clip(0, 1), levels
        sizes = np.bincount(level, stays).round()
        own = ads + np.arange(views)[:, None] * count
        size, through = sizes[level[own]], sizes.cumsum()[level[own]] - own // count * self._room
        inside = (through - size <= positions) & (positions < through)
        chances: Floats = (inside * stays[own] / size.clip(min=1)).mean(axis=0)
        return chances


def group_numbers(groups: list[Any]) -> Ints:
    """Equal for equal names. An ad with none is a group of its own, and 7 is "7"."""
    try:
        text = "\0".join(groups)
    except TypeError:
        groups = ["" if group is None else str(group) for group in groups]
        text = "\0".join(groups)
    numbers = np.empty(len(groups), np.int64)
    if not _hash_names(np.frombuffer(text.encode(), np.uint8), numbers):
        return hashes([name or i for i, name in enumerate(groups)])
    return numbers


@compiled_short
def _hash_names(text: Array, numbers: Ints) -> bool:
    """Python would take three times as long. False if a name has the separator in it."""
    count, code = 0, np.uint64(0)
    for byte in text:
        if byte:
            code = (code ^ byte) * _MIXER
            code ^= code >> np.uint64(32)
        elif count + 1 == len(numbers):
            return False
        else:
            numbers[count] = np.int64(code) if code else count
            count, code = count + 1, np.uint64(0)
    numbers[count] = np.int64(code) if code else count
    return True


@compiled_short
def tally(groups: Ints) -> tuple[Ints, Ints]:
    """For each entry: the index of the first of its group, and how many come before it there."""
    firsts, earlier = np.empty(len(groups), np.int64), np.zeros(len(groups), np.int64)
    latest = places_for(len(groups))
    for i, group in enumerate(groups):
        place = place_of(latest, groups, group)
        firsts[i], before = i, latest[place] - 1
        if before >= 0:
            firsts[i], earlier[i] = firsts[before], earlier[before] + 1
        latest[place] = i + 1
    return firsts, earlier


@compiled_part
def places_for(count: int) -> Ints:
    """An open hash table for so many groups. It holds 1 + the index of an entry of each."""
    size = 2
    while size < 2 * count:
        size *= 2
    return np.zeros(size, np.int64)


@compiled_part
def place_of(table: Ints, groups: Ints, group: int) -> int:
    place = np.int64(np.uint64(group) * _MIXER >> np.uint64(32)) & (len(table) - 1)
    while table[place] and groups[table[place] - 1] != group:
        place = (place + 1) & (len(table) - 1)
    return int(place)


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
