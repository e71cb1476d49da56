"""Each ad's predicted rate and uncertainty over time, in a fixed number of steps."""

import numpy as np

from adbandit.core.arrays import Floats, Ints

STEPS = 32
_WIDEST = 2.0**16  # seconds; from here on the oldest steps go


class History:
    """Steps double in width until they cover all the time there has been, or 24 days."""

    def __init__(self) -> None:
        self.sums: Floats = np.zeros((0, STEPS, 3), np.float32)
        """(ads, steps): the count, and the sums of both."""
        self.width = 1.0
        self.first: int | None = None

    def add(self, ads: Ints, times: Floats, ctr: Floats, uncertainty: Floats) -> None:
        if not len(ads):
            return
        if self.first is None:
            self.first = int(times.min() // self.width)
        while (over := int(times.max() // self.width) - self.first - STEPS + 1) > 0:
            wider = self.width < _WIDEST
            places = (np.arange(STEPS) + self.first % 2) // 2 if wider else np.arange(STEPS) - over
            moved = np.zeros_like(self.sums)
            for old in np.flatnonzero(places >= 0):
                moved[:, places[old]] += self.sums[:, old]
            self.sums, self.first = moved, self.first // 2 if wider else self.first + over
            self.width *= 1 + wider
        cells = (ads * STEPS + (np.floor(times / self.width) - self.first).clip(0).astype(int)) * 3
        for column, values in enumerate((np.ones(len(ads)), ctr, uncertainty)):
            np.add.at(self.sums.reshape(-1), cells + column, values.astype(np.float32))

    def of(self, ad: int) -> list[tuple[float, float, float]]:
        """The middle of each step in which it was ranked, with both means."""
        return [
            ((step + (self.first or 0) + 0.5) * self.width, ctr / count, spread / count)
            for step, (count, ctr, spread) in enumerate(self.sums[ad].tolist())
            if count
        ]
