"""Sending `Outcomes` to the leader without their bulky columns.

The leader mostly needs only the counts. Ids and features stay with the worker that read them,
and are fetched for the few rows that need them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from adbandit.core.arrays import Array, Ints
from adbandit.core.outcomes import Outcomes
from adbandit.core.workers.process_group import ProcessGroup

_MANY = 1024  # rows for each worker; fewer travel whole, and are learnt as a single trainer would
_ROW_BITS = 32
_BULKY = ("request_id", "context", "ad")
_SENT_AS_FLAGS = ("user_id", "offers")
_FLAGS = np.array([None, True])
_REPEATED = ("ad_id", "arm", "split")


class _Slim(Outcomes):
    """Becomes plain `Outcomes`, without the bulky columns, on its way to the leader."""

    def __reduce__(self) -> tuple[Any, ...]:
        columns: dict[str, Any] = vars(self) | dict.fromkeys(_BULKY)
        columns |= {name: columns[name].astype(bool) for name in _SENT_AS_FLAGS}
        for name in _REPEATED:
            values = columns[name].tolist()
            numbers = {one: i for i, one in enumerate(set(values))}
            columns[name] = list(numbers), np.fromiter(map(numbers.get, values), np.int32)
        return _arrived, (columns,)


def _arrived(columns: dict[str, Any]) -> Outcomes:
    columns |= dict.fromkeys(_BULKY, np.full(len(columns["key"]), None))
    columns |= {name: _FLAGS.take(columns[name]) for name in _SENT_AS_FLAGS}
    for name in _REPEATED:
        columns[name] = np.array(columns[name][0], object).take(columns[name][1])
    return Outcomes(**columns)


class Kept:
    """A worker's side: its last batch, whole."""

    def __init__(self, process_group: ProcessGroup) -> None:
        self._rank, self._alone = process_group.rank, process_group.size == 1
        self._part = process_group.size * process_group.shares[process_group.rank]
        self._rows: Outcomes | None = None

    def withhold(self, rows: Outcomes) -> Outcomes:
        if self._alone or len(rows) < _MANY * self._part:
            return rows
        self._rows = rows
        places: Array = (self._rank + 1 << _ROW_BITS) + np.arange(len(rows))
        return _Slim(**vars(rows) | {"place": places})

    def take(self, rows: Ints) -> Outcomes:
        assert self._rows is not None
        return self._rows.take(rows)

    def bulk(self, rows: Ints, names: tuple[str, ...]) -> list[Array]:
        return [getattr(self._rows, name)[rows] for name in names] if len(rows) else []


class Withheld:
    """The leader's side. A batch's rows can be fetched until the join yields the next batch."""

    def __init__(self, process_group: ProcessGroup) -> None:
        self.process_group, self.kept = process_group, process_group.make(Kept, process_group)

    def by_worker(self, rows: Outcomes) -> list[tuple[Ints, Ints]]:
        """For each worker: which of these rows it holds, and their indices in its batch."""
        owners, places = np.divmod(rows.place.astype(np.int64), 1 << _ROW_BITS)
        found = (np.flatnonzero(owners == rank + 1) for rank in range(self.process_group.size))
        return [(own, places[own]) for own in found]

    def fetch(self, rows: Outcomes, offers: bool = False) -> Outcomes:
        """These rows, with their ids and features filled in."""
        if not rows.place.any():
            return rows
        shards, names = self.by_worker(rows), (*_BULKY, *_SENT_AS_FLAGS[: 1 + offers])
        columns = {name: getattr(rows, name).copy() for name in names}
        found = self.kept.scatter(Kept.bulk, [(places, names) for _, places in shards])
        for (own, _), bulk in zip(shards, found, strict=True):
            for name, values in zip(names, bulk, strict=False):
                columns[name][own] = values
        return replace(rows, place=np.zeros(len(rows), np.int64), **columns)

    def close(self) -> None:
        self.kept.close()
