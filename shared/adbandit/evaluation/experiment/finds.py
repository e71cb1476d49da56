"""Which new ads turned out good, and which arms found them. The manual has the rules."""

from collections.abc import Mapping

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.evaluation.report.figures import Finds

SLOTS = 4  # the last stands for all later ones
AGES = np.r_[0, 2 ** np.arange(0, 26, 0.5)]  # where each bin of an ad's age begins, in seconds
ARM = np.dtype([("requests", "<f8"), ("shown", "<f8", SLOTS), ("value", "<f8", SLOTS)])
AD = np.dtype(
    [("value", "<f8"), ("charges", "<f8"), ("shown", "<f8", SLOTS), ("chosen", "<f8", len(AGES))]
)
"""`value` is the bids of its `charges`. `chosen` is by age, and leaves out the random share."""

_JUDGED, _KEPT = 200, 100  # impressions, as in the simulator
_FEWEST_CHARGES = 10


def judge(arms: Mapping[str, Array], ads: Mapping[str, Array], lives: Floats) -> dict[str, Finds]:
    """`lives` is each ad's age when an arm last chose it; infinite if it is not new."""
    if len(arms) < 2:
        return {}
    # All count as if they had the smallest arm's traffic, or a large arm's finds would be the
    # only ones with enough evidence.
    requests = np.array([arm["requests"] for arm in arms.values()])
    weights = dict(zip(arms, requests.min() / requests, strict=True))

    def pooled(parts: Mapping[str, Array], column: str) -> Floats:
        return np.asarray(sum(weight * parts[name][column] for name, weight in weights.items()))

    average = pooled(arms, "value") / pooled(arms, "shown").clip(1)
    good = pooled(ads, "value") > pooled(ads, "shown") @ average
    good &= (pooled(ads, "charges") >= _FEWEST_CHARGES) & np.isfinite(lives)
    chosen = np.array([weight * ads[name]["chosen"][good] for name, weight in weights.items()])
    judged = chosen.sum(axis=2).max(axis=0) >= _JUDGED
    found, waits = _found(chosen[:, judged], lives[good][judged])
    return {
        name: Finds(good=len(own), found=own.sum(), wait=np.median(wait) if len(own) else None)
        for name, own, wait in zip(arms, found, waits, strict=True)
    }


def _found(chosen: Floats, lives: Floats) -> tuple[Array, Floats]:
    """From (arms, ads, bins) to whether each arm found each ad, and at what age."""
    left = (lives[:, None] - AGES).clip(0)
    to_come = chosen[..., ::-1].cumsum(axis=2)[..., ::-1]
    # For the oracle stands the highest pace that any arm kept up until the ad's last impression.
    paces = np.where(to_come >= _KEPT, to_come / left.clip(1), 0)
    oracle = paces.max(axis=(0, 2))[:, None] * left
    # An arm never again falls behind half of that from where its lead to come is greatest.
    start = (to_come - oracle / 2).argmax(axis=2)
    found = oracle[np.arange(len(lives)), start].round() >= _KEPT
    return found, np.where(found, AGES[start], lives)
