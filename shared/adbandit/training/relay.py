"""Learning a file on several ranks, just as one rank would learn it.

    ranks that encode --batches--> rank 0: the regression --spells--> last rank: the network

Only the regression needs the rows one after another. It has a thread of its own, so that it never
waits for a message.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeAlias

from adbandit.core.process_group import ProcessGroup
from adbandit.core.stored import checkpoint
from adbandit.core.stored.checkpoint import State
from adbandit.training.bayes import BayesModel
from adbandit.training.bayes.residual import Residual
from adbandit.training.bayes.spells import Spell
from adbandit.training.model import Model
from adbandit.training.rows import unpack

Batch: TypeAlias = list[State]
"""Packed rows, for one model or more."""
_AHEAD = 3  # batches that may wait for the regression


class Relay:
    def __init__(self, process_group: ProcessGroup, model: Model) -> None:
        self._group, self._last = process_group, process_group.size - 1
        self._spells = deque[Spell]()
        self._bayes = model if isinstance(model, BayesModel) else None
        self._network = self._bayes.network if self._bayes else None

    def run(
        self, batches: Iterator[Batch], learn: Callable[..., None], learnt: Callable[[int], None]
    ) -> None:
        """A collective, in which rank 0 learns all ranks' batches, one of each in turn.

        `learn` gets a batch as `Rows`, and then `learnt` the size of the first of those.
        """
        if self._group.size == 1:
            for batch in batches:
                learn(*(parts := list(map(unpack, batch))))
                learnt(len(parts[0]))
        elif self._bayes and (network := self._network):
            if state := self._hand_over(network, 0, self._last):
                network.restore(state)
            self._bayes.pass_on = self._spells.append
            self._learn_all(batches, learn, learnt)
            self._bayes.pass_on = None
            self._step([])
            if state := self._hand_over(network, self._last, 0):
                network.take_back(state)
        else:
            self._learn_all(batches, learn, learnt)

    def _learn_all(
        self, batches: Iterator[Batch], learn: Callable[..., None], learnt: Callable[[int], None]
    ) -> None:
        waiting: deque[tuple[Future[None], int]] = deque()

        def catch_up(most_behind: int) -> None:
            while waiting and (len(waiting) > most_behind or waiting[0][0].done()):
                work, rows = waiting.popleft()
                work.result()
                learnt(rows)

        with ThreadPoolExecutor(1, "regression") as thread:
            while any(found := self._step(list(islice(batches, 1)))):
                for batch in () if self._group.rank else chain.from_iterable(found):
                    parts = list(map(unpack, batch))
                    waiting.append((thread.submit(learn, *parts), len(parts[0])))
                    catch_up(_AHEAD)
            catch_up(0)

    def _step(self, own: list[Batch]) -> list[Any]:
        """Rank 0 gets each rank's batches, and the others their number.

        The last rank also gets the spells that were drawn since the last step, and learns them.
        """
        spells = [self._spells.popleft() for _ in range(len(self._spells))]
        told: list[Any] = [(own, []), *[(len(own), [])] * (self._last - 1), (len(own), spells)]
        found = self._group.all_to_all(told)
        for spell in found[0][1]:
            assert self._network
            self._network.learn(spell)
        return [batches for batches, _ in found]

    def _hand_over(self, network: Residual, source: int, target: int) -> State | None:
        """The `target` gets the state of the source's network."""
        group = self._group
        data = checkpoint.dump(network.state()) if group.rank == source else None
        sent = group.all_to_all([data if rank == target else None for rank in range(group.size)])
        return checkpoint.load(found) if (found := sent[source]) else None
