"""Rows whose counts would mislead the filter as they stand: reports, and bursts of late clicks."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from adbandit.arrays import Floats
from adbandit.learning.rows import Rows
from adbandit.learning.totals import AdTotals, sums_by_ad

_MOST_TURNS = 8
_PLAUSIBLE = 3  # times the expected clicks


def in_turns(rows: Rows, most: int, seed: int) -> Iterator[Rows]:
    """A report's rows stand for impressions that came in turns, so those are dealt at random.

    Learnt whole, the first row would settle every weight that it shares with the others.
    """
    if most <= 1:
        yield rows
        return
    shares = np.diff(np.linspace(0, 1, min(most, _MOST_TURNS) + 1) ** 3)
    parts, whole = np.modf([rows.clicks, (rows.exposures - rows.clicks).clip(min=0)])
    dealt = np.random.default_rng(seed).multinomial(whole.astype(int), shares)
    for clicks, others in (dealt + parts[..., None] * shares).transpose(2, 0, 1).astype("f4", "C"):
        yield replace(rows, exposures=clicks + others, clicks=clicks)


def with_lost_exposures(rows: Rows, totals: AdTotals, predict: Callable[[Rows], Floats]) -> Rows:
    """A late click has no exposure to hold it back, and its own may have been forgotten.

    Where an ad has far more of them than its rate explains, they get exposures at that rate.
    """
    places = np.flatnonzero(rows.clicks > rows.exposures)
    places = places[~np.isin(rows.keys[places], rows.keys[rows.exposures > 0])]
    late = rows.take(places)
    ads, ad = np.unique(late.id_buckets(totals.bits), return_inverse=True)
    usual, shown = totals.rates(ads)[ad], sums_by_ad(rows, ads, totals.bits)[0, ad]
    plausible = _PLAUSIBLE * (1 + shown * np.maximum(usual, predict(late)))
    exposures = rows.exposures.copy()
    exposures[places] += (1 - plausible / np.bincount(ad)[ad]).clip(min=0) / usual
    return replace(rows, exposures=exposures)
