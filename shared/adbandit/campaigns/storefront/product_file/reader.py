"""What each column of a catalogue's file is taken for, and its rows as products."""

import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from adbandit.campaigns.storefront.product_file import fields
from adbandit.campaigns.storefront.products import PRODUCT, StoredProduct, stored
from adbandit.core.config.service import Limits
from adbandit.core.config.text import fold
from adbandit.core.errors import InvalidRequest
from adbandit.core.wire.problems import validate
from adbandit.core.wire.validation import UNREADABLE
from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import Shape, values
from adbandit.datasets.database import DuckDB
from adbandit.datasets.options import FileOptions
from adbandit.datasets.profile import Profile
from adbandit.datasets.roles import Role, why_no_feature
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable, Progress

# A column with the field's own name comes first, and then one that fits its pattern.
_SPELLINGS = {
    "id": "(product|item|article)_?id|(product_?|variant_?)?sku",
    "title": "((product|item)_?)?(title|name)",
    "price": r"((product|item|unit|regular|variant)_?)?price(_\(.*\))?",
    "categories": "(product_?)?categor(y|ies)|category_?(id|name)s?",
    "in_stock": r"(is_?)?(in_?stock|available)\??|availability|stock_?status"
    "|(stock|inventory)(_?(count|level|quantity|qty))?|quantity|qty",
    "features": "features",
}
_VERBATIM = ("id", "title", "categories", "features")
_DESCRIPTION = r"(.*_)?(desc|body|html)|.*description.*|body_\(html\)"
_ROUNDED = r'"\d(?:[.,]\d+)?E\+\d\d"'  # as a spreadsheet saves a barcode
_TOTAL = r'"(?:grand )?totals?:?"'


