"""How many auctions each ad still has ahead of it, from what a ranker is offered (equation 18)."""

import threading

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.compiled import compiled_short

_PLACES = 1 << 17  # an ad whose place another takes begins anew
_SHORTEST_LIFE = 5000.0  # requests; a ranker that has just started knows of no longer one
_PACE = 1 / 256  # of the mean age, for each request
_FIRST_GUESS = 0.5  # offers
_SAME_RIVALS, _NEAREST = 10, 3  # the factor of equation 18; the rivals that matter to an ad
_AT_ONCE = 32  # requests; counting each by itself would cost a thirtieth of it


class Horizon:
    """It outlives model versions. Time is counted in this ranker's requests."""

    def __init__(self) -> None:
        self._keys, self._ads = np.zeros(_PLACES, np.int64), np.zeros(_PLACES, complex)
        """Each ad's offers + 1j x the request from which they count, so that one look gets both."""
        self._waiting: list[Ints] = []
        self._lock = threading.Lock()
        self._requests = self._offers = self._distinct = self._shown = self._learnt = 0
        self._age, self._usual, self._scale = 0.0, 1.0, 1.0

    def ahead(self, id_keys: Ints, note: bool) -> Floats:
        """With `note`, these ads count as offered once more."""
        # Where ads end at random, the time that they have left is on average their age. Where
        # they always meet the same rivals, what is learnt decides more of their auctions.
        with self._lock:
            sameness = max(_SAME_RIVALS * self._usual**_NEAREST, 1)
            life = max(self._age, _SHORTEST_LIFE) * self._scale * sameness
            auctions = _offers_in(life, self._ads, id_keys, self._requests, self._usual)
            if note:
                self._waiting.append(id_keys)
                if len(self._waiting) >= min(self._requests / _AT_ONCE, _AT_ONCE):
                    self._count()
        return auctions

    def shown(self, count: int) -> None:
        self._shown += count

    def compare(self, learnt: int) -> None:
        """A new version has learnt so many more impressions, which all rankers have shown."""
        if self._shown and learnt > 0:
            self._learnt += learnt
            self._scale = min(max(self._learnt / self._shown, 1.0), 1000.0)

    def _count(self) -> None:
        (keys, offers), new = (
            np.unique(np.concatenate(self._waiting), return_counts=True),
            len(self._waiting),
        )
        places, self._waiting = keys & (_PLACES - 1), []
        unknown, self._keys[places] = self._keys[places] != keys, keys
        self._requests, self._offers = self._requests + new, self._offers + int(offers.sum())
        self._distinct += int(unknown.sum())
        self._usual = self._offers / self._requests / self._distinct
        # An ad's first offer says only that it exists. Until more come, it is as the average ad.
        guess = _FIRST_GUESS - 1 + 1j * (self._requests - new + 1 - _FIRST_GUESS / self._usual)
        self._ads[places] = found = np.where(unknown, guess, self._ads[places]) + offers
        age = self._requests - float(found.imag @ offers / offers.sum())
        self._age += _PACE * new * (age - self._age)


@compiled_short
def _offers_in(life: float, ads: Array, id_keys: Ints, now: int, usual: float) -> Floats:
    """An ad that has not been counted yet is offered at the `usual` rate."""
    offers = np.empty(len(id_keys))
    for i in range(len(offers)):
        found = ads[id_keys[i] & (_PLACES - 1)]
        offers[i] = life * (found.real / (now - found.imag) if found.real else usual)
    return offers
