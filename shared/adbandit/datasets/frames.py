"""Accepting a data frame or an Arrow table, by writing it to a temporary Parquet file."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from adbandit.datasets.source import FileError


def as_paths(data: Any, path: Path) -> list[Path]:
    """The paths that `data` names; or `path`, to which it is written."""
    if isinstance(data, str | os.PathLike):
        return [Path(data).expanduser()]
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return [Path(one).expanduser() for one in data]
    if hasattr(data, "reset_index"):
        table = _from_pandas(data)
    else:
        data = data.collect() if hasattr(data, "collect") else data  # Polars' lazy frame
        try:
            table = pa.table(data.to_arrow() if hasattr(data, "to_arrow") else data)
        except (TypeError, ValueError) as error:
            raise FileError(f"give a path, or a pandas, Polars or Arrow table: {error}") from None
    try:
        pyarrow.parquet.write_table(table, path)
    except pa.ArrowException as error:
        raise FileError(f"{path} has a column that is no feature's kind: {error}") from None
    return [path]


def _from_pandas(frame: Any) -> pa.Table:
    """An index with a name is a column. What has no type in Arrow, such as intervals, is text."""
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(level=named)
    columns = []
    for _, column in frame.items():
        try:
            pyarrow.parquet.write_table(
                pa.table({"": (array := pa.array(column))})[:1], pa.MockOutputStream()
            )
        except (pa.ArrowException, TypeError):
            array = pa.array(list(map(str, column)), mask=column.isna().to_numpy())
        columns.append(array)
    return pa.table(columns, list(map(str, frame.columns)))
