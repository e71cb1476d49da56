"""One request's scores, from the wide part to the whole, for all candidates or for some."""

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.ranking.deep import Network
from adbandit.ranking.scores import Heads, Scores, mean_rate, summed

_NO_NETWORK = np.zeros((0, 0), np.float32)


class Draft:
    def __init__(
        self, ads: Array, wide: list[Floats], network: Network | None, heads: Heads, bayesian: bool
    ) -> None:
        """`wide` is of clicks, and then of conversions if those are wanted and known."""
        self.wide, self.network, self.heads, self._bayesian = wide[0], network, heads, bayesian
        self._id_keys = ads["id_key"].copy()
        self.ahead: Floats = ads["ahead"].copy()
        """Each candidate's future auctions."""
        self.sales = self._scores(wide[1], _NO_NETWORK, True) if len(wide) > 1 else None

    def clicks(self, deep: Floats | None = None) -> Scores:
        """By default the network scores every candidate."""
        if deep is None:
            deep = self.network.exact(self.heads) if self.network else _NO_NETWORK
        return self._scores(self.wide, deep, self._bayesian)

    def _scores(self, wide: Floats, deep: Floats, bayesian: bool) -> Scores:
        at_mode, logit, variance, own, deviations = summed(wide, deep)
        # A network trained under dropout is calibrated as the mean of its heads; the Bayesian
        # models are calibrated at their mode.
        rate = at_mode if bayesian else mean_rate(logit, variance)
        return Scores(rate, logit, variance, own, self._id_keys, deviations)
