"""`--ads`: ad features from a second file, which has a row for each ad."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.arrays import Ints
from adbandit.datasets.objects import FeatureColumn, feature_columns, objects
from adbandit.datasets.options import FileOptions
from adbandit.datasets.profile import Profile
from adbandit.datasets.roles import AD_NAMES, Role, named, why_no_feature
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable


class AdFile:
    """Held in memory: it grows with the ads, not with the log."""

    def __init__(self, path: Path, id_name: str, options: FileOptions, log: FileTable) -> None:
        options = options.for_another_file()
        self.table = table = FileTable(
            [path], options, log.database, process_group=log.process_group
        )
        ids = table.get(id_name) or named(
            list(table.columns.values()), [*AD_NAMES[:5], "id", "c0", *AD_NAMES[5:]]
        )
        if ids is None:
            raise FileError(f"--ads: {path} has no column {id_name!r} or 'id'; {table.listing()}")
        ignored = list(map(table.get, options.ignore))
        self.columns: list[Profile] = []
        self.described: list[Role] = []
        for column in (column for column in table.columns.values() if column is not ids):
            if why := "as asked" if column in ignored else why_no_feature(column):
                self.described.append(Role(f"{column.name} ({path.name})", "ignored", why))
            else:
                table.choose_decimal_mark(column)
                self.columns.append(column)
                self.described.append(
                    Role(column.name, "ad feature", f"{column.kind}, from {path.name}")
                )
        self._places: dict[str, int] = {}
        self._members = self._read(ids)

    def places(self, ids: pa.Array) -> Ints:
        """The row of each ad, or -1."""
        return np.array([self._places.get(ad, -1) for ad in ids.to_pylist()], np.int64)

    def merged_with(
        self, own: dict[str, FeatureColumn], ids: FeatureColumn
    ) -> dict[str, FeatureColumn]:
        """A row's own features, and its ad's listed ones where it has none."""
        places, merged = self.places(ids.texts), dict(own)
        for name, listed in self._members.items():
            texts = listed.take(pa.array(places, mask=places < 0))
            merged[name] = FeatureColumn(texts, ids.codes)
            if name in own:
                both = pc.coalesce(own[name].texts.take(own[name].codes), texts.take(ids.codes))
                merged[name] = FeatureColumn(both, np.arange(len(both)))
        return merged

    def _read(self, column: Profile) -> dict[str, pa.Array]:
        parts: dict[str, list[pa.Array]] = {one.feature: [] for one in self.columns}
        database, seen = self.table.database, dict[str, bytes]()
        for block in self.table.blocks():
            cells, features = (
                block.cells(column.name),
                feature_columns(self.columns, block, database),
            )
            whole = objects(features, len(block.lines)).to_pylist()
            for row, ad in enumerate(cells.ids(database).take(cells.codes).to_pylist()):
                if ad is None:
                    raise FileError(f"{block.at(row, column.name)}: the ad's id is missing")
                if seen.setdefault(ad, whole[row]) != whole[row]:
                    cause = f"the ad {ad!r} is listed twice, with different features"
                    raise FileError(f"{block.at(row, column.name)}: {cause}")
                self._places[ad] = block.first + row
            for name, (texts, codes) in features.items():
                parts[name].append(texts.take(codes))
        return {name: pa.concat_arrays(arrays) for name, arrays in parts.items()}
