"""How quickly old rows should lose their weight, if preferences move (docs/model.md, 10)."""

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.learning.bayes.solver import Likelihood

_SIGNIFICANCE = 6.0  # standard errors; features overlap, which the test does not allow for
_FASTEST = 12.0
_HASTE = 2.0  # over the rate for a smooth walk, which is slow after a sudden change


def forgetting_rate(data: Likelihood, logits: Floats, tested: Array) -> float:
    """The r for which a row should weigh exp(-r x age), where the oldest row has age 1.

    Each weight gets a score test for a trend over the rows. Together, the tests estimate how far
    the `tested` weights wander, and the rate that tracks such a walk best follows from that.
    """
    residuals, curvature = data.derivatives(logits)
    time = np.linspace(-0.5, 0.5, len(logits), dtype=np.float32)
    precision, first, second = (data.precisions(curvature * time**n)[tested] for n in range(3))
    middle = first / (precision + 1e-9)
    level, trend = (data.matrix.by_column(residuals * time**n)[tested] for n in range(2))
    scores = trend - level * middle
    variances = np.maximum(second - first * middle, 0)
    # Capped, so that a few busy weights, or one lucky click, cannot decide for all.
    weights = 1 / (1 + variances) ** 2
    excess = np.minimum(scores**2, 25 * variances * (1 + variances)) - variances
    if (size := float(weights @ variances**2)) <= 0:
        return 0.0
    error = np.sqrt(2 * weights**2 @ variances**2)
    wander = max(float(weights @ excess - _SIGNIFICANCE * error), 0.0) / size
    typical = float(np.exp((weights * variances**2) @ np.log(precision + 1e-9) / size))
    return min(_HASTE * float(np.sqrt(wander * typical)), _FASTEST)
