"""Whether two joins of the same log can become one (docs/deploy.md, "Arms share a join").

What was shown, clicked and sold follows from the log alone. Verdicts also depend on how the log was
cut into batches: which impressions are exposed, held back or capped, and which clicks are trials.
"""

import numpy as np

from adbandit.attribution.click_delay import BUCKETS
from adbandit.attribution.join import Join
from adbandit.core.stored import checkpoint


def are_copies(one: Join, other: Join) -> bool:
    """Whether they were restored from the same state, but for the versions made of it."""
    own = {"published": None, "tally": None}
    return checkpoint.dump(one.state() | own) == checkpoint.dump(other.state() | own)


def is_settled(join: Join) -> bool:
    """No verdict and no retraction is outstanding."""
    held = join.held
    return not (join.needs_rebuilding or len(join.pending) or len(held.rows) or held.clicks.open)


def agree(one: Join, other: Join) -> bool:
    """Two settled ones at the same offsets: whether `Feed.merge` can make up for the rest."""
    joins, start = (one, other), min(one.window_start, other.window_start)
    ours, theirs = (join.held.lost.reshape(-1, 2) for join in joins)
    if not np.array_equal(ours[ours[:, 1] >= start], theirs[theirs[:, 1] >= start]):
        return False
    first, last = sorted(join.delay.slates_from for join in joins)
    for join in joins:
        if any(first <= step < last and n < BUCKETS for step, n in join.delay.exposed.items()):
            return False
    # The log may have dropped clicks before one of them could read those.
    return one.conversions.has_clicks_of(other.conversions, one.watermark.latest)
