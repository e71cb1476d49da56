"""One request's scores, from the wide part to the whole, for all candidates or for some."""

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.ranking.ad_cache import Cached
from adbandit.ranking.deep import Network
from adbandit.ranking.noise import WideNoise
from adbandit.ranking.scores import HEADS, Heads, Scores, mean_rate, summed

_NO_NETWORK = np.zeros((0, 0), np.float32)


class Draft:
    def __init__(
        self,
        ads: Cached,
        wide: Floats,
        noises: list[WideNoise],
        network: Network | None,
        heads: Heads,
        bayesian: bool,
    ) -> None:
        """`wide` and `noises` are of clicks, then of conversions if those are wanted and known."""
        self.wide, self.network, self.heads, self._bayesian = wide[0], network, heads, bayesian
        self._id_keys, self._noise = ads.id_keys, noises[0]
        self.ahead = ads.ahead
        """Each candidate's future auctions."""
        self.sales = None
        if len(wide) > 1:
            deviations = noises[1].deviations(wide[1], self._id_keys) if heads is True else None
            self.sales = self._scores(wide[1], _NO_NETWORK, deviations, True)

    def clicks(self) -> Scores:
        """The network scores every candidate."""
        deep = self.network.exact(self.heads) if self.network else _NO_NETWORK
        deviations = self.wide_deviations()
        if deviations is not None and self.network:
            deviations += deep[:, HEADS:]
        return self.clicks_with(deep, deviations)

    def wide_deviations(self) -> Floats | None:
        """A new array, to which the network's can be added. None unless each head is needed."""
        return self._noise.deviations(self.wide, self._id_keys) if self.heads is True else None

    def clicks_with(self, deep: Floats, deviations: Floats | None) -> Scores:
        return self._scores(self.wide, deep, deviations, self._bayesian)

    def _scores(
        self, wide: Floats, deep: Floats, deviations: Floats | None, bayesian: bool
    ) -> Scores:
        at_mode, logit, variance, own, spreads = summed(wide, deep)
        # A network trained under dropout is calibrated as the mean of its heads; the Bayesian
        # models are calibrated at their mode.
        rate = at_mode if bayesian else mean_rate(logit, variance)
        deviations = spreads if deviations is None else deviations
        return Scores(rate, logit, variance, own, self._id_keys, deviations)
