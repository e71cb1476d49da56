"""Whether a new version may replace the serving one. It takes clear evidence to say no."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adbandit.arrays import Floats

Cause: TypeAlias = Literal["non_finite", "miscalibrated", "worse"]

_SURE = 3.5  # standard errors
_WORSE = 0.1  # of the serving model's log loss
_MISCALIBRATED = 2.0  # times too many or too few clicks


class Objection(NamedTuple):
    cause: Cause
    reason: str


def object_to(
    challenger: Floats, serving: Floats, clicks: Floats, arrived: Floats
) -> Objection | None:
    """Compare two models' predictions for the same impressions, oldest first.

    `arrived` is the share of an impression's clicks that can have come by now. Only a version that
    loses to the serving one is objected to, so a change in the world that both miss holds nothing.
    """
    if not np.isfinite(challenger).all():
        return Objection("non_finite", "it predicts non-finite click rates")
    arrived = np.maximum(arrived, 1e-3)
    new, old = (np.clip(rates * arrived, 1e-9, 1 - 1e-9) for rates in (challenger, serving))
    old_losses = _losses(old, clicks)
    excess = _losses(new, clicks) - old_losses
    # Just after a change, the new version is right about the newest traffic only.
    if excess[-max(len(excess) // 4, 1) :].sum() <= 0:
        return None
    # With few clicks the observed spread is too small; the serving model's own is the floor.
    odds = np.log(new / (1 - new)) - np.log(old / (1 - old))
    variance = max(len(excess) * excess.var(), (odds * odds) @ (old * (1 - old)))
    if excess.sum() <= _SURE * np.sqrt(variance):
        return None
    where = f"{len(clicks):,} random impressions"
    predicted, observed = new.sum(), clicks.sum()
    if not observed / _MISCALIBRATED <= predicted <= observed * _MISCALIBRATED:
        counts = f"it expects {predicted:,.0f} clicks on {where} that got {observed:,.0f}"
        return Objection("miscalibrated", f"badly calibrated: {counts}")
    if (share := excess.sum() / old_losses.sum()) > _WORSE:
        return Objection("worse", f"log loss {share:.0%} above the serving version's on {where}")
    return None


def _losses(rates: Floats, clicks: Floats) -> Floats:
    losses: Floats = -np.log(np.where(clicks > 0, rates, 1 - rates))
    return losses
