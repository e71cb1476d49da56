"""How well click probabilities match labels. A figure that is undefined is None, never NaN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv

from adbandit.core.arrays import Floats

_TINY = 1e-15


class Quality(NamedTuple):
    auc: float | None = None
    pr_auc: float | None = None
    log_loss: float | None = None
    rce: float | None = None
    """The percentage by which the log loss beats that of always predicting the mean label."""
    calibration: float | None = None
    """Predicted over observed clicks."""


def quality(labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike | None = None) -> Quality:
    """Score `predictions` against final 0/1 `labels`; a row of weight 2 counts as two rows."""
    y, p = np.asarray(labels, dtype=float), np.asarray(predictions, dtype=float)
    w = np.ones_like(y) if weights is None else np.asarray(weights, dtype=float)
    y, p, w = y[w > 0], p[w > 0], w[w > 0]
    if not len(y) or not np.isfinite(p).all():
        return Quality()
    loss = _log_loss(y, p, w)
    calibration = float(w @ p / (w @ y)) if y.any() else None
    if y.all() or not y.any():
        return Quality(log_loss=loss, calibration=calibration)
    baseline = _log_loss(y, np.full_like(p, np.average(y, weights=w)), w)
    return Quality(*_areas(y, p, w), loss, 100 * (1 - loss / baseline), calibration)


def _areas(y: Floats, p: Floats, w: Floats) -> tuple[float, float]:
    """ROC-AUC and average precision, as scikit-learn has them; importing that takes a second."""
    levels = np.unique(-p, return_inverse=True)[1]
    hits, misses = np.bincount(levels, w * y), np.bincount(levels, w * (1 - y))
    above, shares = hits.cumsum(), hits / hits.sum()
    auc = misses @ (above - hits / 2) / (hits.sum() * misses.sum())
    return float(auc), float(shares @ (above / (above + misses.cumsum())))


def calibration_interval(calibration: float, clicks: int) -> tuple[float, float]:
    """At 95%, from the exact Poisson interval of the clicks, of which there is at least one."""
    fewest, most = gammaincinv(clicks, 0.025), gammaincinv(clicks + 1, 0.975)
    return float(calibration * clicks / most), float(calibration * clicks / fewest)


def _log_loss(y: Floats, p: Floats, w: Floats) -> float:
    likelihood = np.where(y > 0, p, 1 - p)
    return float(-np.average(np.log(np.maximum(likelihood, _TINY)), weights=w))


class Tally:
    """The same figures for any number of rows in fixed memory, from a fine histogram of logits."""

    _REACH, _STEP = 20.0, 2e-4

    def __init__(self) -> None:
        self._counts = np.zeros((2, round(2 * self._REACH / self._STEP) + 1))

    def add(self, labels: ArrayLike, predictions: ArrayLike, weights: ArrayLike = 1.0) -> None:
        p = np.clip(np.asarray(predictions, dtype=float), _TINY, 1 - _TINY)
        logits = np.clip(np.log(p / (1 - p)), -self._REACH, self._REACH)
        bins = np.rint((logits + self._REACH) / self._STEP).astype(int)
        np.add.at(self._counts, (np.asarray(labels, dtype=int), bins), weights)

    def quality(self) -> Quality:
        labels, bins = np.nonzero(self._counts)
        predictions = 1 / (1 + np.exp(self._REACH - bins * self._STEP))
        return quality(labels, predictions, self._counts[labels, bins])
