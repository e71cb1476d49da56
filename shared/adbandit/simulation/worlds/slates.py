"""Arithmetic that the worlds share, done for a block of requests at once."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from adbandit.core.arrays import Floats, Ints

Yardstick = tuple[int, tuple[float, float], tuple[float, float]]
_MANY = 3000  # ads


def yardsticks(truth: Floats, bids: Floats, visibility: Sequence[float]) -> Iterator[Yardstick]:
    """A visit's `best`, `oracle` and `random`, from arrays of (requests, candidates)."""
    seen = np.asarray(visibility[: truth.shape[1]])
    value = truth * bids
    order = np.argsort(-value, axis=1, kind="stable")[:, : len(seen)]
    oracle = [(np.take_along_axis(x, order, axis=1) @ seen).tolist() for x in (truth, value)]
    random = [(x.mean(axis=1) * seen.sum()).tolist() for x in (truth, value)]
    pairs = zip(*oracle, strict=True), zip(*random, strict=True)
    return zip(order[:, 0].tolist(), *pairs, strict=True)


def offer(
    rng: np.random.Generator, requests: int, ads: int, candidates: int, long_tail: float = 0.0
) -> Ints:
    """For each request, distinct ads in random order: (requests, candidates).

    The n-th ad is offered in proportion to 1 / n^`long_tail`.
    """
    if ads > max(_MANY, 10 * candidates) and long_tail <= 1:
        return _offer_of_many(rng, requests, _shares(ads, long_tail), candidates)
    if not long_tail:
        return np.argsort(rng.random((requests, ads)), axis=1)[:, :candidates]
    waits = rng.exponential(size=(requests, ads)) * np.arange(1, ads + 1) ** long_tail
    return rng.permuted(waits.argpartition(candidates - 1)[:, :candidates], axis=1)


def _offer_of_many(rng: np.random.Generator, requests: int, shares: Floats, count: int) -> Ints:
    """Repeats are drawn again, so the cost does not grow with the number of ads."""
    offered, repeats = np.zeros((requests, count), int), np.ones((requests, count), bool)
    while repeats.any():
        offered[repeats] = shares.searchsorted(rng.random(repeats.sum()) * shares[-1])
        offered.sort(axis=1)
        repeats = np.diff(offered, axis=1, prepend=-1) == 0
    return rng.permuted(offered, axis=1)


@cache
def _shares(ads: int, long_tail: float) -> Floats:
    return (np.arange(1.0, ads + 1) ** -long_tail).cumsum()


def level(logits: Floats, rate: float) -> float:
    """The intercept that gives these logits a mean probability of `rate`."""
    return float(brentq(lambda shift: expit(shift + logits).mean() - rate, -200, 200, xtol=1e-4))
