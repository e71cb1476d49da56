"""`wide-deep` and the paper's `hybrid`: both parts trained together by gradient descent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.features.tokens import MOST_FIELDS
from adbandit.model.snapshot import START_LOGIT, DeepWeights, WideWeights
from adbandit.ranking.scores import mean_rate
from adbandit.training.deep.losses import fake_negative_loss, log_loss
from adbandit.training.deep.network import DeepNetwork
from adbandit.training.deep.tables import EmbeddingTable
from adbandit.training.rows import Rows
from adbandit.training.totals import AdTotals, is_large

_WIDE_RATE = 3.0  # over the embeddings' rate
_SMALLEST_BATCH, _LARGEST_BATCH = 64, 256
_DRAWS = 100_000  # from a file of counts


class WideDeepModel:
    def __init__(self, arm: ArmSettings, rng: np.random.Generator, device: torch.device) -> None:
        self._bits, self._rng = arm.hash_bits, rng
        self._deep = DeepNetwork(arm, rng, device)
        zeros = np.zeros((1 << self._bits, 1), np.float32)
        self._wide = EmbeddingTable(zeros, arm.learning_rate * _WIDE_RATE, 1.0, device)
        self._totals = AdTotals(self._bits)

    def partial_fit(self, rows: Rows) -> None:
        self._totals.add(rows)
        self._descend(rows, fake_negative_loss)

    @torch.no_grad()
    def unlearn(self, rows: Rows) -> None:
        """Steps cannot be retraced, so each ad's own weight goes where the rest would put it."""
        ads, excess, (shown, clicks) = self._totals.take_back(rows)
        places, usual = ads.searchsorted(rows.id_buckets(self._bits)), 1 + np.exp(-START_LOGIT)
        now = np.bincount(places, logit(self.predict(rows))) / np.bincount(places)
        honest = logit(((clicks + 1) / (shown + usual)).clip(max=0.99))
        shifts = np.where(is_large(excess, clicks), honest - now, -excess / (clicks + 1))
        self._wide.weights[ads, 0] += shifts

    def learn_final(self, rows: Rows, epoch: int, total: int) -> None:
        if not epoch:
            self._totals.add(rows)
        if (exposure := rows.exposures.sum(dtype=float)) > len(rows):
            # A row of counts would be one huge step, so its impressions are drawn one by one.
            draws = int(min(exposure, max(_DRAWS * len(rows) / total, 4 * len(rows))))
            rows = rows.take(
                self._rng.choice(len(rows), draws, p=rows.exposures.astype(float) / exposure)
            )
            rows = replace(
                rows, exposures=np.ones(draws, np.float32), clicks=rows.clicks / rows.exposures
            )
        self._descend(rows, log_loss)

    def end_source(self) -> None:
        """Nothing waits, and it knows no time."""

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        """Its weights go by tokens alone, and gradient descent soon replaces stale ones."""

    @torch.no_grad()
    def predict(self, rows: Rows) -> Floats:
        logits = self._logits(rows, dropout=False).cpu().numpy()
        return mean_rate(logits, self._deep.dropout_variance(rows))

    def export(self) -> tuple[WideWeights, DeepWeights]:
        weights = self._wide.weights[:, 0]
        buckets = np.flatnonzero(weights != 0).astype(np.int32)
        scales = np.broadcast_to(np.float32(1), (MOST_FIELDS, MOST_FIELDS))
        means = weights[buckets]
        wide = WideWeights(
            self._bits, False, scales, buckets, means, np.zeros_like(means), self._totals.export()
        )
        return wide, self._deep.export()

    def adopt(self, wide: WideWeights, deep: DeepWeights | None) -> None:
        assert deep is not None
        weights = np.zeros((1 << self._bits, 1), np.float32)
        weights[wide.buckets, 0] = wide.means
        self._wide.adopt(weights)
        self._totals.adopt(wide.totals)
        self._deep.adopt(deep)

    def state(self) -> State:
        return {
            "wide": self._wide.state(),
            "deep": self._deep.state(),
            "totals": self._totals.state(),
        }

    def restore(self, state: State) -> None:
        self._wide.restore(state["wide"])
        self._deep.restore(state["deep"])
        self._totals.restore(state["totals"])

    def _logits(self, rows: Rows, dropout: bool) -> Tensor:
        wide = (self._wide(rows.contexts) + self._wide(rows.ads))[:, 0]
        return (
            wide + self._deep.logits(rows, dropout) + self._deep.tensor(rows.offsets + START_LOGIT)
        )

    def _descend(self, rows: Rows, loss: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
        size = min(max(len(rows) // 16, _SMALLEST_BATCH), _LARGEST_BATCH)
        for picks in np.array_split(self._rng.permutation(len(rows)), -(-len(rows) // size)):
            batch = rows.take(picks)
            labels = self._deep.tensor(batch.exposures), self._deep.tensor(batch.clicks)
            self._deep.step(loss(self._logits(batch, dropout=True), *labels))
            self._wide.step()
