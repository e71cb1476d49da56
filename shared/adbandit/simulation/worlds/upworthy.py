"""The Upworthy Research Archive (Matias et al.): real headline tests, each with a short life."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field, PositiveInt

from adbandit.core.arrays import Floats
from adbandit.core.errors import ConfigError
from adbandit.model.features.lists import words
from adbandit.simulation.data.tables import read_table
from adbandit.simulation.world import START, Visit, World, WorldSpec
from adbandit.simulation.worlds.slates import yardsticks

_COUNTS = {"impressions": pa.int64(), "clicks": pa.int64()}
_LAYOUTS = [
    dict.fromkeys(names, pa.string()) | _COUNTS
    for names in (
        ("week", "test", "headline", "image"),
        ("test_week", "clickability_test_id", "headline", "eyecatcher_id"),  # the archive's own
    )
]


class UpworthySpec(WorldSpec):
    data: Path = Field(description="The Upworthy archive's CSV of packages, or its folder.")
    live: PositiveInt = Field(default=3, description="Tests that run at a time.")
    life: PositiveInt = Field(default=4000, description="Requests that a test gets.")

    def build(self, seed: int) -> World:
        return UpworthyWorld(self, seed)


class _Test(NamedTuple):
    request: dict[str, Any]
    truth: Floats


@lru_cache(maxsize=1)
def _read(data: Path) -> list[_Test]:
    """In order of time. A variant's rate is shrunk towards its test's, by the method of moments."""
    rows = defaultdict(list)
    for row in read_table(data, "*packages*.csv*", *_LAYOUTS).sort_by("week").to_pylist():
        if row["impressions"] >= max(row["clicks"], 1):
            rows[row["test"]].append(row)
    rows_of = {
        name: of for name, of in rows.items() if len(of) > 1 and sum(r["clicks"] for r in of)
    }
    if not rows_of:
        raise ConfigError(f"{data} has no test with two variants and a click")
    counts = [np.array([[r["impressions"], r["clicks"]] for r in of]).T for of in rows_of.values()]
    expected = [shown * clicks.sum() / shown.sum() for shown, clicks in counts]
    pairs = list(zip(counts, expected, strict=True))
    excess = sum(((clicks - mean) ** 2 / mean).sum() - len(mean) + 1 for (_, clicks), mean in pairs)
    prior = sum(mean.sum() * (1 - 1 / len(mean)) for mean in expected) / max(excess, 1e-9)
    tests = []
    for (name, variants), ((shown, clicks), mean) in zip(rows_of.items(), pairs, strict=True):
        ads = [
            {"id": f"{name}-{n}", "features": {"words": words(r["headline"]), "image": r["image"]}}
            for n, r in enumerate(variants)
        ]
        truth = (mean / shown * (clicks + prior) / (mean + prior)).clip(max=1)
        tests.append(_Test({"k": 1, "context": {"story": name}, "candidates": ads}, truth))
    return tests


class UpworthyWorld(World):
    def __init__(self, spec: UpworthySpec, seed: int) -> None:
        super().__init__(spec, seed)
        self.requests, self._spec, self._tests = spec.requests or 100_000, spec, _read(spec.data)

    def visits(self) -> Iterator[Visit]:
        rng, spec, tests = np.random.default_rng(self.seed), self._spec, self._tests
        first = int(rng.integers(len(tests)))
        for number in count():
            test = number // spec.life + int(rng.integers(spec.live))
            request, rates = tests[(first + test) % len(tests)]
            order = rng.permutation(len(rates))
            ads, truth = [request["candidates"][i] for i in order.tolist()], rates[order]
            marks = next(yardsticks(truth[None], np.ones(len(ads)), self.visibility))
            time, ids = START + number / self.rate, [ad["id"] for ad in ads]
            launch = (test - spec.live + 1) * spec.life
            ages = np.full(len(ads), (number - launch) / self.rate if launch > 0 else np.inf)
            yield Visit(
                time, request | {"candidates": ads}, ids, truth, rng.random(len(ads)), *marks, ages
            )
