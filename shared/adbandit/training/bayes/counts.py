"""Preparing rows that would mislead the filter: rows of counts, and bursts of late clicks."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.training.rows import Rows
from adbandit.training.totals import AdTotals

_MOST_TURNS = 8
_BURST = 16  # clicks


def in_turns(rows: Rows, most: int, seed: int) -> Iterator[Rows]:
    """A report's rows stand for impressions that came in turns, so those are split at random.

    Learnt whole, the first row would decide every weight that it shares with the others.
    """
    if most <= 1:
        yield rows
        return
    shares = np.diff(np.linspace(0, 1, min(most, _MOST_TURNS) + 1) ** 3)
    parts, whole = np.modf([rows.clicks, (rows.exposures - rows.clicks).clip(min=0)])
    split = np.random.default_rng(seed).multinomial(whole.astype(int), shares)
    for clicks, others in (split + parts[..., None] * shares).transpose(2, 0, 1).astype("f4", "C"):
        yield replace(rows, exposures=clicks + others, clicks=clicks)


def with_history(rows: Rows, totals: AdTotals, rates: Callable[[Rows], Floats]) -> Rows:
    """A burst of one ad's late clicks brings the ad's earlier exposures along again.

    Clicks alone would lift each of a row's weights as if the others stood still, and nothing
    would pull them back. The exposures come with the clicks that the model has credited them with.
    """
    late = (rows.exposures == 0) & (rows.clicks > 0)
    if np.count_nonzero(late) < _BURST:
        return rows
    ads, owners = np.unique(rows.id_buckets(totals.bits), return_inverse=True)
    clicks, exposures = (np.bincount(owners, one) for one in (rows.clicks * late, rows.exposures))
    history, known = totals.of(ads)
    burst = (clicks >= np.maximum(_BURST, known / 4)) & (clicks > exposures / 2) & (history > 0)
    if not len(own := np.flatnonzero(late & burst[owners])):
        return rows
    again = rows.clicks[own] * history[owners[own]] / clicks[owners[own]]
    # Exposures that the model still remembers now count twice, and forgotten ones once.
    counted = 1.5 * rows.clicks[own] + again * rates(rows.take(own))
    rows = replace(rows, exposures=rows.exposures.copy(), clicks=rows.clicks.copy())
    rows.exposures[own], rows.clicks[own] = again, np.minimum(counted, again)
    return rows
