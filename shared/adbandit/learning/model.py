"""What the learner needs of a model."""

from typing import Protocol

import numpy as np
import torch

from adbandit.arrays import Floats
from adbandit.config import ArmSettings
from adbandit.errors import ConfigError
from adbandit.learning.background import Background
from adbandit.learning.bayes import BayesModel
from adbandit.learning.rows import Rows
from adbandit.learning.state import State
from adbandit.learning.wide_deep import WideDeepModel
from adbandit.snapshot import DeepWeights, WideWeights


class Model(Protocol):
    def learn(self, rows: Rows, now: float) -> None:
        """Learn rows of the stream. `now` is the log's time."""

    def learn_final(self, rows: Rows, epoch: int) -> None:
        """Learn rows of a file, whose labels are final. `epoch` counts from 0."""

    def settle(self, thoroughly: bool = False) -> None:
        """Finish the work that can wait until the model is about to be published."""

    def predict(self, rows: Rows) -> Floats:
        """Click rates, as the ranker computes them from `export`."""

    def export(self) -> tuple[WideWeights, DeepWeights | None]: ...

    def adopt(self, wide: WideWeights, deep: DeepWeights | None) -> None:
        """Go on from a snapshot of the same shape, forgetting all that was learnt besides."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def make_model(
    arm: ArmSettings, rng: np.random.Generator, device: str, beside: Background
) -> Model:
    if arm.bayesian:
        return BayesModel(arm, rng, _device(device), beside)
    return WideDeepModel(arm, rng, _device(device))


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise ConfigError(f"trainer.device: cannot use {name!r}: {cause}") from None
