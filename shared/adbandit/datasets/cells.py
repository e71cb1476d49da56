"""Classifying cells (a number, a date, a list...), and converting them to a request's values.

Each distinct cell of a block is examined once, and all its columns in one go.
"""

import ast
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.datasets.database import DuckDB
from adbandit.datasets.strings import are_plain_integers, obvious_kinds, plain_json


class Shape(IntEnum):
    MISSING = 0
    BLANK = 1  # NA or None: missing among numbers, but Namibia among countries
    BOOLEAN = 2
    WHOLE = 3
    POINT = 4  # 1.5 or 1,234.5
    COMMA = 5  # 1,5 or 1.234,5
    EITHER = 6  # 1.234 or 1,234: a fraction or a thousand
    CODE = 7  # digits that a number would not keep
    QUOTED = 8  # a number that JSON or Parquet holds as a string
    INFINITE = 9
    TIME = 10
    LIST = 11
    TEXT = 12


NUMBERS = (Shape.WHOLE, Shape.POINT, Shape.COMMA, Shape.EITHER)
FRACTIONS = NUMBERS[1:]

_SPACES = " \u00a0\u202f'\u2019"
_SIGN = "[-+\u2212]?"
_LEAD = r"[1-9]\d{0,2}"  # before a thousands mark; 0,875 can only be a fraction
_SPACED = rf"{_LEAD}(?:[{_SPACES}]\d{{3}})+"
_POWER = r"(?:e[-+]?\d{1,3})?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_DATES = (
    r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-./]\d\d?[-./]\d{4}|\d\d?/\d\d?/\d\d",
    rf"{WEEKDAY}(?:\d\d?\.?[-/ ]{_MONTH}[-/ ]|{_MONTH} \d\d?,? )\d\d(?:\d\d)?",
    r"(?:19|20)\d\d\.[01]\d\.[0-3]\d|\d{4}-\d\d-\d\d[-t ]\d\d",
    rf"{WEEKDAY}{_MONTH} +\d\d? \d\d:\d\d:\d\d(?: [a-z]+)? \d{{4}}",
)
_PATTERNS = {
    Shape.CODE: r"[-+]?(?:0\d+|\d{16,99})",
    Shape.WHOLE: rf"{_SIGN}(?:\d{{1,99}}|{_SPACED})(?:[.,]00?|\.)?",
    Shape.EITHER: rf"{_SIGN}{_LEAD}[.,]\d{{3}}",
    Shape.POINT: rf"{_SIGN}(?:\d*\.?\d+{_POWER}|(?:{_SPACED}|{_LEAD}(?:,\d{{3}})+)(?:\.\d+)?)",
    Shape.COMMA: rf"{_SIGN}(?:\d*,\d+{_POWER}|(?:{_SPACED}|{_LEAD}(?:\.\d{{3}})+)(?:,\d+)?)",
    Shape.MISSING: r"|--|\?|null|nan|\\n|<na>|#n/a",
    Shape.BLANK: r"na|n/a|none|nat|-|\.",
    Shape.BOOLEAN: "true|false",
    Shape.INFINITE: rf"{_SIGN}inf(?:inity)?",
    Shape.TIME: rf"(?:{'|'.join(_DATES)})(?:,?[t :]\d\d?:\d\d.*)?",
    Shape.LIST: r"\[(?s:.*)\]",
}
_SHAPE = re.compile("(?ia)" + "|".join(f"(?P<{s.name}>{one})" for s, one in _PATTERNS.items()))
_LONGEST_NUMBER = 100
_NOT_WORDS = np.isin(list(Shape), [Shape.LIST, Shape.BOOLEAN])
_NOT_FINITE = "[NaN]"
_NO_LISTS = {None: Shape.TEXT, _NOT_FINITE: Shape.INFINITE}
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
_NUMPY_LIST = re.compile(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}))+\s*\]")


def _among(*shapes: Shape) -> str:
    return f"shape IN ({', '.join(map(str, shapes))})"


