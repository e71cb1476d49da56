"""An agent around a research posterior. Its slates and prices are the ranker's own code."""

from itertools import islice
from typing import Any

import numpy as np
import torch

from adbandit.core.config import ArmSettings
from adbandit.core.errors import ConfigError
from adbandit.core.wire.schema import Features, RankResponse
from adbandit.ranking.policies import make_policy
from adbandit.simulation.onehot import OneHot
from adbandit.simulation.posteriors import POSTERIORS
from adbandit.simulation.posteriors.settings import ResearchSettings
from adbandit.simulation.respond import respond
from adbandit.simulation.world import World

_INPUTS = 2048
_SURVEY = 5000  # contexts, and distinct ads, that settle the encoding


class ResearchAgent:
    """As in the papers, it knows the features' values beforehand, and not of slots or delays.

    An impression is learnt with its label at the next update. A click that comes later is learnt
    as a row of its own, or mends the label under reset training.
    """

    def __init__(self, model: str, settings: ResearchSettings, world: World) -> None:
        self._model, self._settings, self._world = model, settings, world
        shared = settings.model_dump(include={"policy", "heads", "ucb_rank", "epsilon"})
        self._arm = ArmSettings(**shared)
        self._rng = np.random.default_rng([world.seed, 2])
        self._torch_rng = torch.Generator().manual_seed(world.seed)
        self._encoder = OneHot(self._survey(), _INPUTS)
        self._ads: dict[str, list[int]] = {}
        self._posterior = POSTERIORS[model](self._encoder.width, settings, self._torch_rng)
        self._rows: list[list[int]] = []
        self._clicks: list[bool] = []
        self._places: dict[tuple[str, str], int] = {}
        self._learnt = 0

    def rank(self, body: dict[str, Any]) -> RankResponse:
        rows = self._encode(body)
        matrix = self._encoder.matrix(rows)
        ctr = self._posterior.predict(matrix)
        if not np.isfinite(ctr).all():
            raise ConfigError(f"the model {self._model} diverged; lower its learning_rate")
        sampling = make_policy(self._arm).samples
        heads = self._posterior.sample(matrix) if sampling else ctr[None]
        response = respond(self._arm, body, ctr, heads, self._rng)
        if not body.get("shadow"):
            by_id = {
                candidate["id"]: row
                for candidate, row in zip(body["candidates"], rows, strict=True)
            }
            for ad in response.ads:
                self._places[response.request_id, ad.id] = len(self._rows)
                self._add(by_id[ad.id], False)
        return response

    def feedback(self, body: list[dict[str, Any]]) -> None:
        for event in body:
            if event["event"] == "click":
                place = self._places.pop((event["request_id"], event["ad_id"]))
                if place < self._learnt and self._settings.training == "online":
                    self._add(self._rows[place], True)
                else:
                    self._clicks[place] = True

    def update(self, epochs: int | None = None) -> None:
        if self._settings.training == "reset":
            make, self._learnt = POSTERIORS[self._model], 0
            self._posterior = make(self._encoder.width, self._settings, self._torch_rng)
        if self._learnt < len(self._rows):
            rows = self._encoder.matrix(self._rows[self._learnt :])
            clicks = np.array(self._clicks[self._learnt :], float)
            self._posterior.learn(rows, clicks, epochs or self._settings.epochs)
        self._learnt = len(self._rows)

    def warm_start(self, epochs: int) -> None:
        for case in self._world.history:
            for row, click in zip(self._encode(case.request), case.clicks, strict=True):
                self._add(row, click)
        self.update(epochs)

    def _add(self, row: list[int], click: bool) -> None:
        self._rows.append(row)
        self._clicks.append(click)

    def _encode(self, body: dict[str, Any]) -> list[list[int]]:
        context = self._encoder.columns(_context(body))
        for candidate in body["candidates"]:  # in every world an id keeps its features
            if candidate["id"] not in self._ads:
                self._ads[candidate["id"]] = self._encoder.columns(self._ad(candidate))
        return [context + self._ads[candidate["id"]] for candidate in body["candidates"]]

    def _ad(self, candidate: dict[str, Any]) -> Features:
        return {
            **(candidate.get("features") or {}),
            "": None if self._world.anonymous else candidate["id"],
        }

    def _survey(self) -> list[Features]:
        contexts: list[Features] = []
        ads: dict[str, Features] = {}
        for visit in islice(self._world.visits(), self._world.requests):
            if len(contexts) < _SURVEY:
                contexts.append(_context(visit.request))
            ads |= {c["id"]: self._ad(c) for c in visit.request["candidates"] if c["id"] not in ads}
            if len(ads) > _SURVEY:
                break
        return [*contexts, *ads.values()]


def _context(body: dict[str, Any]) -> Features:
    features = {f"context.{name}": value for name, value in (body.get("context") or {}).items()}
    return features | {"context": "any"}  # always on: the intercept
