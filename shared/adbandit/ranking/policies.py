"""From posterior samples to a slate, with the exact chance of each ad's position."""

from typing import Literal, NamedTuple

import numpy as np

from adbandit.arrays import Floats, Ints, sigmoid
from adbandit.config import ArmSettings

SAMPLING_POLICIES = ("ucb", "thompson")
_SIDES: tuple[Literal["right"], Literal["left"]] = ("right", "left")


class Slate(NamedTuple):
    """One entry for each filled position."""

    ads: Ints
    scores: Floats
    propensities: Floats
    randomized: bool


def upper_bound(arm: ArmSettings, heads: Floats) -> Floats:
    """The `ucb_rank`-th largest head of each candidate."""
    place = heads.shape[1] - arm.ucb_rank
    return np.sort(heads, axis=1)[:, place]  # on rows this short, quicker than partition


def views(arm: ArmSettings, ctr: Floats, heads: Floats) -> Floats:
    """(views, candidates): the equally likely scorings, of which the policy follows one.

    `heads` is (candidates, heads), in logits; only `SAMPLING_POLICIES` read it.
    """
    if arm.policy == "thompson":
        return sigmoid(np.ascontiguousarray(heads.T), heads.dtype)
    return (sigmoid(upper_bound(arm, heads)) if arm.policy == "ucb" else ctr)[None]


def choose(
    arm: ArmSettings,
    scorings: Floats,
    bids: Floats,
    k: int,
    rng: np.random.Generator,
    random_share: float = 0.0,
) -> Slate:
    """Order by bid x score, with ties broken at random. `scorings` comes from `views`."""
    count = len(bids)
    view = int(rng.integers(len(scorings))) if len(scorings) > 1 else 0
    values = _values(arm, scorings, bids)
    uniform = _uniform_share(arm, random_share)
    draw = rng.random()
    ads = values[view].argsort()[: -k - 2 : -1]  # one more than the slate, to notice a tie
    tied = len(set(values[view].take(ads).tolist())) < len(ads)
    if draw < uniform:
        ads = rng.permutation(count)
    elif tied:
        ads = np.lexsort((rng.random(count), -values[view]))
    ads = ads[:k]
    if len(values) == 1 and draw >= uniform and not tied:
        chances = [1.0] * len(ads)
    else:
        chances = _chances(values, ads, np.arange(len(ads))).tolist()
    mixed = np.array([min((1 - uniform) * chance + uniform / count, 1.0) for chance in chances])
    return Slate(ads, scorings[view].take(ads), mixed, draw < random_share)


def propensities(arm: ArmSettings, scorings: Floats, bids: Floats, position: int) -> Floats:
    """For each candidate, the chance that the policy itself puts it in `position`."""
    count, uniform = len(bids), _uniform_share(arm, 0.0)
    chances = _chances(_values(arm, scorings, bids), np.arange(count), np.full(count, position))
    return (1 - uniform) * chances + uniform / count


def _values(arm: ArmSettings, scorings: Floats, bids: Floats) -> Floats:
    if arm.policy == "passthrough":
        return -np.arange(len(bids), dtype=np.float64)[None]
    return scorings * bids.astype(scorings.dtype, copy=False)  # heads are quicker in float32


def _uniform_share(arm: ArmSettings, random_share: float) -> float:
    own = {"random": 1.0, "epsilon": arm.epsilon}.get(arm.policy, 0.0)
    return random_share + (1 - random_share) * own


def _chances(values: Floats, ads: Ints, positions: Ints) -> Floats:
    """The share of views that put each ad in its position; tied ads split their positions."""
    ordered, own = np.sort(values, axis=1), values.take(ads, axis=1)
    # (positions, views): NumPy is quick only along a long last axis.
    top = ordered.T[: -max(positions.tolist()) - 3 : -1].copy()
    if not np.count_nonzero(top[1:] == top[:-1]):  # no tie reaches these positions
        shares: Floats = (top.take(positions, axis=0) == own.T).sum(axis=1) / len(values)
        return shares
    pairs = list(zip(ordered, own, strict=True))
    above, through = (
        values.shape[1] - np.array([row.searchsorted(mine, side) for row, mine in pairs])
        for side in _SIDES
    )
    inside = (above <= positions) & (positions < through)
    chances: Floats = (inside / (through - above)).sum(axis=0) / len(values)
    return chances
