"""Dealing the work of learning among workers (docs/model.md, "Several workers").

Each worker encodes its own rows. While data is scarce the leader learns them all, exactly as it
would alone. Once it is plenty each also runs the filter, on a copy, and their evidence is added up.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats, Ints
from adbandit.features import Encoder, EncoderState
from adbandit.features.columns import Packed, packed, unpacked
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


class _Sent(Outcomes):
    """A file's rows, of which only what the encoder reads travels."""

    def __reduce__(self) -> tuple[Any, ...]:
        read = {name: vars(self)[name] for name in ("key", "ad_id", "position", "clicks")}
        return _arrived, (read | {"shown": self.exposure}, packed(self.context), packed(self.ad))


def _arrived(read: dict[str, Array], context: Packed, ad: Packed) -> Outcomes:
    return Outcomes.final(**read, context=unpacked(context), ad=unpacked(ad))


class _Helper:
    def __init__(self, team: Team, kept: Kept) -> None:
        self._team, self._kept = team, kept
        self._learning: Callable[[], object] = tuple
        self.encoder: RowEncoder | None = None
        self.replica: Replica | None = None

    def encode_by(self, state: EncoderState) -> None:
        self.encoder = RowEncoder(Encoder(state))

    def borrow(self, loan: Loan | None) -> None:
        self.wait()
        self.replica = loan and Replica(loan, self._team.shares[self._team.rank])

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
            self.start(partial(own or self.replica.absorb, rows))
        return rows if len(rows) and not self.replica else None, bad

    def start(self, learning: Callable[[], object]) -> None:
        """It goes on beside the worker's other work, once the last has ended."""
        self.wait()
        self._learning = self._team.in_a_lull(learning)

    def wait(self) -> None:
        learning, self._learning = self._learning, tuple
        learning()

    def repay(self) -> Evidence:
        assert self.replica is not None
        self.wait()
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
        self._lent_for = 0

    def in_rounds(self, batches: Iterator[Outcomes]) -> Iterator[list[Outcomes | None]]:
        """A batch for each worker, except that the leader sits out to keep to its share."""
        shares, owed = self._withheld.team.shares, 0.5
        while True:
            turns, owed = divmod(owed + shares[0] / shares[-1], 1)
            if not (parts := list(islice(batches, self._size - 1 + int(turns)))):
                return
            yield [*parts] if turns else [None, *parts]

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
        if self._size > 1 and not self._lender and isinstance(model, BayesModel):
            self.wait()
            if model.can_lend:
                self._lender = model, learn
                self._lend(model)
        if self._lender:  # the rows that wait are learnt at the time of the last
            self._lender = self._lender[0], learn
        theirs = [_Sent(**vars(part)) if isinstance(part, Outcomes) else part for part in parts[1:]]
        calls = [(part, offset, None) for part in theirs + [None] * (self._size - len(parts))]
        answers = self._helpers.deal(_Helper.work, [(parts[0], offset, self._absorb), *calls])
        for rows in (rows for rows, _ in answers if rows):
            # The other models draw from the learner's random numbers, which need one order.
            if self._size > 1 and isinstance(model, BayesModel):
                self._helpers.own.start(partial(learn, rows))
            else:
                learn(rows)
        self._lent_for -= sum(len(part.clicks) for part in parts if part)
        if self._lender and self._lent_for <= 0:
            self._merge(self._lender[0])
            self._lend(self._lender[0])
        return [bad for _, bad in answers]

    def wait(self) -> None:
        """Afterwards the model may be read, until more rows are dealt."""
        self._helpers.own.wait()

    def finish(self) -> None:
        """Afterwards the model has learnt every row, and may be used in any way."""
        self.wait()
        if self._lender:
            (model, learn), self._lender = self._lender, None
            self._merge(model)
            while self._newest:
                learn(self._newest.popleft())

    def abandon(self) -> None:
        self.wait()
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
            model.train_network(oldest, replica.absorb(oldest), 1 / self._withheld.team.shares[0])
