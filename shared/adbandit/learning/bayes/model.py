"""Deciding when the regression is refitted and the network replays."""

from typing import NamedTuple

import numpy as np
import torch

from adbandit.arrays import Floats, sigmoid
from adbandit.config import ArmSettings
from adbandit.learning.background import Background
from adbandit.learning.bayes.regression import Regression
from adbandit.learning.bayes.residual import Residual
from adbandit.learning.rows import Rows
from adbandit.learning.state import State
from adbandit.snapshot import DeepWeights, WideWeights

_PIECE = 2048  # rows absorbed at once, unless a fifth of the memory is more
_MOST_DRAWS = 30_000  # rows that the network replays at a refit, unless more than that are new


class _Effort(NamedTuple):
    share: float
    """A refit is due when this share of the memory is new."""
    replays: float
    """Rows that the network replays for each new one."""


_CATCHING_UP, _FROM_FILE, _PUBLISHING = _Effort(0.5, 1), _Effort(0.15, 6), _Effort(0.08, 12)
_LONG_FILE = 300_000  # rows, after which new ones are plenty and need no replaying
_LONGEST_WAIT = 2500  # new rows, after which a model is not published without a refit


class BayesModel:
    """A refit costs a pass over the memory, so it waits until enough of the memory is new."""

    def __init__(
        self, arm: ArmSettings, rng: np.random.Generator, device: torch.device, beside: Background
    ) -> None:
        """The regression does not depend on the network, which can so learn `beside` it."""
        self._beside = beside
        self._wide = Regression(arm, rng)
        self._deep = Residual(arm, rng, device) if arm.has_dropout else None
        self._fresh = self._from_files = 0
        self._time: float | None = None

    def learn(self, rows: Rows, now: float) -> None:
        if self._time is not None:
            self._wide.age(min(max(now - self._time, 0), 86400))
        self._time = now
        self._absorb(rows, _CATCHING_UP)

    def learn_final(self, rows: Rows, epoch: int) -> None:
        """Each row counts once in the posterior; further epochs only train the network."""
        if not epoch:
            self._absorb(rows, _FROM_FILE if self._from_files < _LONG_FILE else _CATCHING_UP)
            self._from_files += len(rows)
        elif self._deep:
            self._replay(rows, self._wide.logits(rows), len(rows))

    def settle(self, thoroughly: bool = False) -> None:
        for _ in range(4 * thoroughly):  # each refit moves the priors one step
            self._refit(_PUBLISHING)
        if self._fresh >= min(max(_PUBLISHING.share * len(self._wide.memory), 20), _LONGEST_WAIT):
            self._refit(_PUBLISHING)

    def predict(self, rows: Rows) -> Floats:
        self._beside.wait()
        return sigmoid(self._wide.logits(rows) + (self._deep.logits(rows) if self._deep else 0))

    def export(self) -> tuple[WideWeights, DeepWeights | None]:
        self._beside.wait()
        return self._wide.export(), self._deep.export() if self._deep else None

    def adopt(self, wide: WideWeights, deep: DeepWeights | None) -> None:
        self._wide.adopt(wide)
        if self._deep and deep:
            self._deep.adopt(deep)
        self._fresh = 0

    def state(self) -> State:
        self._beside.wait()
        deep = self._deep.state() if self._deep else {}
        return {"wide": self._wide.state(), "deep": deep, "fresh": self._fresh, "time": self._time}

    def restore(self, state: State) -> None:
        self._wide.restore(state["wide"])
        if self._deep:
            self._deep.restore(state["deep"])
        self._fresh, self._time = state["fresh"], state["time"]

    def _absorb(self, rows: Rows, effort: _Effort) -> None:
        size = max(_PIECE, len(self._wide.memory) // 5)
        for picks in np.array_split(np.arange(len(rows)), -(-len(rows) // size)):
            piece = rows.take(picks)
            before = self._wide.absorb(piece)
            if self._deep:
                self._beside.run(self._deep.judge, piece, before)
            self._fresh += len(piece)
            if self._fresh >= max(effort.share * len(self._wide.memory), _PIECE / 2):
                self._refit(effort)

    def _refit(self, effort: _Effort) -> None:
        fresh, self._fresh = self._fresh, 0
        if not self._wide.memory:
            return
        logits = self._wide.refit()
        draws = int(min(effort.replays * fresh, max(fresh, _MOST_DRAWS)))
        self._replay(self._wide.memory.whole()[0], logits, draws)

    def _replay(self, rows: Rows, logits: Floats, draws: int) -> None:
        if self._deep:
            self._beside.wait()  # or copies of the memory would pile up behind a slow network
            self._beside.run(self._deep.learn, rows, logits, draws)
