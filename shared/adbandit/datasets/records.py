"""JSON Lines and Parquet, whose values have types already. Nested objects become `a.b` columns."""

import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from adbandit.core.arrays import Array
from adbandit.core.config.text import fold
from adbandit.datasets.database import DuckDB
from adbandit.datasets.source import FileError, SourceFile

_MOST_KEYS, _MOST_CELLS = 2_000, 2_000_000
_AS_TEXT = ("context", "features")  # warehouses keep an object that has no schema as JSON text


def json_objects(
    source: SourceFile, database: DuckDB, text: str, line: int
) -> tuple[Array, pa.Array]:
    """The numbers and the objects of some whole lines, the first of which is `line`."""
    rows = pc.utf8_trim_whitespace(pc.split_pattern([text[:-1]], "\n").flatten())
    filled = np.asarray(pc.not_equal(rows, ""))
    rows, lines = rows.filter(filled), line + np.flatnonzero(filled)
    valid = _each(database, "json_valid(text)", rows).to_numpy(False)
    if (wrong := ~valid | ~np.asarray(pc.starts_with(rows, "{"))).any():
        cause = "not one JSON object on one line"
        if valid[wrong.argmax()]:
            cause = 'should be a JSON object, as in {"click": 1}'
        raise FileError(f"{source.at(lines[wrong.argmax()])}: {cause}")
    return lines, rows


def parquet_batches(source: SourceFile) -> Iterator[tuple[pa.RecordBatch, float]]:
    """With the share that has been read."""
    try:
        with source.data() as data, ExitStack() as stack:
            if not isinstance(getattr(data, "raw", None), io.FileIO):  # it is read from its end
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(data, copy)
                data = copy
            file = pq.ParquetFile(data, buffer_size=1 << 16, pre_buffer=False)
            about, done = file.metadata, 0
            size = min(_MOST_CELLS // max(about.num_columns, 1), 2**15)
            for batch in file.iter_batches(size, use_threads=False):
                yield batch, (done := done + len(batch)) / about.num_rows
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{source.path} is no Parquet file, or is damaged: {error}") from None


def typed_columns(
    table: pa.Table, source: SourceFile, database: DuckDB, ignored: Sequence[str] = ()
) -> dict[str, pa.Array]:
    found: dict[str, pa.Array] = {}
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            values = _each(database, "to_json(text)::VARCHAR", _readable(column, name))
        except (duckdb.Error, pa.ArrowException) as error:
            if fold(name) not in map(fold, ignored):
                cause = f"cannot be read ({error}); mend it, or leave it out with --ignore"
                raise FileError(f"{source.path}: column {name!r} {cause}") from None
            values = pa.nulls(len(column), pa.string())
        found |= spread(name, values, source, database)
    return found


def spread(
    name: str, values: pa.Array, source: SourceFile, database: DuckDB
) -> Iterator[tuple[str, pa.Array]]:
    """The columns in one of JSON values."""
    if name in _AS_TEXT:
        inner = (
            "CASE WHEN text ^@ '\"{' AND json_valid(text ->> '$') THEN text ->> '$' ELSE text END"
        )
        values = _each(database, inner, values)
    objects = pc.starts_with(values, "{")
    if not pc.any(objects).as_py() or source.is_verbatim(name):
        yield name, values
        return
    others, values = pc.if_else(objects, None, values), pc.if_else(objects, values, "{}")
    if pc.any(pc.not_equal(others, "null")).as_py():
        yield name, others
    values = values.fill_null("{}")
    keys = _each(database, "json_keys(text)", values).flatten().unique().to_pylist()
    if len(keys) > _MOST_KEYS:
        raise FileError(f"{source.path}: over {_MOST_KEYS:,} different keys; use a list for a set")
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
    cells = _each(database, "json_extract(text, ?)::VARCHAR[]", values, pointers) if keys else None
    for n, key in enumerate(keys):
        inner = f"{name}.{key}" if name else key.strip() or "Unnamed: 0"
        yield from spread(inner, pc.list_element(cells, n), source, database)


def _readable(column: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    if pa.types.is_decimal256(column.type):
        with suppress(pa.ArrowInvalid):  # a float would round a long id
            return column.cast(pa.int64())
    if pa.types.is_float32(column.type) or pa.types.is_decimal256(column.type):
        return column.cast(pa.string()).cast(pa.float64())  # by its digits, so 0.1 stays 0.1
    try:
        return column.cast(_plain(column.type))
    except pa.ArrowInvalid:
        if fold(name).endswith("id"):  # only an id may be any bytes
            return column
        raise


def _plain(kind: pa.DataType) -> pa.DataType:
    """Older writers, such as Impala, store text as bytes."""
    if pa.types.is_map(kind):
        return pa.map_(_plain(kind.key_type), _plain(kind.item_type))
    if inner := getattr(kind, "value_type", None):
        return _plain(inner) if pa.types.is_dictionary(kind) else pa.large_list(_plain(inner))
    if pa.types.is_float16(kind) or pa.types.is_decimal256(kind):
        return pa.float64()
    return pa.string() if "binary" in str(kind).partition("<")[0] else kind


def _each(database: DuckDB, expression: str, texts: pa.Array, *parameters: object) -> pa.Array:
    query = f"SELECT {expression} FROM cells"
    return database.run(query, *parameters, cells=pa.table({"text": texts}))[0].combine_chunks()
