"""Learning a flood of impressions from its clicks and a weighted sample of the rest."""

from collections.abc import Sequence

import numpy as np

from adbandit.learning.rows import Row

_ADDED_VARIANCE = 0.25  # of an estimated rate, at most
_MOST_STRIDE = 8


def thin(rows: Sequence[Row], rng: np.random.Generator) -> list[Row]:
    """Keep every n-th non-click, at n times its weight.

    At a click rate p that adds p (n - 1) to the relative variance of what is learnt. The sample
    runs through the ads in order, so each ad's own count stays right to within n.
    """
    clicked = [row for row in rows if row.click]
    stride = min(1 + int(_ADDED_VARIANCE * len(rows) / (len(clicked) + 1)), _MOST_STRIDE)
    others = sorted((row for row in rows if not row.click), key=lambda row: row.ad_id or "")
    sample = others[rng.integers(stride) :: stride]
    return clicked + [row._replace(exposure=row.exposure * stride) for row in sample]
