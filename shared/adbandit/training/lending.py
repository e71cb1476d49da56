"""With several ranks, rank 0 lends the model of clicks to the last one, to halve its own work.

The model has the same lessons in the same order, so it ends up as it would have on rank 0.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.process_group import ProcessGroup
from adbandit.core.stored import checkpoint
from adbandit.core.stored.checkpoint import State
from adbandit.training.model import Model, teach
from adbandit.training.rows import Rows

_AHEAD = 3  # batches that the borrower may be behind; a spell of the network takes several


class Loan:
    """All that is done to the model of clicks goes through this, lent or not."""

    def __init__(
        self, process_group: ProcessGroup, make: Callable[[], Model], rng: np.random.Generator
    ) -> None:
        """`make` gives an untrained model, which draws on `rng`."""
        self._group, self._make, self._rng = process_group, make, rng
        self._borrower = process_group.size - 1
        self._model: Model | None = None
        self._lent = self._borrower_has_it = False
        self._lessons: list[State] = []
        self._asked: deque[Callable[[Floats], None] | None] = deque()
        """For each prediction that is to come, who wants it."""
        self._thread = ThreadPoolExecutor(1, "model")  # so that the borrower misses no collective
        self._working: deque[Future[list[Floats]]] = deque()

    @property
    def model(self) -> Model:
        assert self._model is not None and not self._lent, "the model must be taken back first"
        return self._model

    def replace(self, model: Model) -> None:
        """It ends the loan. What the borrower still learns, or predicts, is dropped."""
        unsent = sum("predict" in lesson for lesson in self._lessons)
        self._asked = deque([None] * (len(self._asked) - unsent))
        self._model, self._lessons, self._lent, self._borrower_has_it = model, [], False, False

    def teach(self, rows: Rows) -> None:
        if self._lent:
            self._lessons.append({"teach": rows.state()})
        else:
            self._borrower_has_it = False
            teach(self.model, rows)

    def renumber(self, contexts: Ints, ads: Ints) -> None:
        if self._lent:
            self._lessons.append({"renumber": (contexts, ads)})
        else:
            self._borrower_has_it = False
            self.model.renumber(contexts, ads)

    def predict(self, rows: Rows, then: Callable[[Floats], None]) -> None:
        """`then` gets the rates, as of now: at once, or when the borrower has got that far."""
        if self._lent:
            self._lessons.append({"predict": rows.state()})
            self._asked.append(then)
        else:
            then(self.model.predict(rows))

    def lend(self) -> None:
        """For rank 0. From now on, all ranks must `exchange` after each batch."""
        if self._group.size > 1 and not self._lent:
            if not self._borrower_has_it:
                self._lessons.append({"restore": self._state()})
            self._lent = self._borrower_has_it = True

    def exchange(self, most_behind: int = _AHEAD) -> None:
        """A collective: the lessons go to the borrower, and its predictions come back."""
        if self._group.size == 1:
            return
        parts: list[list[Any]] = [[] for _ in range(self._group.size)]
        while self._working and (len(self._working) > most_behind or self._working[0].done()):
            parts[0] += self._working.popleft().result()
        parts[self._borrower], self._lessons = self._lessons, []
        found = self._group.all_to_all(parts)
        if self._group.rank == self._borrower and found[0]:
            self._working.append(self._thread.submit(self._work, found[0]))
        for rates in [] if self._group.rank else found[self._borrower]:
            if then := self._asked.popleft():
                then(rates)

    def take_back(self) -> None:
        """A collective, after which rank 0's model has had every lesson."""
        if self._group.size == 1 or not self._group.broadcast(self._lent):
            return
        self.exchange()
        self.exchange(most_behind=0)
        found = self._group.gather(self._state() if self._group.rank == self._borrower else b"")
        if found:
            self._restore(found[self._borrower])
            self._lent = False

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _work(self, lessons: list[State]) -> list[Floats]:
        rates = []
        for lesson in lessons:
            match lesson:
                case {"restore": state}:
                    self._restore(state)
                case {"renumber": moves}:
                    self.model.renumber(*moves)
                case {"teach": rows}:
                    teach(self.model, Rows.from_state(rows))
                case {"predict": rows}:
                    rates.append(self.model.predict(Rows.from_state(rows)))
        return rates

    def _state(self) -> bytes:
        # As a checkpoint, since a generator's state has numbers too long for MessagePack.
        state = {"model": self.model.state(), "rng": self._rng.bit_generator.state}
        return checkpoint.dump(state)

    def _restore(self, data: bytes) -> None:
        state, self._model = checkpoint.load(data), self._make()
        self._model.restore(state["model"])
        self._rng.bit_generator.state = state["rng"]
