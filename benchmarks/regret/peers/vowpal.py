"""Vowpal Wabbit's `--cb_explore_adf`, with context x ad interactions."""

import math
import re
from typing import Any

import numpy as np
from vowpalwabbit import Example, Workspace

from adbandit.simulation.world import World
from benchmarks.regret.peers.base import Peer, Shown

_RESERVED = re.compile(r"[\s:|]")
_MOST_KEPT = 50_000  # parsed ads, which are large


class Vowpal(Peer):
    """The cost is -bid x click. Each slot is a choice of its own, among the ads that are left."""

    def __init__(self, world: World, options: str, wait: float = 0.0) -> None:
        super().__init__(world, wait)
        self._vw = Workspace(f"--cb_explore_adf -q UA -b 22 --quiet {options}")
        self._lines: dict[str, str] = {}
        self._actions: dict[str, Example] = {}

    def prepare(self, context: dict[str, Any]) -> str:
        return f"shared |U {self._text(context)}"

    def choose(
        self, context: str, candidates: list[dict[str, Any]], k: int
    ) -> list[tuple[int, float]]:
        shared, *actions = self._examples(context, candidates)
        left, slate = list(range(len(candidates))), []
        for _ in range(k):
            chances = np.array(self._vw.predict([shared, *[actions[i] for i in left]])) + 1e-12
            pick = int(np.argmin(self.rng.exponential(size=len(left)) / chances))
            slate.append((left.pop(pick), min(chances.item(pick), 1.0)))
        return slate

    def learn(self, shown: list[Shown]) -> None:
        for one in shown:
            candidate, examples = (
                one.candidates[one.chosen],
                self._examples(one.context, one.candidates),
            )
            cost = -self.reward(one) * candidate.get("bid", 1.0)
            line = f"0:{cost:.5g}:{max(one.chance, 1e-6):.5g} {self._lines[candidate['id']]}"
            examples[1 + one.chosen] = self._vw.example(line)
            self._vw.learn(examples)

    def _examples(self, context: str, candidates: list[dict[str, Any]]) -> list[Example]:
        if len(self._actions) > _MOST_KEPT:
            self._actions.clear()
        for candidate in candidates:
            if (name := candidate["id"]) not in self._actions:
                bid = f"bid:{math.log(candidate.get('bid', 1.0)):.4g}"
                self._lines[name] = f"|A {self._text({'id': name} | candidate['features'])} {bid}"
                self._actions[name] = self._vw.example(self._lines[name])
        return [
            self._vw.example(context),
            *[self._actions[candidate["id"]] for candidate in candidates],
        ]

    def _text(self, features: dict[str, Any]) -> str:
        return " ".join(f"{_RESERVED.sub('_', name)}:{x:.3g}" for name, x in self.terms(features))
