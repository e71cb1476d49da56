"""With several ranks, rank 0 lends the model of clicks to others, as it has enough other work.

    rank 0 --lessons--> last rank: the regression --spells--> the rank before: the network --+
      ^                                                                                      |
      +------------------------------------- predictions ------------------------------------+

With two ranks, or another model than `hybrid-bayes`, the last rank has all of it. The model gets
the same lessons in the same order, so it ends up as it would have on rank 0.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.process_group import ProcessGroup
from adbandit.core.stored import checkpoint
from adbandit.core.stored.checkpoint import State
from adbandit.training.bayes import BayesModel
from adbandit.training.bayes.residual import Residual
from adbandit.training.bayes.spells import Spell
from adbandit.training.model import Model, teach
from adbandit.training.rows import Rows

_AHEAD = 3  # batches that the borrower may be behind; a spell of the network takes several


def borrowers(size: int) -> tuple[int, int]:
    """The ranks of the regression and of the network."""
    return size - 1, size - 2 if size > 2 else size - 1


class Loan:
    """All that is done to the model of clicks goes through this, lent or not."""

    def __init__(
        self, process_group: ProcessGroup, make: Callable[[], Model], rng: np.random.Generator
    ) -> None:
        """`make` gives an untrained model, which draws on `rng`."""
        self._group, self._make, self._rng = process_group, make, rng
        self._regression, self._network = borrowers(process_group.size)
        self._model: Model | None = None
        self._lent = self._borrower_has_it = False
        self._lessons: list[State] = []
        self._asked: deque[Callable[[Floats], None] | None] = deque()
        """For each prediction that is to come, who wants it."""
        self._thread = ThreadPoolExecutor(1, "model")  # so that the borrower misses no collective
        self._working: deque[Future[list[State]]] = deque()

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
        """A collective, in which each rank passes on what it has done."""
        group = self._group
        if group.size == 1:
            return
        while self._working and (len(self._working) > most_behind or self._working[0].done()):
            self._lessons += self._working.popleft().result()
        parts: list[list[State]] = [[] for _ in range(group.size)]
        for lesson in self._lessons:
            onward = self._network if group.rank else self._regression
            parts[0 if "rates" in lesson else onward].append(lesson)
        self._lessons, found = [], list(chain.from_iterable(group.all_to_all(parts)))
        if not group.rank:
            for answer in found:
                if then := self._asked.popleft():
                    then(answer["rates"])
        elif found:
            work = self._work if group.rank == self._regression else self._work_network
            self._working.append(self._thread.submit(work, found))

    def take_back(self) -> None:
        """A collective, after which rank 0's model has had every lesson."""
        rank = self._group.rank
        if self._group.size == 1 or not self._group.broadcast(self._lent):
            return
        for _ in range(3):  # once round
            self.exchange(most_behind=0)
        own = self._state() if rank == self._regression else b""
        if rank == self._network and (apart := self._apart()) and apart.network:
            own = checkpoint.dump(apart.network.state())
        if found := self._group.gather(own):
            self._lent = False
            self._restore(found[self._regression])
            if (apart := self._apart()) and apart.network:
                apart.network.take_back(checkpoint.load(found[self._network]))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _apart(self) -> BayesModel | None:
        """The model, if its network has a rank of its own."""
        model, own = self._model, self._network != self._regression
        return model if own and isinstance(model, BayesModel) and model.network else None

    def _work(self, lessons: list[State]) -> list[State]:
        onward: list[State] = []

        def pass_on(spell: Spell) -> None:
            onward.append({"spell": spell})

        for lesson in lessons:
            if apart := self._apart():
                apart.pass_on = pass_on
            match lesson:
                case {"restore": state}:
                    self._restore(state)
                    onward += [lesson] if self._apart() else []
                case {"renumber": moves}:
                    self.model.renumber(*moves)
                case {"teach": rows}:
                    teach(self.model, Rows.from_state(rows))
                case {"predict": rows} if apart:
                    onward.append(lesson | {"wide": apart.wide_logits(Rows.from_state(rows))})
                case {"predict": rows}:
                    onward.append({"rates": self.model.predict(Rows.from_state(rows))})
        return onward

    def _work_network(self, lessons: list[State]) -> list[State]:
        onward: list[State] = []
        for lesson in lessons:
            match lesson, self._apart():
                case {"restore": state}, _:
                    self._restore(state)
                case {"spell": spell}, BayesModel(network=Residual() as network):
                    network.learn(spell)
                case {"predict": rows, "wide": logits}, BayesModel() as model:
                    onward.append({"rates": model.rates(Rows.from_state(rows), logits)})
        return onward

    def _state(self) -> bytes:
        # As a checkpoint, since a generator's state has numbers too long for MessagePack.
        state = {"model": self.model.state(), "rng": self._rng.bit_generator.state}
        return checkpoint.dump(state)

    def _restore(self, data: bytes) -> None:
        state, self._model = checkpoint.load(data), self._make()
        self._model.restore(state["model"])
        self._rng.bit_generator.state = state["rng"]
