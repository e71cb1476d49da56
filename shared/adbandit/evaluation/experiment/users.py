"""Counting users and recognising new ads, in bounded memory."""

from collections import defaultdict

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled
from adbandit.core.hashing import Keys, distinct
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
        hashes = hashes[hashes <= self._limit - 1]
        self._groups[group].update(hashes[distinct(hashes)[0]].tolist())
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
        self._recent, self._older = _Counts(), _Counts()

    def find_new(self, ad_keys: Ints, young: int) -> Array:
        """Counts each entry, and says whether its ad had been ranked fewer than `young` times."""
        firsts, owners = distinct(ad_keys)
        keys = ad_keys[firsts]
        seen = self._recent.get(keys)
        seen[seen == 0] = self._older.get(keys[seen == 0])
        new = _count(owners, seen, young)
        self._recent.set(keys, seen)
        if len(self._recent.keys) > _MOST_ADS:
            self._recent, self._older = _Counts(), self._recent
        return new

    def state(self) -> State:
        return {
            name: np.array([one.keys.all, one.counts[: len(one.keys)]], np.uint64)
            for name, one in [("recent", self._recent), ("older", self._older)]
        }

    def restore(self, state: State) -> None:
        self._recent.set(*state["recent"])
        self._older.set(*state["older"])


class _Counts:
    def __init__(self) -> None:
        self.keys, self.counts = Keys(), np.zeros(1, np.int64)
        """By the keys' places, and then at least one 0, which the place -1 finds."""

    def get(self, keys: Ints) -> Ints:
        return self.counts[self.keys.find(keys)]

    def set(self, keys: Ints, counts: Ints) -> None:
        places = self.keys.admit(keys)
        if len(self.keys) >= len(self.counts):
            self.counts = np.pad(self.counts, (0, len(self.keys)))
        self.counts[places] = counts


@compiled
def _count(owners: Ints, seen: Ints, young: int) -> Array:
    new = np.empty(len(owners), np.bool_)
    for i, owner in enumerate(owners):
        new[i] = seen[owner] < young
        seen[owner] += 1
    return new
