"""A ground truth fitted to real clicks, as in the thesis (4.2.3 and 4.2.4)."""

import numpy as np
import torch
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from adbandit.core.arrays import Floats
from adbandit.core.errors import ConfigError
from adbandit.simulation.posteriors import POSTERIORS
from adbandit.simulation.posteriors.base import Posterior
from adbandit.simulation.posteriors.settings import ResearchSettings
from adbandit.simulation.world import TruthKind

INPUTS = 4096
_DEEP = ResearchSettings(hidden=[130], dropout=0.2, learning_rate=1e-3, batch_size=64)
_DEEP_ROWS = 150_000  # the thesis gives no epochs: as many as show it about this many rows
_CHUNK = 4096


def fit_truth(kind: TruthKind, rows: csr_array, clicks: Floats) -> Posterior:
    """The same for every seed. Linear is logistic regression with lambda = 1."""
    if not 0 < clicks.sum() < len(clicks):
        raise ConfigError("a ground truth needs both clicks and non-clicks to be fitted to")
    make = POSTERIORS["laplace" if kind == "linear" else "dropout"]
    model = make(rows.shape[1], _DEEP, torch.Generator().manual_seed(0))
    with threadpool_limits(1):
        model.learn(rows, clicks, epochs=int(np.clip(round(_DEEP_ROWS / len(clicks)), 1, 20)))
    return model


def probabilities(truth: Posterior, rows: csr_array) -> Floats:
    parts = [truth.predict(rows[i : i + _CHUNK]) for i in range(0, rows.shape[0], _CHUNK)]
    return np.concatenate(parts).astype(float)
