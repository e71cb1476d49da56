"""Small set pieces that show how the default explores."""

import math
from collections.abc import Iterator

import numpy as np

from adbandit import Bandit
from adbandit.core.wire.schema import RankedAd
from benchmarks.table import Line

_ESTABLISHED = {f"ad-{i}": rate for i, rate in enumerate(np.linspace(0.005, 0.03, 50).tolist())}


class _Stage:
    """Ads with no features and no context, all of them offered in every request."""

    def __init__(self, seed: int) -> None:
        self._bandit = Bandit(seed=seed, random_share=0)
        self._rng = np.random.default_rng(seed)

    def play(self, rates: dict[str, float], requests: int, every: float) -> list[str]:
        request, shown = {"candidates": [{"id": name} for name in rates]}, []
        for i in range(1, requests + 1):
            response = self._bandit.rank(request)
            shown.append(name := response.ads[0].id)
            if self._rng.random() < rates[name]:
                click = {"request_id": response.request_id, "ad_id": name, "event": "click"}
                self._bandit.feedback(click)
            if i % every == 0:
                self._bandit.update()
        return shown

    def look(self, name: str) -> RankedAd:
        return self._bandit.rank({"candidates": [{"id": name}], "shadow": True}).ads[0]


def _established(seed: int) -> _Stage:
    stage = _Stage(seed)
    stage.play(_ESTABLISHED, 20_000, every=250)
    return stage


def _good_ad_leads(seed: int) -> bool:
    """Whether it takes most of the requests of some 500 in a row."""
    shown = _established(seed).play(_ESTABLISHED | {"new": 0.06}, 5000, every=250)
    return bool(((np.array(shown) == "new").reshape(-1, 500).mean(axis=1) > 0.5).any())


def measure() -> Iterator[Line]:
    leads = sum(map(_good_ad_leads, range(10)))
    yield Line("seeds of 10 in which a new 6% ad leads within 5,000 requests", leads, least=8)

    shown = _established(0).play(_ESTABLISHED | {"new": 0.001}, 100_000, every=math.inf)
    share = shown.count("new") / len(shown)
    yield Line("a bad new ad's share of 100,000 requests with no update", share * 100, "%", most=5)

    stage = _Stage(0)
    stage.play({"known": 0.03}, 10_000, every=250)
    known, unseen = (ad.uncertainty / ad.ctr for ad in map(stage.look, ("known", "unseen")))
    yield Line("relative uncertainty: unseen over 10,000 impressions", unseen / known, least=3)
