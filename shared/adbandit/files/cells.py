"""What one cell looks like, and the number or list that it spells."""

import ast
import math
import re
import sys
from contextlib import suppress
from enum import Enum, auto

from pydantic_core import from_json

from adbandit.files.source import Cell


class Shape(Enum):
    MISSING = auto()
    BLANK = auto()  # NA or None: missing among numbers, but Namibia among countries
    BOOLEAN = auto()
    WHOLE = auto()
    POINT = auto()  # 1.5 or 1,234.5
    COMMA = auto()  # 1,5 or 1.234,5
    EITHER = auto()  # 1.234 or 1,234: a fraction or a thousand
    CODE = auto()  # digits that a number would not keep
    QUOTED = auto()  # a number that JSON or Parquet holds as a string
    INFINITE = auto()
    TIME = auto()
    LIST = auto()
    TEXT = auto()


NUMBERS = (Shape.WHOLE, Shape.POINT, Shape.COMMA, Shape.EITHER)

_SPACES = " \u00a0\u202f'\u2019"
_SIGN = "[-+\u2212]?"
_LEAD = r"[1-9]\d{0,2}"  # before a thousands mark; 0,875 can only be a fraction
_SPACED = rf"{_LEAD}(?:[{_SPACES}]\d{{3}})+"
_POWER = r"(?:e[-+]?\d{1,3})?"
_TIME = r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{4})(?:[t ]\d\d?:\d\d.*)?"
_PATTERNS = {
    Shape.CODE: r"[-+]?(?:0\d+|\d{16,})",
    Shape.WHOLE: rf"{_SIGN}(?:\d+|{_SPACED})(?:[.,]00?|\.)?",
    Shape.EITHER: rf"{_SIGN}{_LEAD}[.,]\d{{3}}",
    Shape.POINT: rf"{_SIGN}(?:\d*\.?\d+{_POWER}|(?:{_SPACED}|{_LEAD}(?:,\d{{3}})+)(?:\.\d+)?)",
    Shape.COMMA: rf"{_SIGN}(?:\d*,\d+{_POWER}|(?:{_SPACED}|{_LEAD}(?:\.\d{{3}})+)(?:,\d+)?)",
    Shape.MISSING: r"|\?|null|nan|\\n|<na>|#n/a",
    Shape.BLANK: r"na|n/a|none|nat|-|\.",
    Shape.BOOLEAN: "true|false",
    Shape.INFINITE: rf"{_SIGN}inf(?:inity)?",
    Shape.TIME: _TIME,
    Shape.LIST: r"\[.*\]",
}
_SHAPE = re.compile(
    "|".join(f"(?P<{shape.name}>{pattern})" for shape, pattern in _PATTERNS.items()),
    re.IGNORECASE | re.ASCII,
)
_LONGEST_NUMBER = 100
_PLAIN = {
    mark: str.maketrans({"\u2212": "-", mark: ".", other: None} | dict.fromkeys(_SPACES))
    for mark, other in (".,", ",.")
}


def shape_of(cell: Cell, typed: bool = False) -> Shape:
    if cell is None:
        return Shape.MISSING
    if isinstance(cell, tuple):
        return Shape.LIST
    if not isinstance(cell, str) and abs(cell) > sys.float_info.max:
        return Shape.INFINITE
    if isinstance(cell, int):
        return Shape.WHOLE if abs(cell) < 10**15 else Shape.CODE
    if isinstance(cell, float):
        return Shape.WHOLE if cell.is_integer() else Shape.POINT
    shape = _spelt(cell.strip())
    if not typed or shape is Shape.TIME or cell in ("true", "false"):
        return shape
    return Shape.QUOTED if shape in NUMBERS or shape is Shape.CODE else Shape.TEXT


def _spelt(text: str) -> Shape:
    match = _SHAPE.fullmatch(text) if len(text) < _LONGEST_NUMBER or text[0] == "[" else None
    shape = Shape[match.lastgroup] if match and match.lastgroup else Shape.TEXT
    return Shape.TEXT if shape is Shape.LIST and to_list(text) is None else shape


def to_number(text: str, shape: Shape, decimal: str = ".") -> int | float | None:
    """`decimal` settles only the cells that could be read either way."""
    if shape is not Shape.EITHER:
        decimal = "," if shape is Shape.COMMA or (shape is Shape.WHOLE and "," in text) else "."
    number = float(text.strip().translate(_PLAIN[decimal]))
    if shape is Shape.WHOLE:
        return int(number)
    return number if math.isfinite(number) else None


def to_list(text: str) -> list[str] | None:
    """A list as JSON or Python writes it."""
    for parse in (from_json, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if isinstance(items := parse(text), list):
                members = [_member(item) for item in items if item is not None]
                "".join(members).encode()  # half a surrogate pair is no text
                return members
    return None


def _member(item: object) -> str:
    return str(item).lower() if isinstance(item, bool) else str(item)


def to_id(cell: Cell, typed: bool = False) -> str | None:
    """Every digit is kept, but not the `.0` that a data frame adds to ids with gaps among them."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if cell is None or typed:
        return None if cell is None else str(cell) or None
    text = str(cell).strip()
    shape = _spelt(text)
    if shape is Shape.MISSING:
        return None
    return re.sub(r"[.,]0*$", "", text) if shape is Shape.WHOLE else text
