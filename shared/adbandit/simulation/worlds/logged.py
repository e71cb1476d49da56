"""Replay of a uniformly random log (Li et al. 2011). Nothing is fitted, so there is no regret."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from adbandit.core.errors import ConfigError
from adbandit.simulation.data.clicks import ClickFileSpec, open_clicks
from adbandit.simulation.world import START, Visit, World


class LoggedSpec(ClickFileSpec):
    update_every: PositiveInt = Field(default=20, description="Matched rows between updates.")

    def build(self, seed: int) -> World:
        return LoggedWorld(self, seed)


class LoggedWorld(World):
    """Each row offers every ad of the log, for one slot."""

    def __init__(self, spec: LoggedSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self._log = log = open_clicks(spec.data, spec.options)
        self.requests = min(spec.requests or log.rows, log.rows)
        self._candidates: dict[str, dict[str, Any]] = {}
        chances: set[float] = set()
        for chunk in log.chunks(propensities=log.has_propensities):
            chances |= {round(chance, 6) for chance in chunk.propensities or ()}
            if len(chances) > 1:
                raise ConfigError(
                    f"{spec.data}: the propensities differ, and replay needs a uniformly random "
                    "log; `adbandit evaluate` takes any log with propensities"
                )
            for example in chunk.examples:
                if example.ad_id is None:
                    raise ConfigError(f"{spec.data}: each row needs an ad id; set the key ad_id")
                self._candidates.setdefault(
                    example.ad_id, {"id": example.ad_id, "features": example.ad}
                )

    def visits(self) -> Iterator[Visit]:
        ids = sorted(self._candidates)
        candidates, coins = [self._candidates[ad] for ad in ids], np.full(len(ids), 0.5)
        examples = (example for chunk in self._log.chunks() for example in chunk.examples)
        for row, example in enumerate(examples):
            click = float(example.click)
            yield Visit(
                START + row / self.rate,
                {"k": 1, "context": example.context, "candidates": candidates},
                ids,
                truth=np.full(len(ids), click),  # only the logged ad's is ever read
                coins=coins,
                best=0,
                oracle=(math.nan, math.nan),
                random=(click, click),
                logged=example.ad_id,
            )
