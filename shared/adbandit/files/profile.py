"""What a column holds over all its rows, and so what its cells would be in a /rank request."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from adbandit.files.cells import NUMBERS, Shape, shape_of, to_id, to_list, to_number
from adbandit.files.source import Block, Cell, Source
from adbandit.schema import Features, Value

Kind: TypeAlias = Literal["number", "code", "category", "boolean", "set", "time", "empty"]

_FEW = 32
_PLACEHOLDERS = 2  # words such as "unknown" that a column of numbers may hold in any quantity
CODE_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|code|zip|zipcode|postcode))$|[a-z](?:Id|ID|Code)$")
FRACTIONS = (Shape.POINT, Shape.COMMA, Shape.EITHER)


class Sighting(NamedTuple):
    place: str
    cell: Cell


class Profile:
    """Takes the same memory for any number of rows."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.shapes: Counter[Shape] = Counter()
        self.first: dict[tuple[Source, Shape], Sighting] = {}
        self.values: Counter[Cell] = Counter()
        """The first few distinct cells; `many` says that there are more."""
        self.places: dict[Cell, str] = {}
        self.many = False
        self._words: set[Cell] = set()
        self.kind: Kind = "empty"
        self.decimal: dict[Source, str] = {}

    def add(self, block: Block) -> None:
        typed = block.source.typed
        shapes: dict[Shape, list[Cell]] = {}
        counts = Counter(block.cells(self.name))
        for cell in counts:
            shapes.setdefault(shape_of(cell, typed), []).append(cell)
        for shape, cells in shapes.items():
            self.shapes[shape] += sum(map(counts.__getitem__, cells))
            if (block.source, shape) not in self.first:
                self.first[block.source, shape] = Sighting(block.at(self.name, cells[0]), cells[0])
        if len(self._words) <= _PLACEHOLDERS:
            self._words.update(shapes.get(Shape.TEXT, [])[: _PLACEHOLDERS + 1])
        for cell in () if self.many else counts:
            if cell not in self.places:
                if len(self.places) == _FEW:
                    self.many = True
                    break
                self.places[cell] = block.at(self.name, cell)
            self.values[cell] += counts[cell]

    def count(self, *shapes: Shape) -> int:
        return sum(self.shapes[shape] for shape in shapes)

    def seen(self, *shapes: Shape) -> Sighting | None:
        return next((seen for (_, shape), seen in self.first.items() if shape in shapes), None)

    def settle(self, categorical: bool) -> None:
        """Choose the kind, once every row has been added."""
        self.kind = self._kind()
        if categorical and self.kind in ("number", "time", "empty"):
            self.kind = "code"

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

    @property
    def coded(self) -> bool:
        """Whether a request might send as a number what is a category here."""
        digits = self.count(Shape.CODE, Shape.QUOTED, *NUMBERS)
        return self.kind == "code" or (self.kind == "category" and digits > 0)

    def convert(self, block: Block) -> list[Value]:
        cells = block.cells(self.name)
        values = {cell: self.value(cell, block.source) for cell in set(cells)}
        return list(map(values.__getitem__, cells))

    def value(self, cell: Cell, source: Source) -> Value:
        if isinstance(cell, tuple):
            return list(cell)
        shape = shape_of(cell, source.typed)
        word = isinstance(cell, str) and self.kind == "category"
        if shape is Shape.MISSING or (shape is Shape.INFINITE and not word):
            return None
        if not isinstance(cell, str):
            return to_id(cell) if self.coded else cell
        if shape is Shape.BOOLEAN:
            return cell.strip().lower() == "true"
        return cell if source.typed else self._parse(cell.strip(), shape, source)

    def _parse(self, text: str, shape: Shape, source: Source) -> Value:
        if shape is Shape.LIST:
            return to_list(text)
        if shape is Shape.BLANK and self.kind != "category":
            return None
        if self.kind == "number" and (shape in NUMBERS or shape is Shape.CODE):
            return to_number(text, shape, self.decimal.get(source, "."))
        if self.kind != "code":
            return text
        if not self.count(Shape.POINT, Shape.COMMA):
            return to_id(text)
        # Fractions keep their digits, since version 2.10 is not version 2.1.
        commas = self.count(Shape.COMMA) and shape in NUMBERS and shape is not Shape.POINT
        return text.replace(",", ".") if commas else text


def feature_rows(columns: Mapping[str, Profile], block: Block) -> list[Features]:
    """Each row's features by name, without the missing ones."""
    if not columns:
        return [{} for _ in block.lines]
    values = [column.convert(block) for column in columns.values()]
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*values, strict=True)
    ]
