"""Generalised second prices on calibrated rates, so that nobody pays for a rival's bonus."""

from adbandit.arrays import Floats, Ints


def second_prices(slate: Ints, bids: Floats, ctr: Floats, reserve: float) -> list[float]:
    """For each ad: the best bid x ctr among those not above it, over its ctr, in [reserve, bid]."""
    values = bids * ctr
    placed = values[slate].tolist()
    values[slate] = 0.0
    rival = float(values.max())
    prices = []
    for ad, value in zip(reversed(slate.tolist()), reversed(placed), strict=True):
        prices.append(min(max(rival / ctr.item(ad), reserve), bids.item(ad)))
        rival = max(rival, value)
    return prices[::-1]