_UNQUOTED = """SELECT quoted, CASE WHEN quoted THEN whole ELSE bare END AS text, bare FROM (
    SELECT text[1] = '"' AS quoted, CASE WHEN quoted THEN text ->> '$' END AS whole,
        coalesce(trim(whole), regexp_replace(text, '\\.0+$', '')) AS bare FROM cells)"""
_NUMBER = f"""try_cast(translate(text, '\u2212' || CASE WHEN shape = {Shape.EITHER} AND mark = ','
    OR shape <> {Shape.EITHER} AND (shape = {Shape.COMMA} OR shape <> {Shape.POINT} AND ',' IN text)
    THEN ',.' ELSE '.,' END || $${_SPACES}$$, '-.') AS DOUBLE)"""
# Every digit is kept, but not the `.0` that a data frame adds to ids with gaps among them.
_ID = f"CASE WHEN shape = {Shape.WHOLE} THEN regexp_replace(text, '[.,]0*$', '') ELSE text END"
_MEMBERS = """list_filter(list_transform(string_split(trim(text, '{}[]'), mark),
    lambda one: trim(one, ' "''')), lambda one: one <> '')"""
_JSON = "to_json(text)::VARCHAR"
_GAP = f"{_among(Shape.MISSING, Shape.BLANK, Shape.INFINITE)} THEN NULL"
_USUAL = f"""WHEN shape = {Shape.LIST} THEN text WHEN shape = {Shape.BOOLEAN} THEN lower(text)
    ELSE {_JSON} END"""
# Binding a query takes longer than running it on a block, so each way has only its own cases.
_VALUES = {
    "text": f"CASE WHEN shape = {Shape.MISSING} THEN NULL {_USUAL}",
    "plain": f"CASE WHEN {_GAP} {_USUAL}",
    "id": f"CASE WHEN {_GAP} WHEN shape = {Shape.WHOLE} THEN to_json({_ID})::VARCHAR {_USUAL}",
    "digits": f"""CASE WHEN {_GAP}
        WHEN mark = ',' AND {_among(Shape.WHOLE, Shape.COMMA, Shape.EITHER)}
            THEN to_json(replace(text, ',', '.'))::VARCHAR {_USUAL}""",
    "split": f"""CASE WHEN {_GAP} WHEN shape = {Shape.LIST} THEN text
        ELSE to_json({_MEMBERS})::VARCHAR END""",
    "number": f"""CASE WHEN {_GAP}
        WHEN shape = {Shape.WHOLE} AND abs(number) < 1e18 THEN number::BIGINT::VARCHAR
        WHEN {_among(*NUMBERS, Shape.CODE)} THEN CASE WHEN isfinite(number) THEN number::VARCHAR END
        {_USUAL}""",
}


