"""Data frames and Arrow tables, which reach the readers as Parquet files."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from adbandit.files.source import FileError


def as_paths(data: Any, path: Path) -> list[Path]:
    """The paths that `data` names; or `path`, to which it is written."""
    if isinstance(data, str | os.PathLike):
        return [Path(data).expanduser()]
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return [Path(one).expanduser() for one in data]
    try:
        if hasattr(data, "reset_index"):  # pandas: an index with a name is a column
            table = pa.Table.from_pandas(
                data.reset_index(drop=not any(data.index.names)), preserve_index=False
            )
        else:
            table = pa.table(data.collect() if hasattr(data, "collect") else data)
        pyarrow.parquet.write_table(table, path)
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = "; ".join(map(str, error.args))
        raise FileError(f"give a path, or a pandas, Polars or Arrow table: {cause}") from None
    return [path]
