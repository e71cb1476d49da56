"""Fresh requests of a world that never changes, on which any version is compared with the truth."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit, rel_entr

from adbandit.core.arrays import Floats
from adbandit.core.config import make_settings
from adbandit.core.wire.schema import RankResponse
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.simulation.world import Visit

REQUESTS = 2000


class Figures(NamedTuple):
    excess: float
    """Log loss above the truth's."""
    calibration: float
    coverage: float
    """Of the 90% intervals."""

    def __str__(self) -> str:
        return f"{self.excess:.5f} | {self.calibration:.3f} | {self.coverage:.0%}"


class Probe:
    def __init__(self, visits: Iterable[Visit], requests: int = REQUESTS) -> None:
        """It uses up the first visits, so no model that is given the rest has seen them."""
        self.visits = list(islice(visits, requests))
        self.truth = np.concatenate([visit.truth for visit in self.visits])
        self.constant = self.excess(np.full(len(self.truth), self.truth.mean()))

    def excess(self, rates: Floats) -> float:
        return float((rel_entr(self.truth, rates) + rel_entr(1 - self.truth, 1 - rates)).mean())

    def ask(self, rank: Callable[[dict[str, Any]], RankResponse]) -> Figures:
        """By shadow calls, which teach nothing."""
        answers = []
        for visit in self.visits:
            response = rank(visit.request | {"shadow": True, "k": len(visit.ids)})
            ads = {ad.id: (ad.ctr, ad.uncertainty) for ad in response.ads}
            answers += [ads[name] for name in visit.ids]
        rates, spreads = np.array(answers).T
        inside = np.abs(logit(rates) - logit(self.truth)) < 1.645 * spreads / (rates * (1 - rates))
        return Figures(self.excess(rates), rates.sum() / self.truth.sum(), inside.mean())

    def score(self, snapshot: Snapshot) -> Figures:
        ranker = Ranker(make_settings({"random_share": 0}))
        ranker.load("default", snapshot)
        return self.ask(lambda body: ranker.rank(body).response)
