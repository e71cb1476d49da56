"""Pool replay (Antonelli, chapter 4): a file's rows are offered, and a fitted truth clicks."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator
from scipy.sparse import vstack

from adbandit.core.arrays import Floats
from adbandit.core.errors import ConfigError
from adbandit.core.wire.schema import Features
from adbandit.datasets.options import FileOptions
from adbandit.model.features import Example
from adbandit.simulation.data.clicks import TruthSpec, open_clicks
from adbandit.simulation.onehot import Bins, OneHot
from adbandit.simulation.world import START, TruthKind, Visit, World
from adbandit.simulation.worlds.slates import yardsticks

_SAMPLE = 50_000  # the first rows, which settle the bins and the common values


class PoolSpec(TruthSpec):
    truth: TruthKind = Field(default="deep", description="linear, or one hidden layer of 130.")
    pool: PositiveInt = Field(default=1000, description="Rows offered in each step.")
    select: PositiveInt = Field(default=100, description="Rows taken in each step.")
    update_every: PositiveInt = 10

    @model_validator(mode="after")
    def _has_a_choice(self) -> Self:
        if self.select >= self.pool:
            raise ValueError(f"select ({self.select}) should be less than pool ({self.pool})")
        return self

    def build(self, seed: int) -> World:
        return PoolWorld(self, seed)


@dataclass(frozen=True, eq=False)
class _Rows:
    names: list[str]
    values: list[tuple[object, ...]]
    """Binned, so that the agents and the truth see the same; tuples, as there may be millions."""
    truth: Floats


@lru_cache(maxsize=_SAMPLE)
def _candidate(rows: _Rows, row: int) -> dict[str, Any]:
    return {"id": f"row-{row}", "features": dict(zip(rows.names, rows.values[row], strict=True))}


def _features(example: Example) -> Features:
    return {**example.context, **example.ad, "ad_id": example.ad_id}


@lru_cache(maxsize=2)
def _fit(data: Path, options: FileOptions, kind: TruthKind, most: int) -> _Rows:
    from adbandit.simulation import truth  # loads torch

    log = open_clicks(data, options)
    sample = [_features(e) for chunk in log.chunks(0, min(most, _SAMPLE)) for e in chunk.examples]
    bins, encoder = Bins(sample), OneHot(sample, truth.INPUTS)
    names = sorted({name for row in sample for name, value in row.items() if value is not None})
    values: list[tuple[object, ...]] = []
    parts, clicks = [], []
    for chunk in log.chunks(0, most):
        binned = [bins.apply(_features(example)) for example in chunk.examples]
        parts.append(encoder.matrix([encoder.columns(row) for row in binned]))
        clicks += [example.click for example in chunk.examples]
        values += [tuple(_shared(row.get(name)) for name in names) for row in binned]
    rows = vstack(parts, format="csr")
    model = truth.fit_truth(kind, rows, np.array(clicks, float))
    return _Rows(names, values, truth.probabilities(model, rows))


def _shared(value: object) -> object:
    return sys.intern(value) if isinstance(value, str) else value


class PoolWorld(World):
    anonymous = True

    def __init__(self, spec: PoolSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self._pool = spec.pool
        self._rows = _fit(spec.data, spec.options, spec.truth, spec.rows)
        if (size := len(self._rows.truth)) < spec.pool:
            raise ConfigError(f"{spec.data} gives {size} rows, too few for a pool of {spec.pool}")
        self._truth = spec.calibrated(self._rows.truth)
        self.requests = spec.requests or 200
        self.visibility = [1.0] * spec.select

    def visits(self) -> Iterator[Visit]:
        rng = np.random.default_rng(self.seed)
        for step in count():
            offered = rng.choice(len(self._truth), self._pool, replace=False)
            truth = self._truth[offered]
            candidates = [_candidate(self._rows, row) for row in offered.tolist()]
            yield Visit(
                START + step / self.rate,
                {"k": len(self.visibility), "candidates": candidates},
                [candidate["id"] for candidate in candidates],
                truth,
                rng.random(self._pool),
                *next(yardsticks(truth[None], np.ones(self._pool), self.visibility)),
            )
