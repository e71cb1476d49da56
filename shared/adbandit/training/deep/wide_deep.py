"""`wide-deep` and the paper's `hybrid`: both parts trained together by gradient descent."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy.special import logit

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import ArmSettings
from adbandit.core.stored.checkpoint import State
from adbandit.model.features.tokens import MOST_FIELDS
from adbandit.model.snapshot import START_LOGIT, DeepWeights, WideWeights
from adbandit.ranking.scores import mean_rate
from adbandit.training.deep.losses import fake_negative_slopes, log_loss_slopes
from adbandit.training.deep.network import DeepNetwork
from adbandit.training.deep.tables import EmbeddingTable, Uses
from adbandit.training.rows import Rows
from adbandit.training.totals import AdTotals, is_large

Slopes: TypeAlias = Callable[[Floats, Floats, Floats], Floats]
_WIDE_RATE = 3.0  # over the embeddings' rate
_SMALLEST_BATCH, _LARGEST_BATCH = 64, 256
_DRAWS = 100_000  # from a file of counts


class WideDeepModel:
    def __init__(self, arm: ArmSettings, rng: np.random.Generator, device: str) -> None:
        self._bits, self._rng = arm.hash_bits, rng
        self._deep = DeepNetwork(arm, rng, device)
        zeros = np.zeros((1 << self._bits, 1), np.float32)
        self._wide = EmbeddingTable(zeros, arm.learning_rate * _WIDE_RATE, 1.0)
        self._totals = AdTotals(self._bits)

    def partial_fit(self, rows: Rows) -> None:
        self._totals.add(rows)
        self._descend(rows, fake_negative_slopes)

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
        self._descend(rows, log_loss_slopes)

    def end_source(self) -> None:
        """Nothing waits, and it knows no time."""

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        """Its weights go by tokens alone, and gradient descent soon replaces stale ones."""

    def predict(self, rows: Rows) -> Floats:
        logits = self._wide_logits(rows, self._uses(rows)) + self._deep.logits(rows)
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

    def _uses(self, rows: Rows) -> list[Uses]:
        return [self._wide.uses(side) for side in (rows.contexts, rows.ads)]

    def _wide_logits(self, rows: Rows, uses: list[Uses]) -> Floats:
        contexts, ads = map(self._wide.sums, uses)
        return np.asarray((contexts + ads)[:, 0] + (rows.offsets + START_LOGIT))

    def _descend(self, rows: Rows, loss: Slopes) -> None:
        size = min(max(len(rows) // 16, _SMALLEST_BATCH), _LARGEST_BATCH)
        for picks in np.array_split(self._rng.permutation(len(rows)), -(-len(rows) // size)):
            self._step(rows.take(picks), loss)

    def _step(self, rows: Rows, loss: Slopes) -> None:
        wide = self._wide_logits(rows, uses := self._uses(rows))
        labels, kept = (rows.exposures, rows.clicks), self._deep.draw_mask(len(rows))
        slopes = self._deep.step(rows, lambda deep: loss(wide + deep, *labels), kept)
        for own in uses:
            self._wide.step(own, slopes[:, None])
