"""JSON Lines and Parquet, whose values have types already. Nested objects become `a.b` columns."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from decimal import Decimal
from itertools import islice
from typing import Any

from pydantic_core import from_json

from adbandit.files.source import BLOCK_ROWS, Block, Cell, FileError, Source, open_stream

_MOST_KEYS = 2_000


def read_json_lines(source: Source) -> Iterator[Block]:
    with open_stream(source.path) as stream, stream.text() as text:
        numbered = ((line, row) for line, row in enumerate(text, 1) if row.strip())
        while batch := list(islice(numbered, BLOCK_ROWS)):
            rows = [_object(row, source, line) for line, row in batch]
            lines = [line for line, _ in batch]
            yield Block(source, lines, dict(_spread("", rows, source)), stream.done())


def _object(text: str, source: Source, line: int) -> dict[str, Any]:
    try:
        row = from_json(text.strip().lstrip("\ufeff"))
    except ValueError as error:
        cause = str(error).replace("line 1 column", "character")
        raise FileError(f"{source.at(line)}: not one JSON object on one line ({cause})") from None
    if not isinstance(row, dict):
        raise FileError(f'{source.at(line)}: should be a JSON object, as in {{"click": 1}}')
    return row


def read_parquet(source: Source) -> Iterator[Block]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_stream(source.path) as stream, ExitStack() as stack:
        data = stream.data
        if data is not stream.disk:  # Parquet is read from its end, and gzip cannot seek
            data = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream.data, data)
        try:
            file, done = pq.ParquetFile(data, buffer_size=1 << 16, pre_buffer=False), 0
            for batch in file.iter_batches(BLOCK_ROWS, use_threads=False):
                columns: dict[str, Sequence[Cell]] = {}
                for name, array in zip(batch.schema.names, batch.columns, strict=True):
                    columns.update(_from_arrow(name, array, source))
                lines = range(done + 1, done + len(batch) + 1)
                done += len(batch)
                yield Block(source, lines, columns, done / file.metadata.num_rows)
        except (pa.ArrowException, OSError, OverflowError) as error:
            raise FileError(f"{source.path} is no Parquet file, or is damaged: {error}") from None


def _from_arrow(name: str, array: Any, source: Source) -> Iterator[tuple[str, Sequence[Cell]]]:
    import pyarrow as pa

    if pa.types.is_struct(array.type):
        for field, inner in zip(array.type, array.flatten(), strict=True):
            yield from _from_arrow(f"{name}.{field.name}", inner, source)
        return
    if pa.types.is_float32(array.type):  # through its digits, so that 0.1 stays 0.1
        array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp(array.type.unit)).cast(pa.string())
    elif pa.types.is_date(array.type) or pa.types.is_time(array.type):
        array = array.cast(pa.string())  # Python's own types cannot hold them all
    values = array.to_pylist()
    if pa.types.is_map(array.type):
        values = [dict(pairs or ()) for pairs in values]
    yield from _spread(name, values, source)


def _spread(name: str, values: list[Any], source: Source) -> Iterator[tuple[str, Sequence[Cell]]]:
    if name in ("context", "features"):
        values = [_unpack(value) for value in values]
    types = set(map(type, values))
    if dict not in types:
        yield name, values if types <= {str, int, type(None)} else list(map(_cell, values))
        return
    if types - {dict, type(None)}:
        yield name, [None if isinstance(value, dict) else _cell(value) for value in values]
    rows = [value if isinstance(value, dict) else {} for value in values]
    keys = dict.fromkeys(key for row in rows for key in row)
    if len(keys) > _MOST_KEYS:
        raise FileError(f"{source.path}: over {_MOST_KEYS:,} different keys; use a list for a set")
    for key in keys:
        inner = f"{name}.{key}" if name else str(key).strip() or "Unnamed: 0"
        yield from _spread(inner, [row.get(key) for row in rows], source)


def _unpack(value: object) -> object:
    """Warehouses keep an object that has no schema as JSON text."""
    if isinstance(value, str) and value.startswith("{"):
        try:
            return from_json(value)
        except ValueError:
            pass
    return value


def _cell(value: object) -> Cell:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal):
        value = int(value) if value == value.to_integral_value() else float(value)
    if value is None or isinstance(value, str | int | float):
        return value if value == value else None  # NaN is how data frames write a gap
    if isinstance(value, list):
        return tuple(str(_cell(item)) for item in value if item is not None)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
