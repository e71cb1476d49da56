"""How many auctions each ad still has ahead of it, from what a ranker is offered (equation 18)."""

import numpy as np

from adbandit.arrays import Floats, Ints

_PLACES = 1 << 18  # an ad whose place another takes begins anew
_SHORTEST_LIFE = 5000.0  # requests; a ranker that has just started knows of no longer one
_PACE = 1 / 256
_FIRST_GUESS = 0.5  # offers


class Horizon:
    """It outlives model versions. Time is counted in this ranker's requests."""

    def __init__(self) -> None:
        self._ads = np.zeros((_PLACES, 3))
        """Each one's key, the request that first offered it, and its offers since."""
        self._requests = self._offers = self._distinct = 0
        self._life = 0.0
        self._shown = self._learnt = 0
        self._scale = 1.0

    def ahead(self, id_keys: Ints, note: bool) -> Floats:
        """With `note`, these ads count as offered once more."""
        places, now = id_keys & (_PLACES - 1), self._requests
        keys, firsts, counts = (rows := self._ads.take(places, axis=0)).T
        if unknown := np.count_nonzero(new := keys != id_keys):
            keys[:], firsts[new], counts[new] = id_keys, now, 0
        ages = now - firsts
        # Before it is known, an ad is taken to be offered as often as the average one.
        usual = self._offers / (now * self._distinct) if self._distinct else 1.0
        life = max(self._life, _SHORTEST_LIFE) * self._scale
        ahead: Floats = (counts + _FIRST_GUESS) * life / (ages + _FIRST_GUESS / usual)
        if note:
            counts += 1
            self._ads[places] = rows
            self._requests, self._offers = now + 1, self._offers + len(places)
            self._distinct += int(unknown)
            # Where ads end at random, the time that they have left is on average their age.
            self._life += _PACE * (float(ages.sum()) / len(ages) - self._life)
        return ahead

    def shown(self, count: int) -> None:
        self._shown += count

    def compare(self, learnt: int) -> None:
        """A new version has learnt so many more impressions, which all rankers have shown."""
        if self._shown and learnt > 0:
            self._learnt += learnt
            self._scale = min(max(self._learnt / self._shown, 1.0), 1000.0)
