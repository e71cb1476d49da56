"""Inferring a column's type from a summary of all its cells."""

import re
from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import FRACTIONS, NUMBERS, CellFormat, Shape
from adbandit.datasets.source import SourceFile

Kind: TypeAlias = Literal["number", "code", "category", "boolean", "set", "time", "empty"]

_FEW = 32
_PLACEHOLDERS = 2  # words such as "unknown" that a column of numbers may hold in any quantity
CODE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|code|zip|zipcode|postcode))$|[a-z](?:Id|ID|Code)$")


class Sighting(NamedTuple):
    place: str
    cell: str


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

    def lacked_by(self, rows: int, source: SourceFile) -> None:
        """Count as missing the `rows` that came before this column first appeared."""
        if rows:
            self.shapes[Shape.MISSING], self.values[""] = rows, rows
            self.places[""] = place = source.at(1, self.name)
            self.first[source, Shape.MISSING] = Sighting(place, "")

    def add(self, block: Block) -> None:
        texts, shapes, codes = block.cells(self.name)
        counts = np.bincount(codes, minlength=len(shapes))

        def sighting(code: int) -> Sighting:
            return Sighting(block.at(int((codes == code).argmax()), self.name), str(texts[code]))

        totals = np.bincount(shapes, counts)
        for code in sorted((shapes == shape).argmax() for shape in totals.nonzero()[0]):
            shape = Shape(shapes[code])
            self.shapes[shape] += int(totals[shape])
            if (block.source, shape) not in self.first:
                self.first[block.source, shape] = sighting(int(code))
        if len(self._words) <= _PLACEHOLDERS:
            self._words.update(texts.filter(shapes == Shape.TEXT)[:_FEW].to_pylist())
        for code, cell in enumerate(() if self.many else texts[: 9 * _FEW].to_pylist()):
            if cell not in self.places:
                if len(self.places) == _FEW:
                    self.many = True
                    break
                self.places[cell] = sighting(code).place
            self.values[cell] += int(counts[code])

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
        if self.many and len(self._words) <= _PLACEHOLDERS:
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
