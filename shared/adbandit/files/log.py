"""Click files as a stream of examples, whose values are those of a /rank request."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from adbandit.features import Example
from adbandit.files.ads import AdFile
from adbandit.files.cells import NUMBERS, Shape, shape_of, to_id, to_number
from adbandit.files.doubts import doubts
from adbandit.files.labels import read_labels
from adbandit.files.options import FileOptions
from adbandit.files.profile import Profile, feature_rows
from adbandit.files.roles import Role, assign_roles, settle_kinds
from adbandit.files.source import Block, Cell, FileError
from adbandit.files.table import Progress, Table
from adbandit.schema import MAX_POSITION, Value

CHUNK_ROWS = 10_000


class Chunk(NamedTuple):
    examples: list[Example]
    propensities: list[float] | None
    """Where they were asked for; each is in (0, 1]."""
    extra: dict[str, list[Value]]
    """The columns of `FileOptions.extra`, under the names given there."""


class ClickLog:
    """Opening reads every row once, to count, type and check; `chunks` then streams them.

    `rows` and `clicks` count all the files. `roles` and `warnings` are for showing to the user.
    `categorical` names the features that a model must take as categories even if they come as
    numbers. `has_propensities` says whether a propensity column was named or found.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        options: FileOptions | None = None,
        progress: Progress | None = None,
    ) -> None:
        options = options or FileOptions()
        if options.decimal not in (None, ".", ","):
            raise FileError(f"--decimal is . or , and not {options.decimal!r}")
        self._table = table = Table(paths, options, progress)
        settle_kinds(table, options)
        self._roles = roles = assign_roles(table, options)
        self._ads = self._open_ads(options)
        self._check_names(options)
        labels = read_labels(roles.label, options.click_value)
        self._clicked = labels.meaning
        features = [*roles.context.items(), *roles.ad.items()]
        for column in [*roles.context.values(), *roles.ad.values(), *roles.extra.values()]:
            table.settle_decimals(column, options.decimal)
        features += self._ads.columns.items() if self._ads else []
        if not features and not roles.ad_id:
            raise FileError(f"{paths[0]} has a label, but no feature and no ad id to learn from")
        self._first_position = self._find_first_position()

        self.rows, self.clicks = table.rows, labels.clicks
        self.has_propensities = roles.propensity is not None
        self.categorical = sorted({name for name, column in features if column.coded})
        self.roles = [self._detailed(role) for role in roles.told]
        self.warnings = [*table.warnings, *filter(None, [labels.guess]), *self._id_doubts()]
        self.warnings += [doubt for _, column in features for doubt in doubts(column)]
        if self._ads:
            self.roles += self._ads.told
            self.warnings += [*self._ads.table.warnings, *self._unlisted(self._ads, progress)]

    def _open_ads(self, options: FileOptions) -> AdFile | None:
        if options.ads is None:
            return None
        if self._roles.ad_id is None:
            raise FileError("--ads joins by the ad's id: say which column holds it with --ad-id")
        return AdFile(options.ads, self._roles.ad_id.name, options)

    def _check_names(self, options: FileOptions) -> None:
        for flag, names in [
            ("--ad-features", options.ad_features),
            ("--categorical", options.categorical),
            ("--ignore", options.ignore),
        ]:
            for name in names:
                if not (self._ads and self._ads.table.get(name)):
                    self._table.find(name, flag)

    def _find_first_position(self) -> int:
        """A file that never has position 0 counts from 1."""
        if (column := self._roles.position) is None:
            return 0
        if not column.many:
            return min(1, *(_slot(cell, place) for cell, place in column.places.items()))
        return min(1, *(min(_slots(column, block)) for block in self._table.blocks()))

    def _detailed(self, role: Role) -> Role:
        if role.role == "label":
            return role._replace(detail=f"{self.clicks:,} clicks in {self.rows:,} rows")
        if role.role == "position":
            return role._replace(detail=f"{self._first_position} is the top slot")
        return role

    def _id_doubts(self) -> Iterator[str]:
        if (column := self._roles.ad_id) is None:
            return
        if seen := column.seen(Shape.MISSING):
            yield f"{seen.place}: the ad's id is missing; such rows teach only their features"
        if (seen := column.seen(Shape.POINT, Shape.COMMA)) and "e+" in str(seen.cell).lower():
            raise FileError(
                f"{seen.place}: a spreadsheet has rounded the id to {seen.cell!r}; "
                "export the column again as text"
            )

    def _unlisted(self, ads: AdFile, progress: Progress | None) -> Iterator[str]:
        assert self._roles.ad_id
        count, first, path = 0, "", ads.table.sources[0].path
        for block in self._table.blocks(progress):
            for line, ad in zip(block.lines, self._ids(block), strict=True):
                if ad not in ads.features:
                    count += 1
                    first = first or f"{block.source.at(line, self._roles.ad_id.name)}: {ad!r}"
        if count == self.rows:
            raise FileError(f"{first} is not in {path}, and nor is any other ad of the log")
        if count:
            yield f"{first} is not in {path}; {count:,} such rows get no features from it"

    def chunks(
        self,
        start: int = 0,
        stop: int | None = None,
        *,
        propensities: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Chunk]:
        """Rows `start` to `stop` in the files' order, in chunks that no format or split changes."""
        if propensities and not self.has_propensities:
            listing = self._table.listing()
            raise FileError(f"say which column is the propensity with --propensity; {listing}")
        stop = self.rows if stop is None else min(stop, self.rows)
        rows, done = self._rows(start, stop, propensities), 0
        while batch := list(islice(rows, CHUNK_ROWS)):
            examples, chances, *extra = map(list, zip(*batch, strict=True))
            named = dict(zip(self._roles.extra, extra, strict=True))
            yield Chunk(examples, chances if propensities else None, named)
            done += len(batch)
            if progress:
                progress(done / (stop - start))

    def _rows(self, start: int, stop: int, propensities: bool) -> Iterator[tuple[object, ...]]:
        roles, seen = self._roles, 0
        for block in self._table.blocks() if start < stop else ():
            count = len(block.lines)
            if seen + count > start:
                column = roles.propensity if propensities else None
                chances = _chances(column, block) if column else [1.0] * count
                extra = [column.convert(block) for column in roles.extra.values()]
                rows = zip(self._examples(block), chances, *extra, strict=True)
                yield from islice(rows, max(start - seen, 0), stop - seen)
            seen += count
            if seen >= stop:
                return
        if start < stop:
            raise FileError(f"{self._table.sources[-1].path} changed while it was being read")

    def _ids(self, block: Block) -> list[str | None]:
        if self._roles.ad_id is None:
            return [None] * len(block.lines)
        cells = block.cells(self._roles.ad_id.name)
        ids = {cell: to_id(cell, block.source.typed) for cell in set(cells)}
        return list(map(ids.__getitem__, cells))

    def _examples(self, block: Block) -> Iterator[Example]:
        roles, ids = self._roles, self._ids(block)
        ads = feature_rows(roles.ad, block)
        if self._ads:
            listed = self._ads.features
            ads = [{**listed.get(ad, {}), **own} for ad, own in zip(ids, ads, strict=True)]
        # A file that is still being written may have rows that were never checked.
        clicks = [self._clicked.get(cell, False) for cell in block.cells(roles.label.name)]
        slots = _slots(roles.position, block) if roles.position else [0] * len(ids)
        positions = [slot - self._first_position for slot in slots]
        return map(Example, feature_rows(roles.context, block), ids, ads, clicks, positions)


