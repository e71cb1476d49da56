"""Prices, categories and stock as shops write them. Each reader gives a value for each row."""

import json
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.config.text import fold
from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import NUMBERS, CellFormat, Cells, Shape, examine, values
from adbandit.datasets.source import FileError, SourceFile
from adbandit.datasets.table import FileTable

# Not any letters or sign: 5k is no five, and 99¢ no 99.
_CURRENCY = r"[A-Z]{0,3}[$£¥₠-₿฿]|[A-Z]{3}|(?:kr|Fr|Rs|zł|Kč|Ft|lei|円|元|원)\.?"
_PRICE = (
    rf"^(?P<before>{_CURRENCY})?\pZ*(?P<amount>-?[.,]?\d[\d.,'\x{{2019}}\pZ]*?)(?:[.,]--?)?"
    rf"\pZ*(?P<after>{_CURRENCY})?$"
)
_SCHEMA = "(?:https?://schema.org/)?"
_STOCKED = rf"true|t|yes|y|available|{_SCHEMA}in[-_ ]?stock"
_SOLD_OUT = rf"false|f|no|n|(?:un|not[-_ ])available|{_SCHEMA}(?:out[-_ ]?of[-_ ]?stock|sold.?out)"
# A data frame writes NaN for a gap.
_JSON = json.JSONDecoder(parse_constant=lambda word: None if word == "NaN" else float(word))


def decoded(block: Block, column: str, texts: pa.Array | None = None) -> list[Any]:
    """Each row's value. `texts` are its distinct cells as JSON, which a verbatim column's are."""
    cells, distinct = block.cells(column), []
    for code, text in enumerate((cells.texts if texts is None else texts).to_pylist()):
        try:
            distinct.append(_JSON.decode(text) if text else None)
        except (ValueError, RecursionError):
            place = block.at(int((cells.codes == code).argmax()), column)
            raise FileError(f"{place}: it is nested too deeply, or a number is too long") from None
    return [distinct[code] for code in cells.codes.tolist()]


class Prices:
    """It first looks through the whole column, for its currency and its decimal mark."""

    def __init__(self, table: FileTable, column: str, decimal: str | None) -> None:
        self._database, self._column, self._decimal = table.database, column, decimal
        self._marks = defaultdict[SourceFile, set[str]](set)
        first = ""
        for block in table.blocks():
            cells, currencies = self._amounts(block)
            numbers = np.isin(cells.shapes, NUMBERS)[cells.codes]
            block.refuse(~numbers & ~cells.blank(), column, "price")
            first = first or next(filter(None, currencies), "")
            others = ~np.isin(currencies, ["", first])[cells.codes]
            block.refuse(others, column, f"price in {first}; all should have one currency")
            for mark, shape in ((".", Shape.POINT), (",", Shape.COMMA)):
                whole = (cells.shapes == Shape.WHOLE) & np.asarray(
                    pc.match_substring(cells.texts, mark)
                )
                if (whole | (cells.shapes == shape)).any():
                    self._marks[block.source].add(mark)

    def read(self, block: Block) -> list[Any]:
        cells, _ = self._amounts(block)
        marks = {self._decimal} if self._decimal else self._marks[block.source]
        if len(marks) != 1:
            flags = "give the decimal mark with --decimal . or --decimal ,"
            either = (cells.shapes == Shape.EITHER)[cells.codes]
            block.refuse(either, self._column, f"clear price, as it may be thousands; {flags}")
        (texts,) = values(self._database, [(cells, CellFormat("number", min(marks, default=".")))])
        return decoded(block, self._column, texts)

    def _amounts(self, block: Block) -> tuple[Cells, list[str]]:
        """The distinct cells without their currencies, and those."""
        texts, shapes, codes = block.cells(self._column)
        parts = pc.extract_regex(texts, _PRICE)
        before, amounts, after = (part.fill_null("") for part in parts.flatten())
        (bare,) = examine(self._database, [amounts], typed=False)
        spelt = np.isin(shapes, (Shape.TEXT, Shape.QUOTED))
        spelt &= np.asarray(parts.is_valid()) | np.asarray(pc.equal(texts, ""))
        texts = pc.if_else(spelt, bare.texts.take(bare.codes), texts)
        cells = Cells(texts, np.where(spelt, bare.shapes[bare.codes], shapes), codes)
        return cells, pc.binary_join_element_wise(before, after, "").to_pylist()


class Categories:
    """A cell is a list, or names with `|` between them. A comma may as well be part of a name."""

    def __init__(self, table: FileTable, column: str, separator: str | None) -> None:
        self._database, self._column, self._separator = table.database, column, separator or "|"
        cells = (block.cells(column).texts for block in table.blocks())
        is_sure = separator or any(pc.any(pc.match_substring(one, "|")).as_py() for one in cells)
        self._doubtful = "" if is_sure else ";," if fold(column).endswith("s") else ";"

    def read(self, block: Block) -> list[Any]:
        found = decoded(block, self._column)
        texts = list(dict.fromkeys(one for one in found if isinstance(one, str)))
        (cells,) = examine(self._database, [pa.array(texts, pa.string())], typed=False)
        tidied = cells.texts.take(cells.codes).to_pylist()
        names = {}
        for text, shape, listed in zip(texts, cells.shapes[cells.codes], tidied, strict=True):
            if shape == Shape.LIST:
                names[text] = msgspec.json.decode(listed)
            elif text.startswith(('["', "['")):
                place = block.at(found.index(text), self._column)
                raise FileError(f"{place}: {text!r} is a list that is cut short or damaged")
            elif mark := next((mark for mark in self._doubtful if mark in text), None):
                raise FileError(
                    f"{block.at(found.index(text), self._column)}: {text!r} could be one category "
                    f"or several; give --category-separator '{mark}' for several, or '|' for one"
                )
            else:
                names[text] = list(filter(None, map(str.strip, text.split(self._separator))))
        return [
            names[one] if isinstance(one, str) else [one] if type(one) is int else one
            for one in found
        ]


def stock(table: FileTable, column: str, block: Block) -> list[Any]:
    """A blank cell is in stock, like a product that is sent without the field."""
    cells = block.cells(column)
    counts = cells.numbers(table.database)
    stocked = cells.matching(_STOCKED) | (counts > 0) | (cells.shapes == Shape.MISSING)[cells.codes]
    sold_out = cells.matching(_SOLD_OUT) | (counts <= 0)
    block.refuse(~stocked & ~sold_out, column, "stock; write yes or no, true or false, or a count")
    return list(stocked.tolist())
