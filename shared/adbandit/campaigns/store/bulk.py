"""Reading and writing thousands of rows at once.

PostgreSQL gets each column as one JSON array, as its driver is slow with many parameters.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import Connection, Table

_KEYS_AT_ONCE = 900  # an old SQLite takes no more parameters
_ARRAY = "json_array_elements_text(%s::json)"
_FROM_TEXT = {str: "{}", int: "{}::bigint", float: "{}::float8", bytes: "decode({}, 'base64')"}


def upsert(
    db: Connection, table: Table, rows: Sequence[tuple[Any, ...]], add: bool = False
) -> None:
    """Where a row's key is there already, replace its other columns, or `add` to them.

    A row has the table's columns in order. No two may have the same key.
    """
    if not rows:
        return
    statement = _upsert(db.dialect.name, table, add)
    if db.dialect.name == "sqlite":
        db.exec_driver_sql(statement, list(rows))
    else:
        db.exec_driver_sql(statement, tuple(map(_json, zip(*rows, strict=True))))


def look_up(db: Connection, table: Table, keys: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    """The `key` and `value` of those that are there."""
    found = f'SELECT "key", "value" FROM {table.name} WHERE "key"'
    if db.dialect.name == "sqlite":
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            part = tuple(keys[start : start + _KEYS_AT_ONCE])
            yield from db.exec_driver_sql(f"{found} IN ({','.join('?' * len(part))})", part).all()
    elif keys:
        # The limit keeps the planner to the index, whatever its statistics say.
        each = f"LATERAL ({found} = decode(asked, 'base64') LIMIT 1) AS one"
        query = f"SELECT one.* FROM {_ARRAY} AS asked, {each}"
        yield from db.exec_driver_sql(query, (_json(keys),)).all()


def _json(values: Sequence[Any]) -> str:
    return msgspec.json.encode(values).decode()


@cache
def _upsert(dialect: str, table: Table, add: bool) -> str:
    columns = {f'"{column.name}"': column for column in table.columns}
    names = ", ".join(columns)
    if dialect == "sqlite":
        rows = f"VALUES ({', '.join('?' * len(columns))})"
    else:
        values = (_FROM_TEXT[c.type.python_type].format(name) for name, c in columns.items())
        arrays = ", ".join([_ARRAY] * len(columns))
        rows = f"SELECT {', '.join(values)} FROM ROWS FROM ({arrays}) AS given ({names})"
    keys = [name for name, column in columns.items() if column.primary_key]
    new = "{0} = {1}.{0} + excluded.{0}" if add else "{0} = excluded.{0}"
    changes = ", ".join(new.format(name, table.name) for name in columns if name not in keys)
    conflict = f"ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {changes}"
    return f"INSERT INTO {table.name} ({names}) {rows} {conflict}"
