"""What passes between the biller and the rankers: the plan one way, and reports of spend back."""

import zlib

import msgspec
import numpy as np

from adbandit.campaigns.schema import LOSSES
from adbandit.core.arrays import Array, Floats
from adbandit.core.errors import FormatError

MULTIPLIER, ALLOWANCE, LEFT, SALE = range(4)
"""The columns of an arm's plan: what scales the bids, the expected spend that all rankers together
may add, the most that one more charge can be, and the campaign's usual sale."""

SPEND = np.dtype(
    [("campaign", "<u4"), ("arm", "<u4")]
    + [(name, "<f8") for name in ("wins", "spend", "charges", "conversions", "sales")]
)
"""What a ranker expects to come of one campaign's wins. `arm` counts along the event's arms."""
LOST = np.dtype([("campaign", "<u4"), ("counts", "<u4", len(LOSSES)), ("needed", "<f4")])
"""One campaign's lost auctions, and the log of the median bid that would have won; NaN for none."""


class Plan(msgspec.Struct):
    time: float
    revision: int
    """Of the campaigns that it was made for."""
    rankers: dict[str, tuple[float, int]]
    """Each ranker's share of the allowances, and the last of its reports that they allow for."""
    arms: dict[str, bytes]
    traffic: list[tuple[float, float]]
    """Times of today, each with the share of the day's traffic that is expected before it."""

    def table(self, arm: str) -> Floats:
        """A row for each campaign."""
        if arm not in self.arms:
            return np.zeros((0, 4))
        return np.frombuffer(zlib.decompress(self.arms[arm]), "<f8").reshape(4, -1).T.copy()


def packed_columns(*columns: Floats) -> bytes:
    return packed(np.array(columns, "<f8"))


def packed(rows: Array) -> bytes:
    return zlib.compress(rows.tobytes(), 1)


def unpacked(data: bytes, dtype: np.dtype[np.void]) -> Array:
    """From an event, which anyone who can write to the log may have made."""
    try:
        return np.frombuffer(zlib.decompressobj().decompress(data, 2**24), dtype)
    except (zlib.error, ValueError):
        raise FormatError("not a valid event: its sums are damaged") from None