class Cells(NamedTuple):
    """One column of a block: its distinct cells, and which of them each row has."""

    texts: pa.Array
    shapes: Ints
    codes: Ints

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        firsts = np.cumsum([0, *(len(part.texts) for part in parts)])
        return cls(
            pa.concat_arrays([part.texts for part in parts]),
            np.concatenate([part.shapes for part in parts]),
            np.concatenate([p.codes.astype(int) + n for p, n in zip(parts, firsts, strict=False)]),
        )

    def table(self) -> pa.Table:
        return pa.table({"text": self.texts, "shape": self.shapes})

    def blank(self) -> Array:
        """Whether each row's cell is empty, `null`, `NA` or the like."""
        return np.asarray((self.shapes <= Shape.BLANK)[self.codes])

    def matching(self, pattern: str) -> Array:
        """Whether each row's whole cell matches, in any letter case."""
        found = pc.match_substring_regex(self.texts, f"(?i)^(?:{pattern})$")
        return np.asarray(np.asarray(found)[self.codes])

    def among(self, texts: Sequence[str]) -> Array:
        found = pc.is_in(self.texts, pa.array(texts, pa.string()))
        return np.asarray(np.asarray(found)[self.codes])

    def are_integers(self) -> bool:
        """Whether all are missing, or whole numbers that are written as JSON would write them."""
        missing = self.shapes == int(Shape.MISSING)
        whole = missing | (self.shapes == int(Shape.WHOLE))
        return bool(whole.all()) and are_plain_integers(self.texts, missing)

    def ids(self, database: DuckDB) -> pa.Array:
        """The distinct cells as ids; null where one is missing."""
        found = self.texts
        if not are_plain_integers(found, self.shapes != int(Shape.WHOLE)):
            found = database.run(f"SELECT {_ID} FROM cells", cells=self.table())[0].combine_chunks()
        absent = (self.shapes == int(Shape.MISSING)) | (np.asarray(pc.binary_length(found)) == 0)
        return pc.if_else(absent, None, found)

    def numbers(self, database: DuckDB, whole: bool = False) -> Floats:
        """Each row's number, or NaN. 1,234 is a fraction, unless the numbers are `whole`."""
        if self.are_integers():  # a query has a fixed cost
            texts = pc.if_else(self.shapes == int(Shape.MISSING), None, self.texts)
            return np.asarray(np.asarray(texts.cast(pa.float64()))[self.codes])
        mark = f"CASE WHEN (',' IN text) <> {whole} THEN ',' ELSE '.' END"
        query = f"""SELECT CASE WHEN {_among(*NUMBERS, Shape.CODE, Shape.QUOTED)} THEN {_NUMBER} END
            FROM (SELECT *, {mark} AS mark FROM cells)"""
        return np.asarray(database.run(query, cells=self.table())[0].to_numpy()[self.codes])


class CellFormat(NamedTuple):
    """How a column's cells become values."""

    way: str
    """number, id, digits, split, text or plain."""
    mark: str = "."
    """The decimal mark, or what separates the members of a set."""


def shape_of(text: str) -> Shape:
    """In Python, for the few cells of a header or a label. `examine` does whole columns."""
    match = _SHAPE.fullmatch(text.strip()) if len(text) < _LONGEST_NUMBER else None
    return Shape[match.lastgroup] if match and match.lastgroup else Shape.TEXT


def examine(database: DuckDB, columns: Sequence[pa.Array], typed: bool) -> list[Cells]:
    if not columns:
        return []
    coded = list(map(_encoded, columns))
    texts = pc.utf8_trim_whitespace(pa.concat_arrays([one.dictionary for one in coded]))
    texts = texts.fill_null("")
    texts, shapes = _of_json(database, texts) if typed else (texts, _shapes(texts))
    if (listed := shapes == Shape.LIST).any():
        spelt = texts.filter(listed).to_pylist()
        lists = list(map(_as_list, spelt))
        shapes[listed] = [_NO_LISTS.get(one, Shape.LIST) for one in lists]
        tidied = [one or text for one, text in zip(lists, spelt, strict=True)]
        texts = pc.replace_with_mask(texts, listed, pa.array(tidied))
    ends = np.cumsum([len(one.dictionary) for one in coded]).tolist()
    return [
        Cells(texts[start:end], shapes[start:end], one.indices.to_numpy())
        for one, start, end in zip(coded, [0, *ends], ends, strict=False)
    ]


def verbatim(database: DuckDB, column: pa.Array, typed: bool) -> Cells:
    """Each cell as JSON, so that no text is taken for a number, a list or a gap."""
    coded = _encoded(column)
    value = "text" if typed else r"to_json(nullif(nullif(text, ''), '\N'))::VARCHAR"
    cells = pa.table({"text": pc.utf8_trim_whitespace(coded.dictionary)})
    texts = database.run(f"SELECT {value} FROM cells", cells=cells)[0].combine_chunks()
    texts = texts.fill_null("null")
    shapes = np.where(pc.equal(texts, "null"), Shape.MISSING, Shape.TEXT).astype(np.int8)
    return Cells(texts, shapes, coded.indices.to_numpy())


