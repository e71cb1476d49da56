"""The wide part's share of each head: noise that is an ad's own, and the same in any list."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.caches import prefetch
from adbandit.core.compiled import compiled_short
from adbandit.core.config import ArmSettings
from adbandit.core.lanes import LANES
from adbandit.ranking.exploration import CENTRE
from adbandit.ranking.scores import HEADS_VARIANCE


@cache
def _table(heads: int, mean: float) -> Floats:
    """Rows of the same normal quantiles in different orders, so that no ad draws luckier heads."""
    quantiles = [NormalDist(mean).inv_cdf((i + 0.5) / heads) for i in range(heads)]
    rows = np.tile(np.array(quantiles, np.float32), (min(2**21 // heads, 2**14), 1))
    return np.random.default_rng(0).permuted(rows, axis=1)


class WideNoise:
    """What all ads share is left out, as it cannot change their order."""

    def __init__(self, arm: ArmSettings, rng: np.random.Generator) -> None:
        optimistic = arm.looks_ahead and arm.policy == "thompson"
        self._table = _table(arm.heads, CENTRE / arm.strength if optimistic else 0.0)
        self._factor = int(rng.integers(2**29)) * 2 + 1

    def deviations(self, part: Floats, id_keys: Ints) -> Floats:
        """(ads, heads), for the wide `part` of these ads."""
        return _deviations(self._table, self._factor, part, id_keys)


@compiled_short
def _deviations(table: Floats, factor: int, part: Floats, id_keys: Ints) -> Floats:
    rows = np.empty(len(part), np.int64)
    deviations = np.empty((len(part), table.shape[1]), np.float32)
    for ad in range(len(rows)):
        rows[ad] = (id_keys[ad] * factor >> 24) % len(table)
        for head in range(0, table.shape[1], LANES):
            prefetch(table[:, head:], rows, ad)
    for ad in range(len(rows)):
        noise, spread = table[rows[ad]], math.sqrt(part[ad, HEADS_VARIANCE])
        for head in range(len(noise)):
            deviations[ad, head] = noise[head] * spread
    return deviations
