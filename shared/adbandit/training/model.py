"""The `Model` protocol, and making the model that an arm's settings name."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import ArmSettings
from adbandit.core.errors import ConfigError
from adbandit.core.stored.checkpoint import State
from adbandit.model.snapshot import DeepWeights, Snapshot, WideWeights
from adbandit.training.bayes import BayesModel
from adbandit.training.bayes.weights import DAY
from adbandit.training.deep.wide_deep import WideDeepModel
from adbandit.training.rows import Rows


class Model(Protocol):
    def partial_fit(self, rows: Rows) -> None:
        """Learn rows of the stream, which are in the order of their times."""

    def unlearn(self, rows: Rows) -> None:
        """Take back rows that were learnt. Their counts are positive."""

    def learn_final(self, rows: Rows, epoch: int, total: int) -> None:
        """Learn some of a file's `total` rows, whose labels are final. `epoch` counts from 0."""

    def end_source(self) -> None:
        """A file begins or ends here, and its times have nothing to do with the stream's."""

    def predict(self, rows: Rows) -> Floats:
        """Click rates, as the ranker computes them from `export`."""

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        """The fields of each side have new numbers. What was learnt of those now GONE is void."""

    def export(self) -> tuple[WideWeights, DeepWeights | None]: ...

    def adopt(self, wide: WideWeights, deep: DeepWeights | None) -> None:
        """Go on from a snapshot of the same shape, forgetting all that was learnt besides."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def teach(model: Model, rows: Rows) -> None:
    """Rows with negative counts are taken back, once the others are learnt."""
    back = (rows.exposures < 0) | (rows.clicks < 0)
    if not back.all():
        model.partial_fit((rows.take(np.flatnonzero(~back)) if back.any() else rows).in_order())
    if back.any():
        rows = rows.take(np.flatnonzero(back))
        model.unlearn(replace(rows, exposures=-rows.exposures, clicks=-rows.clicks))


def make_model(arm: ArmSettings, rng: np.random.Generator, device: str) -> Model:
    if arm.bayesian:
        return BayesModel(arm, rng, _device(device))
    return WideDeepModel(arm, rng, _device(device))


def model_of(snapshot: Snapshot) -> Model:
    """On the CPU, in whatever shape the snapshot has."""
    shape: dict[str, object] = {"model": snapshot.model, "hash_bits": snapshot.wide.bits}
    arm = ArmSettings().model_copy(update=shape)
    if deep := snapshot.deep:
        sizes = [len(bias) for bias in deep.biases[:-1]]
        shape = {"hidden": sizes[:-1], "head_units": sizes[-1], "dropout": deep.dropout}
        arm = arm.model_copy(update=shape if arm.has_dropout else {"hidden": sizes})
    model = make_model(arm, np.random.default_rng(0), "cpu")
    model.adopt(snapshot.wide, snapshot.deep)
    return model


def make_conversion_model(arm: ArmSettings, rng: np.random.Generator) -> Model:
    # Conversions are often reported once a day, which must not look like drift.
    return BayesModel(arm.as_regression, rng, "cpu", period=DAY)


def _device(name: str) -> str:
    if name in ("auto", "cpu"):  # the steps are small, and no GPU has been shown to be faster
        return "cpu"
    if cause := _fault(name):
        raise ConfigError(f"trainer.device: cannot use {name!r}: {cause}")
    return name


def _fault(name: str) -> str | None:
    """Why the device cannot compute, if it cannot.

    torch calls a GPU available, and allocates on it, even where it has no kernels for it. Those
    fail only when they run, and may report it only when a result is copied back.
    """
    import torch

    try:
        ones = torch.ones(2, 2, device=name)
        (ones @ ones).relu().sum().item()
    except Exception as error:  # its type depends on the device and on the release of torch
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
