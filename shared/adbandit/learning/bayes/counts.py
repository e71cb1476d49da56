"""A report's rows, each of which stands for many impressions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from adbandit.learning.rows import Rows

_MOST_TURNS = 8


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
