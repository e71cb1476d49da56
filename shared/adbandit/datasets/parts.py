"""A log's rows in the order in which they are learnt, in parts that workers hand to each other."""

from collections.abc import Iterator, Sequence
from itertools import cycle, starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from adbandit.core.arrays import Array, Ints
from adbandit.core.outcomes import Outcomes
from adbandit.datasets.blocks import Block, StoredBlock
from adbandit.datasets.objects import places
from adbandit.datasets.reader import Reader, as_outcomes
from adbandit.datasets.sharing import handed
from adbandit.datasets.sorting import sort_rows


class _Part(NamedTuple):
    """Rows that are learnt one after another, and that one worker holds."""

    span: range
    path: Path | None
    """None where it is another worker's."""
    block: StoredBlock | None = None
    """None for sorted rows, which are in Parquet."""


class Parts:
    """All workers make it, and call `deal`, together. The other calls give a worker's own rows."""

    def __init__(self, reader: Reader, unsorted: bool) -> None:
        self._reader, table = reader, reader.table
        self._database, self._group = table.database, table.process_group
        self.order: Ints | slice = slice(None)
        """For each row, its place among the files' impressions."""
        self._parts = [_Part(reader.spans[one.first], one.path, one) for one in table.stored()]
        if unsorted:
            self._sort()

    def batches(self, start: int, stop: int) -> Iterator[Outcomes]:
        """One for each part, with features by column."""
        return (rows for rows, _ in self.between(start, stop, by_column=True))

    def between(
        self, start: int, stop: int, by_column: bool = False, most: int = 2**62
    ) -> Iterator[tuple[Outcomes, Array]]:
        """At `most` so many rows at a time, with their column `extra`."""
        for part, span in self._held(start, stop):
            table, sides = self._read(part, span, by_column)
            rows, extra = as_outcomes(table, **sides), table["extra"].to_numpy()
            for first in range(0, len(rows), most):
                yield rows.between(first, first + most), extra[first : first + most]

    def places(self, start: int, stop: int) -> Ints:
        """Among all rows, of those that `between` gives."""
        spans = (np.arange(span.start, span.stop) for _, span in self._held(start, stop))
        return np.concatenate([np.zeros(0, int), *spans])

    def deal(self, wanted: Array, ranks: Sequence[int]) -> None:
        """Hand the parts that have any `wanted` row to these workers, one to each in turn."""
        turns = cycle(ranks)
        for n, part in enumerate(self._parts):
            if wanted[part.span.start : part.span.stop].any():
                path = handed(self._group, part.path, next(turns), self._database.scratch())
                self._parts[n] = part._replace(path=path)

    def _sort(self) -> None:
        self.order = order = self._reader.by_time()
        places = np.empty(len(order), int)
        places[order] = np.arange(len(order))

        def placed(block: Block) -> pa.Table:
            span = self._reader.spans[block.first]
            own = pa.array(places[span.start : span.stop])
            return self._reader.table_of(*self._reader.counted(block)).append_column("place", own)

        tables = (block and placed(block) for block in self._reader.table.rounds())
        self._parts = list(starmap(_Part, sort_rows(tables, self._database, self._group)))

    def _held(self, start: int, stop: int) -> Iterator[tuple[_Part, range]]:
        """This worker's parts, with the places that each has between these."""
        for part in self._parts:
            span = range(max(part.span.start, start), min(part.span.stop, stop))
            if part.path and span:
                yield part, span

    def _read(self, part: _Part, span: range, by_column: bool) -> tuple[pa.Table, dict[str, Array]]:
        skipped = span.start - part.span.start
        if part.block is None:
            return pq.ParquetFile(part.path).read(use_threads=False).slice(skipped, len(span)), {}
        whole, counts = self._reader.counted(part.block._replace(path=part.path).load())
        block = whole.take(skipped + np.arange(len(span)))
        sides = self._reader.features(block) if by_column else {}
        table = self._reader.table_of(
            block, counts.slice(skipped, len(span)), features=not by_column
        )
        return table, {side: places(one, len(span)) for side, one in sides.items()}
