"""Putting a log's rows in another order, on disk. Several workers each sort every n-th batch."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from adbandit.core.arrays import Ints
from adbandit.core.process_group import ProcessGroup
from adbandit.datasets.database import DuckDB
from adbandit.datasets.sharing import exchanged

BATCH_ROWS = 10_000


def sort_rows(
    tables: Iterable[pa.Table | None], database: DuckDB, process_group: ProcessGroup
) -> list[tuple[range, Path | None]]:
    """By their column `place`. Every worker gives as many `tables`.

    Returns each batch's places, with its Parquet file if this worker has it.
    """
    spool, own = database.scratch(), dict[int, Path]()
    with ExitStack() as stack:
        file = None
        for rows in _received(tables, process_group):
            file = file or stack.enter_context(pa.ipc.new_stream(str(spool), rows.schema))
            file.write_table(rows, BATCH_ROWS)
    spans = []
    for span, rows in _batches(spool, database) if file else ():
        own[span.start] = path = database.scratch()
        pq.write_table(rows, path, use_dictionary=False, write_statistics=False)
        spans.append((span.start, span.stop))
    spans = sorted((a, b) for theirs in process_group.all_gather(spans) for a, b in theirs)
    return [(range(start, stop), own.get(start)) for start, stop in spans]


def _received(tables: Iterable[pa.Table | None], process_group: ProcessGroup) -> Iterator[pa.Table]:
    """The rows of this worker's batches, from all workers."""
    size = process_group.size
    for rows in tables:
        shares = [None] * size
        if rows:
            owners = _batch_numbers(rows) % size
            shares = [rows.filter(owners == rank) for rank in range(size)]
        yield from filter(None, exchanged(process_group, shares))


def _batches(spool: Path, database: DuckDB) -> Iterator[tuple[range, pa.Table]]:
    with pa.OSFile(str(spool)) as file:
        ordered = database.open(rows=pa.ipc.open_stream(file)).sql("FROM rows ORDER BY place")
        for rows in map(pa.table, ordered.to_arrow_reader(BATCH_ROWS)):
            cuts = np.flatnonzero(np.diff(_batch_numbers(rows), prepend=-1, append=-1))
            for start, stop in pairwise(cuts.tolist()):
                first = rows["place"][start].as_py()
                yield range(first, first + stop - start), rows[start:stop].drop_columns("place")
    spool.unlink()


def _batch_numbers(rows: pa.Table) -> Ints:
    return np.asarray(rows["place"].to_numpy() // BATCH_ROWS)
