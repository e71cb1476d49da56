"""How much of what the rankers expect really comes, and how late.

A delay is taken to be exponential, with one of a few means. So what is still on its way needs one
sum for each mean, however many auctions it is of.
"""

import numpy as np

from adbandit.campaigns.days import DAY
from adbandit.core.arrays import Floats, Ints
from adbandit.core.outcomes import PER_CLICK, PER_CONVERSION, PER_IMPRESSION

MEANS = np.array([3.0, 30.0, 300.0, 3e3, 3e4, 3e5])[:, None]  # seconds
_AT_FIRST = np.zeros((len(MEANS), 3))
_AT_FIRST[:, PER_IMPRESSION] = 0.9, 0.09, 0.009, 1e-3, 1e-5, 1e-6
_AT_FIRST[:, PER_CLICK] = 0.5, 0.35, 0.12, 0.03, 1e-4, 1e-5
_AT_FIRST[:, PER_CONVERSION] = 0.02, 0.03, 0.15, 0.3, 0.3, 0.2
_PRIOR_EVENTS = 10
_MEMORY = DAY + 2 * MEANS


def advance(waiting: Floats, due: Floats, seconds: float, memory: Floats | float) -> None:
    """Both are (means, anything). What has waited falls due, and what is due fades."""
    fallen = waiting * -np.expm1(-seconds / MEANS).astype(waiting.dtype)
    waiting -= fallen
    due += fallen
    due *= np.exp(-seconds / memory)


class Delays:
    """For each unit of bids, over all campaigns."""

    def __init__(self) -> None:
        self.sums = np.zeros((3, *_AT_FIRST.shape))

    @property
    def weights(self) -> Floats:
        """(means, units): the events that come with each delay, for each one that is expected.

        Each is judged on the events that were due, so long delays are not underrated at the start.
        """
        _, due, come = self.sums
        found: Floats = (come + _PRIOR_EVENTS * _AT_FIRST) / (due + _PRIOR_EVENTS)
        return found

    def expect(self, units: Ints, events: Floats) -> None:
        self.sums[0] += np.bincount(units, events, 3)

    def observe(self, units: Ints, delays: Floats) -> None:
        """One step of expectation-maximisation: each event is shared among the means."""
        shares = (
            self.weights[:, units] / MEANS * np.exp(-delays.clip(0, 100 * DAY) / MEANS) + 1e-300
        )
        np.add.at(self.sums[2].T, units, (shares / shares.sum(axis=0)).T)

    def advance(self, seconds: float) -> None:
        waiting, due, come = self.sums
        advance(waiting, due, seconds, _MEMORY)
        come *= np.exp(-seconds / _MEMORY)
