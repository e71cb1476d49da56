"""`blr` and `hybrid-bayes`, and when they can afford a refit (docs/model.md, "The budget")."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from adbandit.arrays import Floats, Ints, sigmoid
from adbandit.checkpoint import State
from adbandit.config import ArmSettings
from adbandit.learning.bayes.regression import Regression
from adbandit.learning.bayes.replica import Evidence, Loan
from adbandit.learning.bayes.residual import Residual
from adbandit.learning.rows import Rows
from adbandit.snapshot import DeepWeights, WideWeights

_FEWEST_NEW = 1024  # rows between refits, unless a model is to be published
_PIECE = 2048  # rows of a file that are absorbed at once, unless a fifth of the memory is more
_MOST_DRAWS = 30_000  # rows that the network replays at a refit
LONG_FILE = 300_000  # rows; a longer file is learnt as a stream is
_LONGEST_WAIT = 2500  # new rows, after which a model is not published without a refit
_CHEAP = 3000  # rows in the memory, up to which a refit costs next to nothing
_THOROUGH = 4  # refits; each moves the priors one step
_PLENTY = 4096  # rows at once
_STREAM_DRAWS = 0.3  # of the network for each row, where they are plenty
_GROWTH, _LONGEST_RUN = 1.0, 200_000  # a stream's priors are fitted when it has grown by either
_SHARED_FROM = 200_000  # rows; a younger model changes too quickly for workers to go on apart
_LOAN_SHARE, _LONGEST_LOAN = 0.25, 250_000  # of the rows so far; rows for each worker
_NETWORK_ROWS = 300_000  # past so many, the leader's network draws for ever fewer of all rows,
_LEAST_DRAWN = 0.3  # down to this share of them


class _Effort(NamedTuple):
    share: float
    """A refit is due when this share of the memory is new."""
    replays: float
    """Rows that the network replays for each new one."""


_FROM_FILE, _PUBLISHING = _Effort(0.15, 6), _Effort(0.08, 12)


class BayesModel:
    def __init__(
        self, arm: ArmSettings, rng: np.random.Generator, device: torch.device, steady: bool = False
    ) -> None:
        self._wide, self._remembers = Regression(arm, rng, steady), arm.replay_rows > 0
        self._deep = Residual(arm, rng, device) if arm.has_dropout else None
        self._fresh = self._seen = self._fitted = self._from_files = 0
        """Rows since the last refit, in all, at the last fit of the priors, and of short files."""
        self._time: float | None = None
        self._owed = 0
        """Refits, whether or not enough rows are new."""

    def learn(self, rows: Rows, now: float) -> None:
        if self._time is not None:
            self._wide.age(min(max(now - self._time, 0), 86400))
        self._time = now
        self._stream(rows)

    def unlearn(self, rows: Rows) -> None:
        self._owed = max(self._owed, _THOROUGH if self._wide.unlearn(rows) else 1)

    def learn_final(self, rows: Rows, epoch: int, total: int) -> None:
        """Each row counts once in the posterior; further epochs only train the network."""
        if epoch:
            if self._deep:
                self._deep.learn(rows, self._wide.logits(rows), len(rows))
        elif total > LONG_FILE:
            self._stream(rows)
            self._fresh = 0  # after so many rows a refit gains nothing
        else:
            self._from_files += len(rows)
            for piece in _pieces(rows, max(_PIECE, len(self._wide.memory) // 5)):
                self._absorb(piece)
                if self._fresh >= max(_FROM_FILE.share * len(self._wide.memory), _FEWEST_NEW):
                    self._refit(_FROM_FILE)

    @property
    def can_lend(self) -> bool:
        return self._remembers and min(self._seen, self._wide.exposures) >= _SHARED_FROM

    @property
    def room(self) -> int:
        return self._wide.memory.room

    def lend(self, workers: int) -> tuple[Loan, int]:
        """Also after how many rows in all the workers should `merge`."""
        return self._wide.lend(), int(min(_LOAN_SHARE * self._seen, _LONGEST_LOAN * workers))

    def merge(self, evidence: Sequence[Evidence], recent: Rows | None) -> None:
        if count := sum(one.rows for one in evidence):
            self._wide.merge(evidence)
            self._seen, self._fresh = self._seen + count, self._fresh + count
            if recent:
                self._fit_priors(recent)

    def train_network(self, rows: Rows, logits: Floats, each: float) -> None:
        """On the leader's rows, one in `each`, which a replica has learnt."""
        if self._deep:
            self._deep.judge(rows, logits, each)
            share = float(np.clip(_NETWORK_ROWS / self._seen, _LEAST_DRAWN, 1))
            self._draw(rows, logits, each * share)

    def demand_exactness(self) -> None:
        """In the filter each weight of a row claims the same evidence, so a few rows overshoot."""
        self._owed = max(self._owed, 1)

    def settle(self, thoroughly: bool = False) -> None:
        if self._owed == _THOROUGH:  # the network has learnt those rows too
            self._fresh = max(self._fresh, min(len(self._wide.memory), _LONGEST_WAIT))
        for _ in range(_THOROUGH if thoroughly and self._from_files else self._owed):
            self._refit(_PUBLISHING)
        self._owed = 0
        size = len(self._wide.memory)
        if self._fresh >= (20 if size <= _CHEAP else min(_PUBLISHING.share * size, _LONGEST_WAIT)):
            self._refit(_PUBLISHING)

    def predict(self, rows: Rows) -> Floats:
        return sigmoid(self._wide.logits(rows) + (self._deep.logits(rows) if self._deep else 0))

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        self._wide.renumber(contexts, ads)

    def export(self) -> tuple[WideWeights, DeepWeights | None]:
        return self._wide.export(), self._deep.export() if self._deep else None

    def adopt(self, wide: WideWeights, deep: DeepWeights | None) -> None:
        self._wide.adopt(wide)
        if self._deep and deep:
            self._deep.adopt(deep)
        self._seen = self._fitted = _LONGEST_RUN  # its priors are fitted already

    def state(self) -> State:
        parts = {"wide": self._wide.state(), "deep": self._deep.state() if self._deep else {}}
        counts = {"fresh": self._fresh, "seen": self._seen, "fitted": self._fitted}
        return parts | counts | {"time": self._time, "owed": self._owed}

    def restore(self, state: State) -> None:
        self._wide.restore(state["wide"])
        if self._deep:
            self._deep.restore(state["deep"])
        self._fresh, self._time, self._owed = state["fresh"], state["time"], state.get("owed", 0)
        self._seen, self._fitted = (
            state.get(n, len(self._wide.memory)) for n in ("seen", "fitted")
        )

    def _stream(self, rows: Rows) -> None:
        """No refit, so the cost of a row is fixed."""
        logits = []
        for piece in _pieces(rows, max(_PIECE, self._seen // 4)):
            logits.append(self._absorb(piece))
            if self._wide.memory:
                self._fit_priors(piece)
        if len(rows) >= _PLENTY:
            self._draw(rows, np.concatenate(logits))

    def _fit_priors(self, recent: Rows) -> None:
        if self._seen >= self._fitted + min(max(_GROWTH * self._fitted, _FEWEST_NEW), _LONGEST_RUN):
            self._wide.fit_priors(recent)
            self._fitted = self._seen

    def _draw(self, rows: Rows, logits: Floats, times: float = 1) -> None:
        if deep := self._deep:
            draws = times * len(rows) * _STREAM_DRAWS * deep.cheapness * deep.promise
            deep.learn(rows, logits, int(draws), brief=True)

    def _absorb(self, rows: Rows) -> Floats:
        before = self._wide.absorb(rows)
        if self._deep:
            self._deep.judge(rows, before)
        self._fresh, self._seen = self._fresh + len(rows), self._seen + len(rows)
        return before

    def _refit(self, effort: _Effort) -> None:
        fresh, self._fresh, self._fitted = self._fresh, 0, self._seen
        if not self._wide.memory:
            return
        logits = self._wide.refit()
        if self._deep:
            draws = min(effort.replays * fresh, _MOST_DRAWS)
            if fresh > _MOST_DRAWS and not self._from_files:  # it has learnt from the stream
                draws *= _STREAM_DRAWS * self._deep.cheapness
            self._deep.learn(self._wide.memory.whole()[0], logits, int(draws))


def _pieces(rows: Rows, most: int) -> Iterator[Rows]:
    ends = np.linspace(0, len(rows), -(-len(rows) // most) + 1).astype(int).tolist()
    return (rows.between(start, stop) for start, stop in pairwise(ends))
