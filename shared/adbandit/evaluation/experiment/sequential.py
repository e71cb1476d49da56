"""Comparing two arms with intervals that hold however often one looks."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc

from adbandit.core.arrays import Floats
from adbandit.evaluation.report.figures import Rate
from adbandit.evaluation.report.model import Lift, SampleRatio

MISMATCH = 0.001
BUCKETS = 4096
"""A user's events all fall into one bucket, so buckets are independent, as users are."""
_FEWEST_EXPECTED = 10


def rate(totals: Floats, bases: Floats) -> Rate:
    """Sum over sum, with the delta method's variance. Each entry is one independent unit."""
    total, base, units = float(totals.sum()), float(bases.sum()), np.count_nonzero(bases)
    if units < 2:
        return Rate(total=total, base=base)
    residuals = totals - total / base * bases
    variance = float(residuals @ residuals) / base**2 * units / (units - 1)
    return Rate(total=total, base=base, variance=variance)


def width(count: float, planned: float, alpha: float) -> float:
    """Standard errors to each side, for the normal-mixture confidence sequence."""
    information = count * (-2 * math.log(alpha) + math.log(1 - 2 * math.log(alpha))) / planned
    spread = information + 1
    return math.sqrt(2 * spread / information * math.log(math.sqrt(spread) / alpha))


def lift(arm: Rate, control: Rate, errors: float, event: float) -> Lift:
    """Fieller's interval: all ratios r for which arm - r x control is within `errors` of 0.

    `event` is the size of one event. Its variance is added, since a rate of 0 shows none.
    """
    a, b = arm.total / arm.base, control.total / control.base
    clear_a = a * a - errors**2 * (arm.variance + (event / arm.base) ** 2)
    clear_b = b * b - errors**2 * (control.variance + (event / control.base) ** 2)
    reach = a * b + math.sqrt(max((a * b) ** 2 - clear_a * clear_b, 0))
    return Lift(
        estimate=a / b - 1 if b else None,
        low=clear_a / reach - 1 if clear_a > 0 else -1.0,
        high=reach / clear_b - 1 if clear_b > 0 else None,
    )


def sample_ratio(users: Mapping[str, int], shares: Mapping[str, float]) -> SampleRatio:
    """Pearson's chi-squared test. `shares` add up to 1."""
    counts = {arm: users.get(arm, 0) for arm, share in shares.items() if share}
    expected = {arm: shares[arm] * sum(counts.values()) for arm in counts}
    if len(counts) < 2 or min(expected.values()) < _FEWEST_EXPECTED:
        return SampleRatio()
    statistic = sum((counts[arm] - expected[arm]) ** 2 / expected[arm] for arm in counts)
    p_value = float(chdtrc(len(counts) - 1, statistic))
    return SampleRatio(p_value=p_value, mismatch=p_value < MISMATCH)
