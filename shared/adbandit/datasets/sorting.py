"""Putting a log's rows in another order, on disk. Several workers each get every n-th batch."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Ints
from adbandit.core.process_group import ProcessGroup
from adbandit.datasets.database import DuckDB
from adbandit.datasets.sharing import exchanged


class SortedRows:
    def __init__(
        self,
        parts: Iterable[tuple[range, pa.Table] | None],
        order: Ints,
        batch_rows: int,
        database: DuckDB,
        process_group: ProcessGroup,
    ) -> None:
        """Each worker gives as many `parts`: rows with their old places, which `order` lists."""
        self.order, self._batch_rows = order, batch_rows
        self._database, self._process_group = database, process_group
        self._path, spool = database.scratch(), database.scratch()
        with ExitStack() as stack:
            file = None
            for rows in self._own(parts):
                file = file or stack.enter_context(pa.ipc.new_stream(str(spool), rows.schema))
                file.write_table(rows, batch_rows)
        if file:
            with pa.OSFile(str(spool)) as data:
                rows = database.open(rows=pa.ipc.open_stream(data)).sql("FROM rows ORDER BY place")
                rows.write_parquet(str(self._path), row_group_size=batch_rows)
            spool.unlink()

    def places(self, start: int, stop: int) -> Ints:
        """Of this worker's rows."""
        places = np.arange(start, min(stop, len(self.order)))
        return places.compress(self._owners(places) == self._process_group.rank)

    def between(self, start: int, stop: int) -> Iterator[pa.Table]:
        """This worker's rows."""
        if self._path.exists():
            file = self._database.open().read_parquet(str(self._path))
            wanted = file.filter(f"place >= {start} AND place < {stop}")
            for batch in wanted.to_arrow_reader(self._batch_rows):
                yield pa.table(batch).drop_columns("place")

    def _own(self, parts: Iterable[tuple[range, pa.Table] | None]) -> Iterator[pa.Table]:
        """The rows that this worker is sent, with their new places."""
        size, places = self._process_group.size, np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        for part in parts:
            shares = [None] * size
            if part:
                own = places[part[0].start : part[0].stop]
                rows, owners = part[1].append_column("place", pa.array(own)), self._owners(own)
                shares = [rows.filter(owners == rank) for rank in range(size)]
            yield from filter(None, exchanged(self._process_group, shares))

    def _owners(self, places: Ints) -> Ints:
        return places // self._batch_rows % self._process_group.size