class ProductFile:
    def __init__(
        self,
        path: Path,
        options: FileOptions,
        named: Mapping[str, str],
        separator: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        """`named` has the columns that the user chose, by field. `separator` is of categories."""
        patterns = _SPELLINGS | {field: re.escape(fold(name)) for field, name in named.items()}
        verbatim = "|".join([*_VERBATIM, *(patterns[field] for field in _VERBATIM)])
        options = options.but(verbatim=verbatim)
        self.table = table = FileTable([path], options, DuckDB(), progress=progress)
        ignored = [table.find(name, "--ignore") for name in options.ignore]
        self._own = own = _own_columns(table, named, ignored)
        self.roles = [Role(column.name, field, "") for field, column in own.items()]
        self._features: list[Profile] = []
        for column in (one for one in table.columns.values() if one not in own.values()):
            if why := "as asked" if column in ignored else _why_no_feature(column):
                self.roles.append(Role(column.name, "ignored", why))
            else:
                table.choose_decimal_mark(column)
                self._features.append(column)
                self.roles.append(Role(column.name, "feature", ""))
        self._readers: dict[str, Callable[[Block], list[Any]]] = {
            field: partial(fields.decoded, column=one.name) for field, one in own.items()
        }
        if prices := own.get("price"):
            self._readers["price"] = fields.Prices(table, prices.name, options.decimal).read
        if categories := own.get("categories"):
            self._readers["categories"] = fields.Categories(table, categories.name, separator).read
        if stock := own.get("in_stock"):
            self._readers["in_stock"] = partial(fields.stock, table, stock.name)
            if blank := stock.seen(Shape.MISSING):
                count = stock.count(Shape.MISSING)
                table.warnings.append(f"{blank.place}: a blank means in stock ({count:,} in all)")
        self.sold_out = 0

    def checked(
        self, limits: Limits, progress: Progress = lambda _: None
    ) -> Iterator[StoredProduct]:
        """All are checked and put on disk at once, so that a transaction only has to copy them."""
        rows, spool = dict[str, int](), self.table.database.scratch()
        with spool.open("wb") as file:
            for block in self.table.blocks():
                products = list(self._products(block, limits))
                for row, product in enumerate(products, block.first):
                    if (first := rows.setdefault(product.id, row)) != row:
                        cause = f"the id {product.id!r} is also in {self.table.at(first)}"
                        raise FileError(f"{self.table.at(row, self._own['id'].name)}: {cause}")
                    self.sold_out += not product.in_stock
                pickle.dump(products, file)
                progress(len(rows) / self.table.rows)
        return self._spooled(spool)

    def _spooled(self, spool: Path) -> Iterator[StoredProduct]:
        """It holds on to the table, whose folder the spool is in."""
        with spool.open("rb") as file:
            while file.peek(1):
                yield from pickle.load(file)

    def _products(self, block: Block, limits: Limits) -> Iterator[StoredProduct]:
        _check_ids(block, self._own["id"].name)
        own = {field: read(block) for field, read in self._readers.items()}
        others = {one.feature: self._feature(block, one) for one in self._features}
        for row in range(len(block.lines)):
            product = {field: one[row] for field, one in own.items()}
            if type(product.get("title")) is int:
                product["title"] = str(product["title"])
            features = {name: one[row] for name, one in others.items() if one[row] is not None}
            product["features"] = features | self._object(product.get("features"), block, row)
            try:
                yield stored(validate(PRODUCT, product), limits)
            except InvalidRequest as error:
                first = error.problems[0]
                place = block.at(row, self._column_of(first["loc"][1:]))
                path = ".".join(map(str, first["loc"][1:])) or "the product"
                raise FileError(f"{place}: {path}: {first['msg']}") from None

    def _feature(self, block: Block, column: Profile) -> list[Any]:
        if block.source.is_verbatim(column.name):
            return fields.decoded(block, column.name)
        wanted = block.cells(column.name), column.cell_format(block.source)
        return fields.decoded(block, column.name, *values(self.table.database, [wanted]))

    def _object(self, cell: Any, block: Block, row: int) -> dict[str, Any]:
        """A cell of the column `features`."""
        if not cell:
            return {}
        try:
            read = msgspec.json.decode if isinstance(cell, str) else msgspec.convert
            return read(cell, type=dict[str, Any] | None) or {}
        except UNREADABLE:
            cause = 'should be a JSON object, as in {"brand": "Acme"}; or --ignore the column'
            raise FileError(f"{block.at(row, self._own['features'].name)}: {cause}") from None

    def _column_of(self, path: list[str | int]) -> str | None:
        columns = (one for one in self._features if path == ["features", one.feature])
        column = next(columns, self._own.get(str(path[0])) if path else None)
        return column.name if column else None


def _own_columns(
    table: FileTable, named: Mapping[str, str], ignored: list[Profile]
) -> dict[str, Profile]:
    """The column of each field that has one."""
    taken = list(map(fold, named.values()))
    free = {k: one for k, one in table.columns.items() if one not in ignored and k not in taken}
    own = {}
    for field, pattern in _SPELLINGS.items():
        flag = f"--{field.replace('_', '-')}"
        if field not in named:
            keys = [field] if field in free else [k for k in free if re.fullmatch(pattern, k)]
        elif (keys := [fold(named[field])])[0] not in table.columns:
            cause = f"{table.path} has no column {named[field]!r}"
            raise FileError(f"{flag}: {cause}; {table.listing()}")
        if len(keys) > 1:
            names = " or ".join(repr(table.columns[key].name) for key in keys)
            raise FileError(f"{table.path}: {field} could be {names}; say which with {flag}")
        if keys:
            own[field] = table.columns[keys[0]]
        elif field == "id":
            cause = "name the column of ids with --id, or with --columns if there is no header"
            raise FileError(f"{table.path}: {cause}; {table.listing()}")
    return own


def _why_no_feature(column: Profile) -> str | None:
    if column.name != column.feature:  # as in `features.url`, which asks for it
        return None
    if column.kind == "category" and re.fullmatch(_DESCRIPTION, fold(column.name)):
        return "a description"
    if any(re.match(r'(\[")?(https?:)?//', cell) for cell in column.values):
        return "a URL"
    if column.name in ("title", "price", "categories"):
        return "another column is taken for it"
    return why_no_feature(column)


def _check_ids(block: Block, column: str) -> None:
    cells = block.cells(column)
    for wrong, cause in (
        (cells.blank(), "the id is missing"),
        (cells.matching(_ROUNDED), "a spreadsheet has rounded this id; save the column as text"),
        (cells.matching(_TOTAL), "this is a row of totals, and no product; delete it"),
    ):
        if wrong.any():
            raise FileError(f"{block.at(int(wrong.argmax()), column)}: {cause}")
