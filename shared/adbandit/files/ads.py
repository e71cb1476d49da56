"""Ad features from a second file, a row for each ad."""

from pathlib import Path

from adbandit.files.cells import to_id
from adbandit.files.options import FileOptions
from adbandit.files.profile import Profile, feature_rows
from adbandit.files.roles import AD_ID_NAMES, Role, feature_name, settle_kinds, why_no_feature
from adbandit.files.source import FileError
from adbandit.files.table import Table
from adbandit.schema import Features


class AdFile:
    """Held in memory: it grows with the ads, not with the log."""

    def __init__(self, path: Path, id_name: str, options: FileOptions) -> None:
        # A column's number counts in the log, not here.
        options = options.but(
            format=None,
            columns=(),
            label=None,
            categorical=[name for name in options.categorical if not name.lstrip("-").isdigit()],
        )
        self.table = table = Table([path], options)
        settle_kinds(table, options)
        ids = next(filter(None, map(table.get, [id_name, *AD_ID_NAMES, "id", "c0"])), None)
        if ids is None:
            raise FileError(f"--ads: {path} has no column {id_name!r} or 'id'; {table.listing()}")
        ignored = [table.get(name) for name in options.ignore if not name.lstrip("-").isdigit()]
        self.columns: dict[str, Profile] = {}
        self.told: list[Role] = []
        for column in table.columns.values():
            why = "as asked" if column in ignored else why_no_feature(column)
            if why and column is not ids:
                self.told.append(Role(f"{column.name} ({path.name})", "ignored", why))
            elif column is not ids:
                table.settle_decimals(column, options.decimal)
                self.columns[feature_name(column)] = column
                self.told.append(
                    Role(column.name, "ad feature", f"{column.kind}, from {path.name}")
                )
        self.features = self._read(ids)

    def _read(self, ids: Profile) -> dict[str | None, Features]:
        ads: dict[str | None, Features] = {}
        for block in self.table.blocks():
            rows = feature_rows(self.columns, block)
            for line, cell, row in zip(block.lines, block.cells(ids.name), rows, strict=True):
                if (ad := to_id(cell, block.source.typed)) is None:
                    raise FileError(f"{block.source.at(line, ids.name)}: the ad's id is missing")
                if ads.setdefault(ad, row) != row:
                    cause = f"the ad {ad!r} is listed twice, with different features"
                    raise FileError(f"{block.source.at(line, ids.name)}: {cause}")
        return ads
