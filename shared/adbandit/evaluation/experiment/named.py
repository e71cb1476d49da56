"""Requests whose caller named the arm, weighted so that two arms cover the same times.

A caller may send everything to one arm at first, and change its shares at any time. Click rates
change too, so plain totals would compare one period with another. Each step of time therefore
counts in two arms alike, by n x m / (n + m) for their n and m requests (Mantel and Haenszel's
weights), which is 0 where either had none.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.stored.checkpoint import State
from adbandit.evaluation.experiment.columns import COLUMNS, sample
from adbandit.evaluation.report.figures import Traffic

_BUCKETS = 256  # of users, in each step
_MOST_STEPS = 128
# Shares have changed where they differ by this many standard errors, and this much in log odds.
_SURE, _MATERIAL = 3.0, 0.2


class NamedTraffic:
    """Steps double in length from the same start, so every arm's trainer arrives at the same."""

    def __init__(self) -> None:
        self._step = 1 / 64
        self._requests: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """Of all arms."""
        self._sums: dict[int, Floats] = {}
        """Of this arm: (buckets, columns)."""

    def count(self, times: Floats, arms: Sequence[str]) -> None:
        """Take note of requests in any arm, before their outcomes are added."""
        while len(self._requests.keys() | set(self._steps(times))) > _MOST_STEPS:
            self._widen()
        for step, arm in zip(self._steps(times), arms, strict=True):
            self._requests[step][arm] += 1

    def add(self, times: Floats, users: Ints, columns: Mapping[int, Array]) -> None:
        steps, buckets = np.array(self._steps(times)), (users % _BUCKETS).astype(int)
        for step in set(steps.tolist()):
            sums, rows = self._sums.setdefault(step, np.zeros((_BUCKETS, COLUMNS))), steps == step
            for column, values in columns.items():
                sums[:, column] += np.bincount(buckets[rows], values[rows], _BUCKETS)

    def samples(self, arm: str) -> dict[str, Traffic]:
        """This arm's side of its comparison with each other arm."""
        others = set().union(*self._requests.values()) - {arm}
        return {other: self._against(arm, other) for other in sorted(others)}

    def state(self) -> State:
        return {
            "step": self._step,
            "requests": list(self._requests.items()),
            "sums": {str(step): sums for step, sums in self._sums.items()},
        }

    def restore(self, state: State) -> None:
        self._step = state["step"]
        self._requests.update({step: Counter(counts) for step, counts in state["requests"]})
        self._sums = {int(step): sums for step, sums in state["sums"].items()}

    def _steps(self, times: Floats) -> list[int]:
        steps: list[int] = (times // self._step).astype(np.int64).tolist()
        return steps

    def _widen(self) -> None:
        requests, sums = self._requests, self._sums
        self._step, self._requests, self._sums = 2 * self._step, defaultdict(Counter), {}
        for step, counts in requests.items():
            self._requests[step // 2].update(counts)
        for step, narrow in sums.items():
            self._sums[step // 2] = self._sums.get(step // 2, 0) + narrow

    def _against(self, arm: str, other: str) -> Traffic:
        steps = sorted(step for step, n in self._requests.items() if n[arm] or n[other])
        own, theirs = (np.array([self._requests[s][name] for s in steps]) for name in (arm, other))
        weights = theirs / (own + theirs) * _steady(own, theirs)
        requests = own @ (weights > 0)
        # Scaled to the requests that they stand for, so that one event still counts about one.
        weights *= requests / max(own @ weights, 1e-9)
        sums = np.zeros((_BUCKETS, COLUMNS))
        for step, weight in zip(steps, weights, strict=True):
            sums += weight * self._sums.get(step, 0)
        return sample(sums, requests)


def _steady(own: Ints, theirs: Ints) -> Array:
    """False for a step in which the shares changed, as its two arms cover different parts of it."""
    places = np.arange(len(own))
    before, after = np.maximum(places - 1, 0), np.minimum(places + 1, len(own) - 1)
    counts = np.array([own[before], theirs[after], own[after], theirs[before]]) + 0.5
    change = np.abs(np.log(counts[0] * counts[1] / (counts[2] * counts[3])))
    steady: Array = change < np.maximum(_SURE * np.sqrt((1 / counts).sum(axis=0)), _MATERIAL)
    return steady
