"""Inferring a column's type from a summary of all its cells."""

import re
from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adbandit.core.arrays import Ints
from adbandit.core.compiled import compiled
from adbandit.datasets.cells import FRACTIONS, NUMBERS, CellFormat, Cells, Shape
from adbandit.datasets.source import SourceFile

Kind: TypeAlias = Literal["number", "code", "category", "boolean", "set", "time", "empty"]

_FEW, _SHAPES = 32, len(Shape)
_PLACEHOLDERS = 2  # words such as "unknown" that a column of numbers may hold in any quantity
CODE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|code|zip|zipcode|postcode))$|[a-z](?:Id|ID|Code)$")


class Sighting(NamedTuple):
    place: str
    cell: str


class Summary(NamedTuple):
    """What a `Profile` needs of one block's cells. It is plain data, which workers can exchange."""

    shapes: list[tuple[int, int, int, str]]
    """Each shape with its count, and the line and text of its first cell."""
    words: list[str]
    values: list[tuple[str, int, int]]
    """The first distinct cells, each with its count and its first line."""

    @classmethod
    def of(cls, cells: Cells, lines: Ints, known: "Profile | None") -> "Summary":
        """It leaves out what the profile is `known` to have enough of."""
        many, wordy = (known.many, known.wordy) if known else (False, False)
        texts, shapes, codes = cells
        counts, rows, totals, firsts = _tally(codes.astype(np.int32, copy=False), shapes)

        def line(code: int) -> int:
            return int(lines[rows[code]])

        values, distinct = [], set[str]()
        for code, cell in enumerate(() if many else texts[: 9 * _FEW].to_pylist()):
            if len(distinct) > _FEW:
                break
            distinct.add(cell)
            values.append((cell, int(counts[code]), line(code)))
        words = () if wordy else np.flatnonzero(shapes == int(Shape.TEXT))[:_FEW]
        found = sorted(firsts[totals > 0].tolist())
        return cls(
            [(int(shapes[n]), int(totals[shapes[n]]), line(n), str(texts[n])) for n in found],
            texts.take(words).to_pylist() if len(words) else [],
            values,
        )

    @classmethod
    def of_gaps(cls, rows: int, line: int) -> "Summary":
        """For rows that lack the column."""
        return cls([(Shape.MISSING, rows, line, "")], [], [("", rows, line)])


@compiled
def _tally(codes: Ints, shapes: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Each code's count of rows and its first row; then each shape's count and its first code."""
    counts, rows = np.zeros(len(shapes), np.int32), np.zeros(len(shapes), np.int32)
    for row in range(len(codes) - 1, -1, -1):
        code = np.uint32(codes[row])
        counts[code], rows[code] = counts[code] + 1, row
    totals, firsts = np.zeros(_SHAPES, np.int64), np.zeros(_SHAPES, np.int64)
    for cell in range(len(shapes) - 1, -1, -1):
        shape = np.uint8(shapes[cell])
        totals[shape], firsts[shape] = totals[shape] + counts[cell], cell
    return counts, rows, totals, firsts


class Profile:
    """Takes the same memory for any number of rows."""

    def __init__(self, name: str) -> None:
        self.name, self.feature = name, re.sub(r"(?i)^(context|features)\.", "", name)
        """`feature` is its name in a request."""
        self.shapes: Counter[Shape] = Counter()
        self.first: dict[tuple[SourceFile, Shape], Sighting] = {}
        self.values: Counter[str] = Counter()
        """The first few distinct cells; `many` says that there are more."""
        self.places: dict[str, str] = {}
        self.many = False
        self._words: set[str] = set()
        self.kind: Kind = "empty"
        self._separator = ""
        self.coded = False
        """`coded`: a request might send as a number what is a category here."""
        self.decimal: dict[SourceFile, str] = {}

    @property
    def wordy(self) -> bool:
        """It has more words than a column of numbers may."""
        return len(self._words) > _PLACEHOLDERS

    def add(self, summary: Summary, source: SourceFile) -> None:
        for number, count, line, cell in summary.shapes:
            self.shapes[shape := Shape(number)] += count
            if (source, shape) not in self.first:
                self.first[source, shape] = Sighting(source.at(line, self.name), cell)
        if not self.wordy:
            self._words.update(summary.words)
        for cell, count, line in () if self.many else summary.values:
            if cell not in self.places:
                if len(self.places) == _FEW:
                    self.many = True
                    break
                self.places[cell] = source.at(line, self.name)
            self.values[cell] += count

    def count(self, *shapes: Shape) -> int:
        return sum(self.shapes[shape] for shape in shapes)

    def seen(self, *shapes: Shape) -> Sighting | None:
        return next((seen for (_, shape), seen in self.first.items() if shape in shapes), None)

    def choose_kind(self, categorical: bool, separator: str, exact: bool) -> None:
        """Choose the kind, once every row has been added. `exact` cells come from requests.

        With a `separator`, each cell is a set.
        """
        self.kind, self._separator = "set" if separator else self._kind(), separator
        if exact and self.kind in ("code", "category"):
            self.kind = "number" if self.count(*NUMBERS, Shape.CODE) else "category"
        if categorical and self.kind in ("number", "time", "empty"):
            self.kind = "code"
        self.coded = self.kind == "code" or (
            self.kind == "category"
            and not exact
            and self.count(Shape.CODE, Shape.QUOTED, *NUMBERS) > 0
        )

    def _kind(self) -> Kind:
        present = self.shapes.total() - self.count(Shape.MISSING, Shape.BLANK, Shape.INFINITE)
        if not present:
            return "category" if self.count(Shape.BLANK) else "empty"
        if self.count(Shape.LIST) > present / 2:
            return "set"
        if self.count(Shape.TIME) > 0.9 * present:
            return "time"
        if self.count(Shape.BOOLEAN) == present:
            return "boolean"
        if self.many and not self.wordy:
            present -= self.count(Shape.TEXT)
        if self.count(Shape.CODE, Shape.QUOTED, *NUMBERS) < max(0.9 * present, 1):
            return "category"
        if self.count(*FRACTIONS) > self.count(Shape.CODE, Shape.QUOTED):
            return "number"
        coded = self.count(Shape.CODE) or self.count(Shape.QUOTED) > present / 2
        return "code" if coded or CODE_NAME.search(self.name) else "number"

    def cell_format(self, source: SourceFile) -> CellFormat:
        if self._separator:
            return CellFormat("split", self._separator)
        if self.kind == "number":
            return CellFormat("number", self.decimal.get(source, "."))
        if self.kind != "code":
            return CellFormat("text" if self.kind == "category" else "plain")
        if not self.count(Shape.POINT, Shape.COMMA):
            return CellFormat("id")
        # Fractions keep their digits, since version 2.10 is not version 2.1.
        return CellFormat("digits", "," if self.count(Shape.COMMA) else ".")
