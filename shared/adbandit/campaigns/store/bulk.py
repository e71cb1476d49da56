"""Reading and writing thousands of rows at once.

PostgreSQL gets each column as one parameter. Its driver is slow with many, and slower to write an
array than msgspec is to write JSON.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from operator import add as plus
from typing import Any

import msgspec
from sqlalchemy import Connection, Table

_KEYS_AT_ONCE = 900  # an old SQLite takes no more parameters
_BINARY, _JSON = "unnest(%b::bytea[])", "json_array_elements_text(%s::json)"
_TYPES = {str: "text", int: "bigint", float: "float8", bytes: "bytea"}


def upsert(
    db: Connection,
    table: Table,
    rows: Sequence[tuple[Any, ...]],
    add: bool = False,
    unless_same: str | None = None,
) -> None:
    """Where a row's key is there already, replace its other columns, or `add` to them.

    A row has the table's columns in order. No two may have the same key. A stored row stays as it
    is if the column `unless_same` would not change.
    """
    if not rows:
        return
    statement = _upsert(db.dialect.name, table, add)
    if unless_same:
        statement += f' WHERE {table.name}."{unless_same}" != excluded."{unless_same}"'
    if db.dialect.name == "sqlite":
        db.exec_driver_sql(statement, list(rows))
    else:
        db.exec_driver_sql(statement, tuple(map(_parameter, zip(*rows, strict=True))))


class Sums:
    """Amounts by key, to be added to a table's."""

    def __init__(self) -> None:
        self._rows: dict[tuple[Any, ...], tuple[float, ...]] = {}

    def add(self, key: tuple[Any, ...], amounts: tuple[float, ...]) -> None:
        known = self._rows.get(key)
        self._rows[key] = tuple(map(plus, known, amounts)) if known else amounts

    def add_to(self, db: Connection, table: Table) -> None:
        upsert(db, table, [key + amounts for key, amounts in self._rows.items()], add=True)


def look_up(db: Connection, table: Table, keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    """The `key` and `value` of those that are there."""
    found = f'SELECT "key", "value" FROM {table.name} WHERE "key"'
    if db.dialect.name == "sqlite":
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            part = tuple(keys[start : start + _KEYS_AT_ONCE])
            yield from db.exec_driver_sql(f"{found} IN ({','.join('?' * len(part))})", part).all()
    elif keys:
        # The limit keeps the planner to the index, whatever its statistics say.
        each = f"LATERAL ({found} = asked LIMIT 1) AS one"
        query = f"SELECT one.* FROM {_BINARY} AS asked, {each}"
        yield from db.exec_driver_sql(query, (list(keys),)).all()


def _parameter(column: Sequence[Any]) -> list[bytes] | str:
    return list(column) if isinstance(column[0], bytes) else msgspec.json.encode(column).decode()


@cache
def _upsert(dialect: str, table: Table, add: bool) -> str:
    columns = {f'"{column.name}"': column for column in table.columns}
    names = ", ".join(columns)
    if dialect == "sqlite":
        rows = f"VALUES ({', '.join('?' * len(columns))})"
    else:
        types = {name: _TYPES[column.type.python_type] for name, column in columns.items()}
        values = ", ".join(f"{name}::{kind}" for name, kind in types.items())
        arrays = ", ".join(_BINARY if kind == "bytea" else _JSON for kind in types.values())
        rows = f"SELECT {values} FROM ROWS FROM ({arrays}) AS given ({names})"
    keys = [name for name, column in columns.items() if column.primary_key]
    new = "{0} = {1}.{0} + excluded.{0}" if add else "{0} = excluded.{0}"
    changes = ", ".join(new.format(name, table.name) for name in columns if name not in keys)
    conflict = f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"
    return f"INSERT INTO {table.name} ({names}) {rows} {conflict}"
