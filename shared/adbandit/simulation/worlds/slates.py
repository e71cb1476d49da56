"""Arithmetic that the worlds share, done for a block of requests at once."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from adbandit.arrays import Floats, Ints

Yardstick = tuple[int, tuple[float, float], tuple[float, float]]


def yardsticks(truth: Floats, bids: Floats, visibility: Sequence[float]) -> Iterator[Yardstick]:
    """A visit's `best`, `oracle` and `random`, from arrays of (requests, candidates)."""
    seen = np.asarray(visibility[: truth.shape[1]])
    value = truth * bids
    order = np.argsort(-value, axis=1, kind="stable")[:, : len(seen)]
    oracle = [(np.take_along_axis(x, order, axis=1) @ seen).tolist() for x in (truth, value)]
    random = [(x.mean(axis=1) * seen.sum()).tolist() for x in (truth, value)]
    pairs = zip(*oracle, strict=True), zip(*random, strict=True)
    return zip(order[:, 0].tolist(), *pairs, strict=True)


def offer(rng: np.random.Generator, requests: int, ads: int, candidates: int) -> Ints:
    """For each request, distinct ads in random order: (requests, candidates)."""
    return np.argsort(rng.random((requests, ads)), axis=1)[:, :candidates]


def level(logits: Floats, rate: float) -> float:
    """The intercept that gives these logits a mean probability of `rate`."""
    return float(brentq(lambda shift: expit(shift + logits).mean() - rate, -200, 200, xtol=1e-4))
