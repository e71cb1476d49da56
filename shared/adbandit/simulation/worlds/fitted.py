"""Ordinary requests, with the users and ads of a real data set and a truth fitted to its clicks."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import expit, logit

from adbandit.core.arrays import Floats
from adbandit.core.errors import ConfigError
from adbandit.core.wire.schema import Features
from adbandit.datasets.options import FileOptions
from adbandit.model.features import Example
from adbandit.simulation.data.clicks import TruthSpec, open_clicks
from adbandit.simulation.data.ratings import read_ratings
from adbandit.simulation.onehot import OneHot
from adbandit.simulation.world import START, TruthKind, Visit, World
from adbandit.simulation.worlds.slates import level, offer, yardsticks

_BLOCK = 100
_MOST_CONTEXTS, _MOST_ADS = 1000, 300


class FittedSpec(TruthSpec):
    data: Path = Field(description="A click file with ad ids, or a Coat or ADS-16 folder.")
    truth: TruthKind = "deep"
    rows: PositiveInt = 200_000
    candidates: PositiveInt = 20
    ctr: float | None = Field(default=None, gt=0, lt=1, description="Default: as in the data.")

    def build(self, seed: int) -> World:
        return FittedWorld(self, seed)


@dataclass(frozen=True)
class _Grid:
    contexts: list[Features]
    candidates: list[dict[str, Any]]
    truth: Floats
    """(contexts, ads)"""


def _read(data: Path, options: FileOptions, most: int) -> tuple[list[Example], list[Features]]:
    """Impressions to fit to, and the contexts that will visit."""
    if data.is_dir():
        rated = read_ratings(data)
        return [
            Example(rated.users[user], f"ad-{ad}", rated.ads[ad], rated.stars[user, ad] >= 4)
            for user, ad in np.argwhere(rated.stars).tolist()
        ], list(rated.users)
    chunks = open_clicks(data, options).chunks(0, most)
    examples = [e for chunk in chunks for e in chunk.examples]
    if all(e.ad_id is None for e in examples):
        raise ConfigError(f"{data} has no ad ids: set the key ad_id, or use the world pool")
    return examples, [e.context for e in examples[:: -(-len(examples) // _MOST_CONTEXTS)]]


@lru_cache(maxsize=1)
def _fit(data: Path, options: FileOptions, kind: TruthKind, most: int) -> _Grid:
    from adbandit.simulation import truth  # loads torch

    examples, contexts = _read(data, options, most)
    rows = [{**e.context, **e.ad, "ad_id": e.ad_id} for e in examples]
    encoder = OneHot(rows, truth.INPUTS)
    clicks = np.array([example.click for example in examples], float)
    model = truth.fit_truth(kind, encoder.matrix([encoder.columns(row) for row in rows]), clicks)
    features = {example.ad_id: example.ad for example in examples}
    shown = Counter(e.ad_id for e in examples if e.ad_id is not None)
    ads = [ad for ad, _ in shown.most_common(_MOST_ADS)]
    of_ads = [encoder.columns({**features[ad], "ad_id": ad}) for ad in ads]
    grid = [
        truth.probabilities(model, encoder.matrix([own + of_ad for of_ad in of_ads]))
        for own in map(encoder.columns, contexts)
    ]
    return _Grid(contexts, [{"id": ad, "features": features[ad]} for ad in ads], np.array(grid))


class FittedWorld(World):
    def __init__(self, spec: FittedSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self.requests = spec.requests or 50_000
        self._grid = _fit(spec.data, spec.options, spec.truth, spec.rows)
        self._offered = min(spec.candidates, len(self._grid.candidates))
        self._truth = spec.calibrated(self._grid.truth)
        if spec.ctr:
            logits = logit(self._truth.clip(1e-7, 1 - 1e-7))
            self._truth = expit(logits + level(logits, spec.ctr))

    def visits(self) -> Iterator[Visit]:
        rng, grid = np.random.default_rng(self.seed), self._grid
        for first in count(0, _BLOCK):
            users = rng.integers(len(grid.contexts), size=_BLOCK)
            offered = offer(rng, _BLOCK, len(grid.candidates), self._offered)
            truth, coins = self._truth[users[:, None], offered], rng.random(offered.shape)
            marks = yardsticks(truth, np.ones(self._offered), self.visibility)
            for i, (user, ads) in enumerate(zip(users.tolist(), offered.tolist(), strict=True)):
                candidates = [grid.candidates[ad] for ad in ads]
                request = {"k": 1, "context": grid.contexts[user], "candidates": candidates}
                ids, time = (
                    [candidate["id"] for candidate in candidates],
                    START + (first + i) / self.rate,
                )
                yield Visit(time, request, ids, truth[i], coins[i], *next(marks))