def values(database: DuckDB, columns: Sequence[tuple[Cells, CellFormat]]) -> list[pa.Array]:
    """For each column, the JSON of its distinct cells; null where one is missing."""
    found = [_as_they_stand(cells, one) for cells, one in columns]
    rest = [(n, *column) for n, column in enumerate(columns) if found[n] is None]
    for way, mark in {one for *_, one in rest}:
        own = {n: cells for n, cells, one in rest if one == (way, mark)}
        table = pa.concat_tables([cells.table() for cells in own.values()]).combine_chunks()
        number = _NUMBER if way == "number" else "NULL"
        query = f"""SELECT {_VALUES[way]}
            FROM (SELECT *, {number} AS number FROM (SELECT *, ?::VARCHAR AS mark FROM cells))"""
        texts = database.run(query, mark, cells=table)[0].combine_chunks()
        for n, cells in own.items():
            found[n], texts = texts[: len(cells.texts)], texts[len(cells.texts) :]
    return found


def _as_they_stand(cells: Cells, cell_format: CellFormat) -> pa.Array | None:
    """The fast path of `values`, for columns of plain whole numbers or of plain words."""
    texts, shapes, _ = cells
    missing = shapes == int(Shape.MISSING)
    if cell_format.way in ("number", "id"):
        plain = cells.are_integers()
    else:
        plain = cell_format.way == "text" and not _NOT_WORDS[shapes].any()
    return plain_json(texts, missing, cell_format.way != "number") if plain else None


def _encoded(column: pa.Array) -> pa.DictionaryArray:
    if isinstance(column, pa.DictionaryArray):
        return column
    return column.dictionary_encode(null_encoding="encode")


def _shapes(texts: pa.Array) -> Ints:
    def matching(rows: Ints, pattern: str) -> Array:
        return np.asarray(pc.match_substring_regex(texts.take(rows), f"(?i)^(?:{pattern})$"))

    whole, mixed = obvious_kinds(texts)
    shapes = np.where(whole, np.int8(Shape.WHOLE), np.int8(Shape.TEXT))
    short = np.asarray(pc.binary_length(texts)) < _LONGEST_NUMBER
    short |= np.asarray(pc.starts_with(texts, "["))
    rows = np.flatnonzero(short & ~whole & ~mixed)
    rows = rows[matching(rows, "|".join(_PATTERNS.values()))]
    for shape, pattern in _PATTERNS.items():
        if len(rows):
            found = matching(rows, pattern)
            shapes[rows[found]], rows = shape, rows[~found]
    return shapes


def _of_json(database: DuckDB, texts: pa.Array) -> tuple[pa.Array, Ints]:
    """Strings lose their quotes, and stay strings unless they are times or booleans."""
    found = database.run(_UNQUOTED, cells=pa.table({"text": texts}))
    quoted, texts = np.asarray(found["quoted"]), found["text"].combine_chunks()
    shapes = _shapes(found["bare"].combine_chunks())
    boolean = np.asarray(pc.is_in(texts, pa.array(["true", "false"])))
    number = np.isin(shapes, [*NUMBERS, Shape.CODE])
    shapes[shapes == Shape.EITHER] = Shape.POINT
    shapes[quoted & (shapes != Shape.TIME) & ~boolean] = Shape.TEXT
    shapes[quoted & number] = Shape.QUOTED
    return texts, shapes


def _as_list(text: str) -> str | None:
    """From a list as JSON, Python or NumPy writes it, to one of strings or of numbers in JSON."""
    if _NUMPY_LIST.fullmatch(text):  # it has no commas, and Python would run the strings together
        text = f"[{','.join(re.findall(_ITEM, text))}]"
    if "'" not in text and '"' not in text:
        text = re.sub(r"\b(nan|inf)\b", "NaN", text)
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if isinstance(items := parse(text), list):
                if items and all(type(v) in (int, float) and abs(v) < 2**63 for v in items):
                    return json.dumps(items)
                if any(isinstance(v, float) and not math.isfinite(v) for v in items):
                    return _NOT_FINITE
                found = [
                    str(v).lower() if isinstance(v, bool) else str(v)
                    for v in items
                    if v is not None
                ]
                # Half a surrogate pair is no text, and does not encode.
                return json.dumps(found, ensure_ascii=False).encode().decode()
    return None
