"""Whether a model is clearly worse than a constant on a file's rows, which may be counts."""

import numpy as np

from adbandit.core.arrays import Floats

_SURE = 3.5  # standard errors
_WORSE, _FAR_WORSE = 0.01, 0.25  # of the constant's log loss
_BY_CHANCE = 10  # rows without a click that may all fail to turn up
_TINY = 1e-9


class Baseline:
    """Adds up a model's losses and those of one rate, which is `clicks` over `rows`."""

    def __init__(self, clicks: float, rows: float, negative_rate: float) -> None:
        self._rate = (clicks + 0.5) / (clicks + 1 + (rows - clicks) / negative_rate)
        self._weight, self._sums = 1 / negative_rate, np.zeros(7)

    def add(self, clicks: Floats, exposure: Floats, predicted: Floats) -> None:
        rate, rates = self._rate, np.clip(predicted, _TINY, 1 - _TINY)
        others = (exposure - clicks) * self._weight
        hit, miss = np.log(rate / rates), np.log((1 - rate) / (1 - rates))
        self._sums += [
            clicks @ hit + others @ miss,
            clicks @ hit**2 + others @ miss**2 * self._weight,
            np.square(clicks * hit + others * miss).sum(),
            -clicks.sum() * np.log(rate) - others.sum() * np.log(1 - rate),
            rates @ (clicks + others),
            clicks.sum(),
            others.sum(),
        ]

    def fault(self) -> str | None:
        """In words, if the model clearly loses."""
        excess, by_impression, by_row, loss, predicted, clicks, others = self._sums
        # A report's row has one luck for all its impressions, so a small loss needs many rows.
        variance = by_impression if excess > _FAR_WORSE * loss else max(by_impression, by_row)
        if excess <= _WORSE * loss or excess <= _SURE * np.sqrt(variance):
            return None
        return (
            f"its log loss is {excess / loss:.0%} above that of a constant rate, and it predicts "
            f"{predicted / (clicks + others):.2%} where {clicks / (clicks + others):.2%} clicked"
        )


def lacks_unclicked_rows(shown: Floats, clicks: Floats) -> bool:
    """Every row has a click, though at their rate many would have none."""
    return bool(clicks.all() and ((1 - clicks.sum() / shown.sum()) ** shown).sum() > _BY_CHANCE)
