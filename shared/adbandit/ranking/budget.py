"""A bound on what exploration spends on an ad between two model versions."""

import math

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.compiled import compiled_short
from adbandit.ranking.scores import Scores

_COUNTERS = 1 << 16
_LEAST_INFORMATION = 0.02  # an impression's worth where clicks are rare, so that the bound holds
_ENOUGH = 10.0


class Budget:
    """Counts what this ranker has shown since its model was published.

    Those impressions will narrow the posterior whatever their outcome, so an ad's bonus shrinks
    as if they already had. Once they outweigh what the model knows about six times, more of
    them teach little, and the bonus turns into a penalty of up to its own size: traffic goes to
    ads known to be good until the next version says how the uncertain one did.
    """

    def __init__(self) -> None:
        self._information = np.zeros(_COUNTERS, np.float32)

    def shares(self, scores: Scores) -> Floats:
        """How much of its bonus each ad keeps."""
        return _shares(self._information, scores.id_keys, scores.own_variance)

    def spend(self, scores: Scores, shown: Ints) -> None:
        for ad in shown.tolist():
            ctr = scores.ctr.item(ad)
            counter = scores.id_keys.item(ad) % _COUNTERS
            self._information[counter] += max(ctr * (1 - ctr), _LEAST_INFORMATION)


@compiled_short
def _shares(information: Floats, id_keys: Ints, variances: Floats) -> Floats:
    shares = np.empty(len(id_keys), np.float32)
    for i in range(len(shares)):
        gain = information[id_keys[i] % _COUNTERS] * variances[i]
        shares[i] = 1 / math.sqrt(gain + 1) - gain / (gain + _ENOUGH)
    return shares
