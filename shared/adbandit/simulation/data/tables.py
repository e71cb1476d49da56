"""The CSV files of a public data set, in a user's own copy."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from adbandit.core.errors import ConfigError


def read_table(data: Path, pattern: str, *layouts: Mapping[str, pa.DataType]) -> pa.Table:
    """`data` is the file, or a folder with one like `pattern`. Its columns are one of `layouts`."""
    path = next(iter(sorted(data.glob(pattern))), data / pattern) if data.is_dir() else data
    if not path.is_file():
        raise ConfigError(f"{path}: no such file")
    quoted, faults = pyarrow.csv.ParseOptions(newlines_in_values=True), []
    for layout in layouts:
        wanted = pyarrow.csv.ConvertOptions(column_types=layout, include_columns=list(layout))
        try:
            table = pyarrow.csv.read_csv(path, parse_options=quoted, convert_options=wanted)
        except (pa.ArrowException, OSError) as error:
            faults.append(error)
            continue
        if not len(table) or any(column.null_count for column in table.columns):
            raise ConfigError(f"{path} has no rows, or lacks a number in one")
        return table.rename_columns(list(layouts[0]))
    raise ConfigError(f"{path} should have the columns {', '.join(layouts[0])}: {faults[0]}")
