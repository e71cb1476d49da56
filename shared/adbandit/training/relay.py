"""Learning a file on several ranks, just as one rank would learn it.

    ranks that encode --batches--> rank 0: the regression --spells--> last rank: the network

Only the regression needs the rows one after another. It has a thread of its own, so that it never
waits for a message.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from threading import Event
from typing import Any, Literal, TypeAlias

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
_AHEAD = 2  # batches that the regression has, unpacked


class Relay:
    def __init__(self, process_group: ProcessGroup, model: Model) -> None:
        self._group, self._last = process_group, process_group.size - 1
        self._spells, self._news = deque[Spell](), Event()
        """`_news`: the regression has drawn a spell, or finished a batch."""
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
            return
        network = self._network
        if network and (state := self._hand_over(network, 0, self._last)):
            network.restore(state)
        if self._group.rank:
            self._follow(batches)
        else:
            self._lead(batches, learn, learnt)
        if network and (state := self._hand_over(network, self._last, 0)):
            network.take_back(state)

    def _lead(
        self, batches: Iterator[Batch], learn: Callable[..., None], learnt: Callable[[int], None]
    ) -> None:
        held, more = deque[Batch](), True
        waiting: deque[tuple[Future[None], int]] = deque()
        with ThreadPoolExecutor(1, "regression") as thread, self._passing_spells():
            while more or waiting or held:
                self._news.clear()
                if waiting and waiting[0][0].done():
                    work, rows = waiting.popleft()
                    work.result()
                    learnt(rows)
                elif held and len(waiting) < _AHEAD:
                    parts = list(map(unpack, held.popleft()))
                    waiting.append((work := thread.submit(learn, *parts), len(parts[0])))
                    work.add_done_callback(lambda _: self._news.set())
                elif more and not held:
                    self._order("send")
                    held.extend(chain.from_iterable(self._group.gather(list(islice(batches, 1)))))
                    more = bool(held)
                elif self._spells:
                    self._order("wait")
                else:
                    self._news.wait()
        self._order("end")

    def _follow(self, batches: Iterator[Batch]) -> None:
        """It has a batch at hand before rank 0 asks for one."""
        own, order = list(islice(batches, 1)), ""
        while order != "end":
            order, spells = self._group.scatter(list[Any]())
            if order == "send":
                self._group.gather(own)
                own = list(islice(batches, 1))
            for spell in spells:
                assert self._network
                self._network.learn(spell)

    def _order(self, order: Literal["send", "wait", "end"]) -> None:
        """The last rank also gets the spells that were drawn since the last order."""
        spells = [self._spells.popleft() for _ in range(len(self._spells))]
        self._group.scatter([*[(order, list[Spell]())] * self._last, (order, spells)])

    @contextmanager
    def _passing_spells(self) -> Iterator[None]:
        def pass_on(spell: Spell) -> None:
            self._spells.append(spell)
            self._news.set()

        if self._bayes:
            self._bayes.pass_on = pass_on
        yield
        if self._bayes:
            self._bayes.pass_on = None

    def _hand_over(self, network: Residual, source: int, target: int) -> State | None:
        """The `target` gets the state of the source's network."""
        group = self._group
        data = checkpoint.dump(network.state()) if group.rank == source else None
        sent = group.all_to_all([data if rank == target else None for rank in range(group.size)])
        return checkpoint.load(found) if (found := sent[source]) else None
