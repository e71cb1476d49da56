"""`blr` and `hybrid-bayes` as a `Model`: the regression, and for the second a network on top."""

import numpy as np
import torch

from adbandit.core.arrays import Floats, Ints, sigmoid
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights, WideWeights
from adbandit.training.bayes.regression import Regression
from adbandit.training.bayes.residual import Residual
from adbandit.training.bayes.unlearning import unlearn
from adbandit.training.rows import Rows


class BayesModel:
    def __init__(
        self, arm: ArmSettings, rng: np.random.Generator, device: torch.device, period: float = 0.0
    ) -> None:
        """`period` is the regression's."""
        self._wide, self._rng = Regression(arm, period), rng
        self._deep = Residual(arm, rng, device) if arm.has_dropout else None
        if self._deep:
            self._wide.after_round = self._deep.train

    def partial_fit(self, rows: Rows) -> None:
        self._wide.partial_fit(rows)

    def unlearn(self, rows: Rows) -> None:
        unlearn(self._wide, rows, self._rng)

    def learn_final(self, rows: Rows, epoch: int, total: int) -> None:
        """Each row counts once in the posterior; further epochs only train the network."""
        if not epoch:
            self._wide.partial_fit(rows)
        elif self._deep:
            self._deep.learn(self._wide, rows, len(rows))

    def end_source(self) -> None:
        self._wide.end_source()

    def predict(self, rows: Rows) -> Floats:
        wide = self._wide.posterior(rows)[0]
        return sigmoid(wide + (self._deep.logits(rows) if self._deep else 0))

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        self._wide.renumber(contexts, ads)

    def export(self) -> tuple[WideWeights, DeepWeights | None]:
        return self._wide.export(), self._deep.export() if self._deep else None

    def adopt(self, wide: WideWeights, deep: DeepWeights | None) -> None:
        self._wide.adopt(wide)
        if self._deep and deep:
            self._deep.adopt(deep)

    def state(self) -> State:
        return {"wide": self._wide.state(), "deep": self._deep.state() if self._deep else {}}

    def restore(self, state: State) -> None:
        self._wide.restore(state["wide"])
        if self._deep:
            self._deep.restore(state["deep"])
