"""Each row's features as a request would have them: as JSON objects, by column, or as a hash."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from adbandit.core.arrays import Array, Ints
from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import values
from adbandit.datasets.database import DuckDB
from adbandit.datasets.profile import Profile
from adbandit.datasets.strings import as_texts, braced, digests
from adbandit.model.features.columns import Columns


class FeatureColumn(NamedTuple):
    """A feature's distinct values in JSON, and which of them each row has."""

    texts: pa.Array
    codes: Ints


def feature_columns(
    columns: Sequence[Profile], block: Block, database: DuckDB
) -> dict[str, FeatureColumn]:
    wanted = [(block.cells(column.name), column.cell_format(block.source)) for column in columns]
    found = zip(columns, wanted, values(database, wanted), strict=True)
    return {
        column.feature: FeatureColumn(texts, cells.codes) for column, (cells, _), texts in found
    }


def places(features: Mapping[str, FeatureColumn], rows: int) -> Array:
    """For each row, a reference into one shared `Columns`."""
    columns = {
        name: (as_texts(texts, raw=True), codes) for name, (texts, codes) in features.items()
    }
    return Columns(columns, rows).places()


def objects(features: Mapping[str, FeatureColumn], rows: int) -> pa.Array:
    """For each row, a JSON object."""
    members, picks, first = [pa.array([""])], np.empty((len(features), rows), np.int32), 1
    for own, (name, (texts, codes)) in zip(picks, features.items(), strict=True):
        members.append(
            pc.binary_join_element_wise(f",{json.dumps(name)}", texts, ":").fill_null("")
        )
        np.add(codes, first, out=own, dtype=np.int32, casting="unsafe")
        first += len(texts)
    return braced(pa.concat_arrays(members), picks)


def hashes(features: Mapping[str, FeatureColumn], rows: int) -> Array:
    """For each row, a hash of its names and values, in any order. Models store what they give."""
    sums = np.zeros(rows, np.uint64)
    for name, (texts, codes) in features.items():
        sums += digests(texts, xxh3_64_intdigest(name.encode())).take(codes)
    return sums
