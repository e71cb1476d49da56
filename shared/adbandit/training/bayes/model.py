"""`blr` and `hybrid-bayes` as a `Model`: the regression, and for the second a network on top."""

import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from adbandit.core.arrays import Floats, Ints, sigmoid
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights, WideWeights
from adbandit.training.bayes.regression import Regression
from adbandit.training.bayes.residual import Residual
from adbandit.training.bayes.spells import Spell
from adbandit.training.bayes.unlearning import unlearn
from adbandit.training.rows import MOMENT, Rows


class BayesModel:
    def __init__(
        self, arm: ArmSettings, rng: np.random.Generator, device: str, period: float = MOMENT
    ) -> None:
        """`period` is the regression's."""
        self._wide, self._rng = Regression(arm, period), rng
        self.network = Residual(arm, rng, device) if arm.has_dropout else None
        self.pass_on: Callable[[Spell], None] | None = None
        """If set, it gets the network's spells, for another rank to learn."""
        # Not a bound method, as that cycle would keep a replaced model's tables alive.
        self._wide.after_round = partial(BayesModel._after_round, weakref.proxy(self))

    def partial_fit(self, rows: Rows) -> None:
        self._wide.partial_fit(rows)

    def unlearn(self, rows: Rows) -> None:
        unlearn(self._wide, rows, self._rng)

    def learn_final(self, rows: Rows, epoch: int, total: int) -> None:
        """Each row counts once in the posterior; further epochs only train the network."""
        if not epoch:
            self._wide.partial_fit(rows)
        elif self.network:
            (self.pass_on or self.network.learn)(self.network.spell(self._wide, rows, len(rows)))

    def end_source(self) -> None:
        self._wide.end_source()

    def predict(self, rows: Rows) -> Floats:
        return self.rates(rows, self.wide_logits(rows))

    def wide_logits(self, rows: Rows) -> Floats:
        return self._wide.posterior(rows)[0]

    def rates(self, rows: Rows, wide_logits: Floats) -> Floats:
        return sigmoid(wide_logits + (self.network.logits(rows) if self.network else 0))

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        self._wide.renumber(contexts, ads)

    def export(self) -> tuple[WideWeights, DeepWeights | None]:
        return self._wide.export(), self.network.export() if self.network else None

    def adopt(self, wide: WideWeights, deep: DeepWeights | None) -> None:
        self._wide.adopt(wide)
        if self.network and deep:
            self.network.adopt(deep)

    def state(self) -> State:
        return {"wide": self._wide.state(), "deep": self.network.state() if self.network else {}}

    def restore(self, state: State) -> None:
        self._wide.restore(state["wide"])
        if self.network:
            self.network.restore(state["deep"])

    def _after_round(self, wide: Regression, fresh: int) -> None:
        if self.network and (spell := self.network.spell_after_round(wide, fresh)):
            (self.pass_on or self.network.learn)(spell)
