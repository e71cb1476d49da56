"""DuckDB, with a temporary folder for what does not fit in memory.

Users' names, paths and cells reach it as parameters or as data, never as SQL.
"""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

_BATCH_ROWS = 2**18
_SETTINGS: dict[str, Any] = {
    "memory_limit": "600MB",
    "threads": 1,  # more would cost more CPU time in all, and learning takes one anyway
    "autoinstall_known_extensions": False,
}


class DuckDB:
    def __init__(self) -> None:
        self._folder, self._numbers = Path(tempfile.mkdtemp(prefix="adbandit-")), count()
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._root = duckdb.connect(config=_SETTINGS | {"temp_directory": str(self.scratch())})
        self._root.sql("SET GLOBAL TimeZone = 'UTC'")
        self._shared, self._views = self.open(), dict[str, Path]()

    def scratch(self) -> Path:
        """A new path, which lasts as long as this does."""
        return self._folder / str(next(self._numbers))

    def run(self, sql: str, *parameters: object, **tables: object) -> pa.Table:
        """Each keyword names Arrow data for the query. A statement with no result gives None."""
        for name, table in tables.items():
            self._shared.register(name, table)
        try:
            result = self._shared.sql(sql, params=parameters or None)
            return None if result is None else result.to_arrow_table()
        finally:
            for name in tables:
                self._shared.unregister(name)

    def one(self, sql: str) -> tuple[Any, ...]:
        """The first row."""
        return next(iter(self._shared.sql(sql).limit(1).fetchall()), ())

    def saved(self, sql: str) -> Path:
        """As `run`, but the result is in a file, for `mapped`."""
        batches = self._shared.sql(sql).to_arrow_reader(_BATCH_ROWS)
        return self._written(batches.schema, batches)

    def create(self, name: str, columns: str, parts: Iterator[pa.Table], fixed: bool) -> None:
        """A table of these SQL `columns`, from at least one part.

        If it is `fixed`, it is only a view of a file, which costs a third as much.
        """
        if not fixed:
            self.run(f"CREATE TABLE {name} ({columns})")
            for part in parts:
                self.run(f"INSERT INTO {name} FROM part", part=part)
            return
        first = next(parts)
        self._views[name] = path = self._written(first.schema, chain([first], parts))
        self._shared.register(f"{name}_file", mapped(path))
        typed = zip(first.column_names, map(str.split, columns.split(",")), strict=True)
        casts = ", ".join(f"{own}::{kind} AS {wanted}" for own, (wanted, kind) in typed)
        self.run(f"CREATE VIEW {name} AS SELECT {casts} FROM {name}_file")

    def drop(self, name: str) -> None:
        """If it exists."""
        if path := self._views.pop(name, None):
            self.run(f"DROP VIEW {name}")
            self._shared.unregister(f"{name}_file")
            path.unlink()
        else:
            self.run(f"DROP TABLE IF EXISTS {name}")

    def open(self, **tables: object) -> duckdb.DuckDBPyConnection:
        """For a result that is read bit by bit, beside other queries."""
        cursor = self._root.cursor()
        cursor.sql("SET enable_progress_bar = false")
        for name, table in tables.items():
            cursor.register(name, table)
        return cursor

    def _written(self, schema: pa.Schema, parts: Iterable[pa.Table | pa.RecordBatch]) -> Path:
        with pa.ipc.new_file(str(path := self.scratch()), schema) as file:
            for part in parts:
                file.write(part)
        return path


def mapped(path: Path) -> pa.Table:
    """An Arrow file. Only what is read takes memory, and only while it is in use."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()
