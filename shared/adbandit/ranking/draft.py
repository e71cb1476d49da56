"""One request's scores, from the wide part to the whole, for all candidates or for some."""

from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.ranking.deep import DeepPart, Network
from adbandit.ranking.scores import Heads, Scores, mean_rate, rates_of


class WidePart(NamedTuple):
    """As `Scores`. With "spread", `deviations` is the variance of the heads."""

    logit: Floats
    variance: Floats
    own_variance: Floats
    id_keys: Ints
    deviations: Floats


class Draft:
    def __init__(
        self, wide: list[WidePart], network: Network | None, heads: Heads, bayesian: bool
    ) -> None:
        """`wide` is of clicks, and then of conversions if those are wanted and known."""
        self.wide, self.network, self.heads, self._bayesian = wide[0], network, heads, bayesian
        self.sales = self._scores(wide[1], True) if len(wide) > 1 else None

    def clicks(self, deep: DeepPart | None = None) -> Scores:
        """By default the network scores every candidate."""
        if self.network is None:
            return self._scores(self.wide, self._bayesian)
        logit, variance, own, id_keys, deviations = self.wide
        deep = deep or self.network.exact(self.heads)
        deviations = deviations + deep.deviations if self.heads else deviations
        whole = WidePart(logit + deep.logit, variance + deep.variance, own, id_keys, deviations)
        return self._scores(whole, self._bayesian)

    def _scores(self, part: WidePart, bayesian: bool) -> Scores:
        logit, variance, own, id_keys, deviations = part
        if self.heads == "spread":
            deviations = np.sqrt(deviations)[:, None]
        # A network trained under dropout is calibrated as the mean of its heads; the Bayesian
        # models are calibrated at their mode.
        rate = rates_of(logit) if bayesian else mean_rate(logit, variance)
        return Scores(rate, logit, variance, own, id_keys, deviations)
