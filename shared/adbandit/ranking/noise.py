"""The wide part's share of each head: noise that is an ad's own, and the same in any list."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.compiled import compiled_short
from adbandit.core.config import ArmSettings
from adbandit.ranking.exploration import CENTRE
from adbandit.ranking.scores import HEADS, HEADS_VARIANCE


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

    def with_heads(self, part: Floats, ads: Array) -> Floats:
        """The wide `part` of these ads, with a column for each head."""
        return _with_heads(self._table, self._factor, part, ads)


@compiled_short
def _with_heads(table: Floats, factor: int, part: Floats, ads: Array) -> Floats:
    whole = np.empty((len(ads), HEADS + table.shape[1]), np.float32)
    for ad in range(len(ads)):
        noise = table[(ads[ad]["id_key"] * factor >> 24) % len(table)]
        heads, spread = whole[ad, HEADS:], math.sqrt(part[ad, HEADS_VARIANCE])
        for i in range(HEADS):
            whole[ad, i] = part[ad, i]
        for i in range(len(noise)):
            heads[i] = noise[i] * spread
    return whole
