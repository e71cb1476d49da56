"""The contribution cap: how much one user can teach about one ad (docs/model.md, 17).

A user's clicks are compared with the ad's rate among all other users. They count in full until the
difference could move that rate much, so a heavy user who is like the rest loses nothing.
"""

from collections.abc import Callable

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.caches import AHEAD, hashed_zeros, prefetch
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import Keys
from adbandit.core.outcomes import ALL_LIMITED, CLICK_LIMITED, UNLIMITED, Outcomes
from adbandit.core.stored.checkpoint import State

_SHARE, _LEAST = 0.12, 2.5  # of an ad's clicks; and in clicks, which is that share of 20
_RECENT = 20.0  # clicks; a model that follows drift may rest on no more of an ad's history
_HALF_LIFE = 7  # days
_SIZE, _WAYS = 2**18, 4  # a new entry replaces the lightest of four
_ENTRY = np.dtype([("key", "<i8"), ("shown", "<f8"), ("clicks", "<f8"), ("before", "<f8")])
"""`before`: the ad's clicks when this user first saw it."""
_MOST_OLDER = 1_000_000
_MIXER = np.int64(0x2545F4914F6CDD1D)


class ContributionCap:
    def __init__(self) -> None:
        self._ads, self._users = hashed_zeros(_SIZE, _ENTRY), hashed_zeros(_SIZE, _ENTRY)
        self._all: Floats = np.array([20.0, 1.0])
        """Impressions and clicks of all ads."""
        self._limited: dict[int, int] = {}
        """By key, for the impressions in the click window."""
        self._keys = Keys()
        """Of those, to pass over all other rows quickly."""
        self._older: Ints = np.zeros((3, 0), np.int64)
        """For those that have left it, in the order of their keys: key, level and day."""
        self._day = 0

    def recall(self, keys: Ints) -> Ints:
        """`Outcomes.limited`, as it was decided."""
        levels = np.zeros(len(keys), np.int8)
        if len(own := np.flatnonzero(self._keys.find(keys) >= 0)):
            levels[own] = [self._limited[key] for key in keys[own].tolist()]
        if self._older.size:
            found = self._older[
                :2, self._older[0].searchsorted(keys).clip(max=self._older.shape[1] - 1)
            ]
            levels[found[0] == keys] = found[1, found[0] == keys]
        return levels

    def keys(self) -> Ints:
        """Of all impressions that it is known to have limited."""
        return np.append(np.fromiter(self._limited, np.int64), self._older[0])

    def decide(self, rows: Outcomes) -> Ints:
        """Counts the rows in, and returns their `limited`. An arm's users meet only each other."""
        before = self.recall(rows.key)
        arms = rows.arm.hashes.view(np.int64)
        ads = (rows.ad_key.view(np.int64) + arms * _MIXER + rows.randomized) | 2**62
        users = ((ads + rows.user.view(np.int64)) * _MIXER | 2**62) * (rows.user_id.sizes > 0)
        limited, tables = before.copy(), (self._ads, self._users)
        _decide(tables, self._all, (ads, users), (rows.shown, rows.clicks), limited)
        new = limited != before
        self._limited.update(zip(rows.key[new].tolist(), limited[new].tolist(), strict=True))
        self._keys.admit(rows.key[new])
        return limited

    def forget(self, now: float, in_window: Callable[[Ints], Array]) -> None:
        keys = np.fromiter(self._limited, np.int64)
        gone = [(key, self._limited.pop(key), self._day) for key in keys[~in_window(keys)].tolist()]
        if gone:
            self._index()
            older = np.hstack([self._older, np.array(gone).T])
            older = older[:, older[2].argsort(kind="stable")[-_MOST_OLDER:]]
            self._older = older[:, older[0].argsort()]
        if (days := int(now // 86400) - self._day) > 0:
            kept = 0.5 ** (days / _HALF_LIFE) if self._day else 1
            for table in (self._ads, self._users):
                used = np.flatnonzero(table["key"])
                for name in ("shown", "clicks", "before"):
                    table[name][used] *= kept
        self._day += days

    def state(self) -> State:
        limited = np.array([list(self._limited), list(self._limited.values())], np.int64)
        state: State = {
            "all": self._all,
            "day": self._day,
            "limited": limited,
            "older": self._older,
        }
        for name, table in (("ads", self._ads), ("users", self._users)):
            used = np.flatnonzero(table["key"])
            state[name] = {"places": used.astype(np.int32), "entries": table[used].view(np.uint8)}
        return state

    def restore(self, state: State) -> None:
        self._all, self._day, self._older = state["all"], state["day"], state["older"]
        self._limited = dict(zip(*state["limited"].tolist(), strict=True))
        self._index()
        for name, table in (("ads", self._ads), ("users", self._users)):
            table[state[name]["places"]] = state[name]["entries"].view(_ENTRY)

    def _index(self) -> None:
        self._keys = Keys()
        self._keys.admit(np.fromiter(self._limited, np.int64))


@compiled_step
def _first(key: int) -> int:
    """Of the entries that this key can have."""
    return (key >> 24 & _SIZE // _WAYS - 1) * _WAYS


@compiled_step
def _entry(table: Array, key: int, before: float) -> int:
    first = _first(key)
    lightest, least = first, np.inf
    for place in range(first, first + _WAYS):
        if table[place]["key"] == key:
            return place
        weight = table[place]["shown"] + 10 * table[place]["clicks"]
        if weight < least:
            lightest, least = place, weight
    entry = table[lightest]
    entry["key"], entry["shown"], entry["clicks"], entry["before"] = key, 0, 0, before
    return lightest


@compiled
def _decide(
    tables: tuple[Array, Array],
    totals: Floats,
    keys: tuple[Ints, Ints],
    counts: tuple[Floats, Floats],
    limited: Ints,
) -> None:
    coming = np.empty((4, len(limited)), np.int64)
    for i in range(len(limited)):
        for row in range(4):  # a key's entries fill two cache lines
            coming[row, i] = _first(keys[row // 2][i]) + row % 2 * (_WAYS - 1)
    ahead = coming[0], coming[1], coming[2], coming[3]
    for i in range(len(limited)):
        for row in range(4):
            prefetch(tables[row // 2], ahead[row], i + AHEAD // 4)
        shown, clicks = counts[0][i], counts[1][i] * (limited[i] == UNLIMITED)
        if limited[i] == ALL_LIMITED or not (shown or clicks):
            continue
        ad = tables[0][_entry(tables[0], keys[0][i], 0.0)]
        if keys[1][i]:
            user = tables[1][_entry(tables[1], keys[1][i], ad["clicks"])]
            others = max(ad["clicks"] - user["clicks"], 0)
            rate = (others + 1) / (max(ad["shown"] - user["shown"], 0) + totals[0] / totals[1])
            expected = (user["shown"] + max(shown, 0)) * rate
            recent = _RECENT + max(others - user["before"], 0)
            allowed = _SHARE * expected + min(_SHARE * others, _SHARE * recent + 3 * expected**0.5)
            excess, allowed = user["clicks"] - expected, max(allowed, _LEAST)
            # An impression is refused before its outcome is looked at, which biases nothing.
            if shown > 0 and not -allowed <= excess <= allowed - 1:
                limited[i] = ALL_LIMITED
                continue
            if clicks > 0 and excess > allowed - 1:
                limited[i], clicks = CLICK_LIMITED, 0
            user["shown"] = max(user["shown"] + shown, 0)
            user["clicks"] = max(user["clicks"] + clicks, 0)
        ad["shown"], ad["clicks"] = max(ad["shown"] + shown, 0), max(ad["clicks"] + clicks, 0)
        totals[0], totals[1] = max(totals[0] + shown, 1), max(totals[1] + clicks, 1)
