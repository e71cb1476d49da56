"""The record of one run, as two NumPy record arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.simulation.discovery import GoodAd
from adbandit.simulation.world import START, Visit


class Impression(NamedTuple):
    request: int
    ad: str
    position: int
    age: float
    """Seconds since the ad's launch; infinite if it was there from the start."""
    truth: float
    """The click probability in position 0, which `ctr` estimates."""
    chance: float
    """The click probability where it was shown."""
    click: bool
    dismissed: bool
    bid: float
    price: float
    """Those two are for each click, whatever the bid was per."""
    ctr: float
    uncertainty: float


class Request(NamedTuple):
    time: float
    """Seconds since the run began."""
    value: float
    """Expected bid x clicks of the agent's slate."""
    oracle_clicks: float
    oracle_value: float
    random_clicks: float
    random_value: float
    slots: int


def _dtype(row: type[tuple[object, ...]]) -> list[tuple[str, str]]:
    codes = {int: "i4", str: "O", float: "f8", bool: "?"}
    return [(name, codes[kind]) for name, kind in row.__annotations__.items()]


@dataclass(frozen=True)
class Trace:
    requests: Array
    """The fields of `Request`, as in `trace.requests["value"]`."""
    impressions: Array
    """The fields of `Impression`."""
    rank_seconds: float
    learn_seconds: float
    """CPU time in `rank`, and in `update`."""
    history: list[tuple[bool, float]]
    holdout: list[tuple[bool, float]]
    """(click, predicted ctr): on the world's history before the run, on its holdout after."""
    good_new_ads: dict[str, GoodAd]

    @property
    def regrets(self) -> Floats:
        """For each request, the bid x clicks that the oracle expects and the agent does not."""
        return np.asarray(self.requests["oracle_value"] - self.requests["value"])

    @property
    def regret(self) -> float:
        return float(self.regrets.sum())


class Recorder:
    def __init__(self) -> None:
        self._requests: list[Request] = []
        self._impressions: list[Impression] = []

    def add(self, visit: Visit, shown: list[Impression]) -> None:
        self._impressions += shown
        self._requests.append(
            Request(
                visit.time - START,
                sum([ad.bid * ad.chance for ad in shown]),
                *visit.oracle,
                *visit.random,
                min(visit.request["k"], len(visit.ids)),
            )
        )

    def finish(self) -> tuple[Array, Array]:
        requests = np.array(self._requests, _dtype(Request))
        return requests, np.array(self._impressions, _dtype(Impression))
