"""Counting users and recognising new ads, in bounded memory."""

from collections import defaultdict

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.stored.checkpoint import State

_MOST_USERS = 100_000
_MOST_ADS = 100_000


class UserSample:
    """The users whose hash is under a limit, which halves when there are too many.

    That is a uniform sample, so a test on its counts is as valid as one on all users.
    """

    def __init__(self) -> None:
        self._limit = 2**64
        self._groups: dict[str, set[int]] = defaultdict(set)

    def add(self, group: str, hashes: Ints) -> None:
        self._groups[group].update(hashes[hashes <= self._limit - 1].tolist())
        while sum(map(len, self._groups.values())) > _MOST_USERS:
            self._limit //= 2
            for name, kept in self._groups.items():
                self._groups[name] = {user for user in kept if user < self._limit}

    def counts(self) -> dict[str, int]:
        return {group: len(users) for group, users in self._groups.items()}

    def estimate(self, *groups: str) -> int:
        sampled = sum(len(self._groups.get(group, ())) for group in groups)
        return sampled * (2**64 // self._limit)

    def state(self) -> State:
        groups = {name: np.fromiter(users, np.uint64) for name, users in self._groups.items()}
        return {"limit": self._limit, "groups": groups}

    def restore(self, state: State) -> None:
        self._limit = state["limit"]
        self._groups.update({name: set(users.tolist()) for name, users in state["groups"].items()})


class AdCounts:
    """How often each ad has been ranked. One that is long unseen is forgotten."""

    def __init__(self) -> None:
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def find_new(self, ad_keys: Ints, young: int) -> Array:
        """Counts each entry, and says whether its ad had been ranked fewer than `young` times."""
        keys, owners, counts = np.unique(ad_keys, return_inverse=True, return_counts=True)
        recent, older, names = self._recent, self._older, keys.tolist()
        seen = np.array([recent.get(key) or older.get(key, 0) for key in names], np.int64)
        recent.update(zip(names, (seen + counts).tolist(), strict=True))
        if len(recent) > _MOST_ADS:
            self._recent, self._older = {}, recent
        new = np.zeros(len(ad_keys), bool)
        some = np.flatnonzero((seen < young)[owners])
        order = some[owners[some].argsort(kind="stable")]
        earlier = np.arange(len(order)) - owners[order].searchsorted(owners[order])
        new[order] = seen[owners[order]] + earlier < young
        return new

    def state(self) -> State:
        return {
            name: np.array([list(counts), list(counts.values())], np.uint64)
            for name, counts in [("recent", self._recent), ("older", self._older)]
        }

    def restore(self, state: State) -> None:
        self._recent, self._older = (
            dict(zip(*state[name].tolist(), strict=True)) for name in ("recent", "older")
        )