def _number(cell: Cell) -> float | None:
    """For columns that cannot hold a thousand, so that either mark is a decimal one."""
    if not isinstance(cell, str):
        return None if isinstance(cell, tuple) else cell
    shape = shape_of(cell)
    known = shape in NUMBERS or shape is Shape.CODE
    return to_number(cell, shape, "," if "," in cell else ".") if known else None


def _slot(cell: Cell, place: str) -> int:
    number = _number(cell)
    if number is None or not 0 <= number <= MAX_POSITION or number % 1:
        raise FileError(
            f"{place}: {cell or ''!r} is no position, which is a whole number from 0 or 1; "
            "mend it, or leave the column out with --ignore"
        )
    return int(number)


def _slots(column: Profile, block: Block) -> list[int]:
    cells = block.cells(column.name)
    slots = {cell: _slot(cell, block.at(column.name, cell)) for cell in dict.fromkeys(cells)}
    return list(map(slots.__getitem__, cells))


def _chances(column: Profile, block: Block) -> list[float]:
    cells = block.cells(column.name)
    chances = {cell: float(_number(cell) or 0) for cell in cells}
    for cell, chance in chances.items():
        if not 0 < chance <= 1:
            cause = f"{cell!r} is no propensity, which is above 0 and at most 1"
            raise FileError(f"{block.at(column.name, cell)}: {cause}")
    return list(map(chances.__getitem__, cells))
