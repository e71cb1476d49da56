"""The wide part's share of each head: noise that is an ad's own, and the same in any list."""

from functools import cache
from statistics import NormalDist

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import ArmSettings
from adbandit.ranking.ad_cache import AdParts
from adbandit.ranking.exploration import CENTRE, CROSS_SHARE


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
        self._weight, self._looks_ahead = arm.strength**2, arm.looks_ahead

    def ad_parts(self, id_keys: Ints, variance: Floats) -> tuple[Ints, Floats]:
        """The `noise_rows` and `noise_variances` of `AdParts`."""
        return (id_keys * self._factor >> 24) % len(self._table), variance * self._weight

    def variances(
        self, ads: AdParts, model: int, crosses: Floats, of_id: Floats
    ) -> tuple[Floats, Floats]:
        """Each ad's `own_variance`, and that of its heads, given the variances of its crosses."""
        own, heads = ads.singles[:, model].imag.copy(), ads.noise_variances[:, model]
        if self._looks_ahead:  # the crosses of its features are learnt from other ads, for free
            crosses = CROSS_SHARE * of_id
            own += crosses
        return own, heads + self._weight * crosses

    def deviations(self, rows: Ints, variances: Floats) -> Floats:
        deviations: Floats = self._table.take(rows, axis=0)
        deviations *= np.sqrt(variances)[:, None]
        return deviations
