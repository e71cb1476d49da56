"""Dealing the work of learning among workers (docs/model.md, "Several workers").

Each worker encodes its own rows. While data is scarce the leader learns them all, exactly as it
would alone. Once it is plenty each also runs the filter, on a copy, and their evidence is added up.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.features import Encoder, EncoderState
from adbandit.learning.bayes import BayesModel
from adbandit.learning.bayes.replica import Evidence, Loan, Replica
from adbandit.learning.inputs import Inputs
from adbandit.learning.model import Model
from adbandit.learning.rows import RowEncoder, Rows
from adbandit.outcomes import Outcomes
from adbandit.team import Team
from adbandit.withheld import Kept, Withheld

Learn = Callable[[Rows], None]


class _Picks(NamedTuple):
    """Rows that a worker has kept, with the counts that are to be learnt of them."""

    places: Ints
    exposure: Floats
    clicks: Floats


class _Helper:
    def __init__(self, team: Team, kept: Kept) -> None:
        self._team, self._kept = team, kept
        self._filtered: Callable[[], object] = tuple
        self.encoder: RowEncoder | None = None
        self.replica: Replica | None = None

    def encode_by(self, state: EncoderState) -> None:
        self.encoder = RowEncoder(Encoder(state))

    def borrow(self, loan: Loan | None) -> None:
        self.replica = loan and Replica(loan)

    def work(
        self, part: Outcomes | _Picks | None, offset: float, own: Callable[[Rows], None] | None
    ) -> tuple[Rows | None, Array]:
        """The rows, unless it has learnt them; and which cannot be read."""
        if part is None:
            return None, np.zeros(0, bool)
        if isinstance(part, _Picks):
            part = replace(self._kept.take(part.places), exposure=part.exposure, clicks=part.clicks)
        assert self.encoder is not None
        rows, bad = self.encoder.encode(part, part.exposure, offset)
        rows = rows.take(np.flatnonzero(~bad)) if bad.any() else rows
        if len(rows) and self.replica:
            self._filtered()
            if own:
                own(rows)
            else:
                self._filtered = self._team.in_a_lull(partial(self.replica.absorb, rows))
        return rows if len(rows) and not self.replica else None, bad

    def repay(self) -> Evidence:
        assert self.replica is not None
        self._filtered()
        evidence, self.replica = self.replica.evidence(), None
        return evidence


class Sharing:
    def __init__(self, withheld: Withheld) -> None:
        self._withheld, self._size = withheld, withheld.team.size
        self._helpers = withheld.team.make(_Helper, withheld.team, withheld.kept)
        self._encoder: EncoderState | None = None
        self._lender: tuple[BayesModel, Learn] | None = None
        self._newest: deque[Rows] = deque()
        """The leader's last rows wait, to fill the model's memory when the loan has ended."""
        self._lent_for, self._each = 0, 1.0

    def learn_withheld(self, model: Model, inputs: Inputs, rows: Outcomes, learn: Learn) -> Array:
        """Returns which rows cannot be read."""
        shares, bad = self._withheld.by_worker(rows), np.zeros(len(rows), bool)
        parts = [
            _Picks(places, rows.exposure[own], rows.clicks[own]) if len(own) else None
            for own, places in shares
        ]
        for (own, _), found in zip(shares, self.learn(model, inputs, parts, learn), strict=True):
            bad[own] = found
        return bad

    def learn(
        self,
        model: Model | None,
        inputs: Inputs,
        parts: Sequence[Outcomes | _Picks | None],
        learn: Learn,
        offset: float = 0.0,
    ) -> list[Array]:
        """A part for each of the first workers. Without a `model`, all rows go to `learn`."""
        if inputs.encoder is not self._encoder:
            self._helpers.each(_Helper.encode_by, inputs.encoder)
            self._encoder, self._helpers.own.encoder = inputs.encoder, inputs.rows
        if self._size > 1 and not self._lender and isinstance(model, BayesModel) and model.can_lend:
            self._lender = model, learn
            self._lend(model)
        sizes = [len(part.clicks) if part else 0 for part in parts]
        self._each = sum(sizes) / max(sizes[0], 1)
        calls = [(part, offset, None) for part in [*parts, *[None] * self._size][1 : self._size]]
        answers = self._helpers.deal(_Helper.work, [(parts[0], offset, self._absorb), *calls])
        for rows in (rows for rows, _ in answers if rows):
            learn(rows)
        self._lent_for -= sum(sizes)
        if self._lender and self._lent_for <= 0:
            self._merge(self._lender[0])
            self._lend(self._lender[0])
        return [bad for _, bad in answers]

    def finish(self) -> None:
        """Afterwards the model has learnt every row, and may be used in any way."""
        if self._lender:
            (model, learn), self._lender = self._lender, None
            self._merge(model)
            while self._newest:
                learn(self._newest.popleft())

    def abandon(self) -> None:
        if self._lender:
            self._lender, self._newest = None, deque()
            self._helpers.each(_Helper.borrow, None)

    def close(self) -> None:
        self._helpers.close()

    def _lend(self, model: BayesModel) -> None:
        loan, self._lent_for = model.lend(self._size)
        self._helpers.each(_Helper.borrow, loan)

    def _merge(self, model: BayesModel) -> None:
        model.merge(self._helpers.each(_Helper.repay), self._newest[-1] if self._newest else None)

    def _absorb(self, rows: Rows) -> None:
        assert self._lender and self._helpers.own.replica
        model, replica = self._lender[0], self._helpers.own.replica
        self._newest.append(rows)
        while sum(map(len, self._newest)) - len(self._newest[0]) >= model.room:
            oldest = self._newest.popleft()
            model.train_network(oldest, replica.absorb(oldest), self._each)
