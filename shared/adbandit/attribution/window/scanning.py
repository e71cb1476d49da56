"""Reading many events of one type into columns, in one compiled pass over their JSON.

The scanner knows only the form in which `events.encode` writes: the fields in their order, with no
spaces. It refuses all else, which msgspec then decodes or rejects. So it may never take a text that
msgspec would reject, or read one differently.
"""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import inspect

from adbandit.attribution.window import literals
from adbandit.attribution.window.literals import REFUSED, at
from adbandit.core.arrays import Array, Ints
from adbandit.core.compiled import compiled, compiled_step
from adbandit.core.hashing import word
from adbandit.core.texts import NONE, SIZE_BITS, Texts, bounds, end_to_end, joined

_STRING, _RAW, _FLOAT, _INTEGER, _CHOICE, _LIST, _ONLY_NULL = range(7)
_KINDS: dict[type, int] = {inspect.StrType: _STRING, inspect.RawType: _RAW}
_KINDS |= {inspect.FloatType: _FLOAT, inspect.IntType: _INTEGER}
_KINDS |= {inspect.BoolType: _CHOICE, inspect.LiteralType: _CHOICE}
_LONGEST_WORD = 24  # bytes of a name with its punctuation, or of a choice
_WORD = np.dtype([("bytes", "<u8", 3), ("masks", "<u8", 3), ("size", "<i8")])
_FIELD = np.dtype(
    [(name, "<i8") for name in ("kind", "name", "choices", "required", "nullable", "null")]
    + [("least", "<f8"), ("most", "<f8")]
)
"""Its `name` and, after that, so many `choices` are words. `null` is the cell for none."""
_COMMA, _CLOSE, _CLOSE_LIST, _MINUS = b",}]-"
_NAN = np.array(np.nan).view(np.int64).item()


class Table(NamedTuple):
    """Columns by field. A number is a float, NaN for none; a choice is its place, -1 for none."""

    numbers: dict[str, Array]
    texts: dict[str, Texts]

    def take(self, rows: Array) -> "Table":
        return Table(
            {name: column[rows] for name, column in self.numbers.items()},
            {name: column[rows] for name, column in self.texts.items()},
        )


def extended(tables: Sequence[Table], more: Sequence[Table]) -> list[Table]:
    """Each with its part of `more`. Their texts, whose names differ, go on sharing one buffer."""
    texts = joined([ChainMap(*(one.texts for one in part)) for part in (tables, more)])
    return [
        Table(joined([one.numbers, rest.numbers]), {name: texts[name] for name in one.texts})
        for one, rest in zip(tables, more, strict=True)
    ]


def padded(values: Sequence[bytes]) -> Texts:
    """Each ends with a zero byte, and a whole word can be read from any place in one."""
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    return Texts(b"\0".join([*values, bytes(_LONGEST_WORD)]), end_to_end(sizes + 1) - 1, raw=True)


class Scanner:
    def __init__(self, event: type, wanted: Sequence[str], within: "Scanner | None" = None) -> None:
        """It gives the `wanted` fields, and checks all. `within` reads the first list's items.

        That list's column has its lengths.
        """
        info, self._within = inspect.type_info(event), within
        assert isinstance(info, inspect.StructType)
        tag = [inspect.Field("", info.tag_field or "", inspect.LiteralType((info.tag or "",)))]
        self._words: list[bytes] = []
        self._choices: dict[str, list[Any]] = {}
        fields = [*tag * bool(info.tag), *info.fields]
        self._fields = np.zeros(len(fields), _FIELD)
        for place, field in enumerate(fields):
            self._fields[place] = self._describe(field)
        names = [field.name for field in fields]
        self._wanted = {name: names.index(name) for name in wanted}
        words = np.array(list(map(_word, self._words)), _WORD)
        self._form: tuple[Array, Array] = self._fields, words

    def scan(self, texts: Texts) -> tuple[Ints, Table, Table]:
        """Which of these `padded` texts it has read; their columns, and those of their items."""
        within = self._within or self
        shortest = sum(within._form[1]["size"][within._fields["name"]] * within._fields["required"])
        rooms = len(texts), (len(texts.data) // shortest + 1) * (within is not self)
        cells, items = (
            np.empty((room, len(one._fields)), np.int64)
            for room, one in zip(rooms, (self, within), strict=True)
        )
        read, count = _scan(*texts.arrays, self._form, within._form, cells, items)
        own = within._table(texts.data, items[:count])
        return read, self._table(texts.data, cells[: len(read)]), own

    def table_of(self, events: Sequence[Any]) -> Table:
        """The same columns, of events that were decoded."""
        table = Table({}, {})
        for name, _, kind in self._columns():
            values = [getattr(event, name) for event in events]
            values = [None if one is msgspec.UNSET else one for one in values]
            if kind in (_STRING, _RAW):
                table.texts[name] = Texts.of(list(map(bytes, values)) if kind == _RAW else values)
            elif kind == _CHOICE:
                own = [-1 if one is None else self._choices[name].index(one) for one in values]
                table.numbers[name] = np.array(own, np.int64)
            elif kind == _LIST:
                table.numbers[name] = np.array(list(map(len, values)), np.int64)
            else:
                table.numbers[name] = np.array(values, float)
        return table

    def choices(self, name: str) -> list[Any]:
        return self._choices[name]

    def _columns(self) -> Iterator[tuple[str, int, int]]:
        kinds = self._fields["kind"].tolist()
        return ((name, place, kinds[place]) for name, place in self._wanted.items())

    def _table(self, data: bytes, cells: Ints) -> Table:
        table = Table({}, {})
        for name, place, kind in self._columns():
            column = cells[:, place].copy()
            if kind in (_STRING, _RAW):
                table.texts[name] = Texts(data, column, kind == _RAW)
            else:
                table.numbers[name] = column if kind in (_CHOICE, _LIST) else column.view(float)
        return table

    def _describe(self, field: inspect.Field) -> tuple[float, ...]:
        """As `_FIELD`."""
        types = field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,)
        own: Any = next(one for one in types if not isinstance(one, inspect.NoneType))
        kind, place = _KINDS.get(type(own), _ONLY_NULL), len(self._words)
        if isinstance(own, inspect.ListType) and self._within and field.required:
            kind = _LIST
        self._words.append(f'{"," if place else "{"}"{field.encode_name}":'.encode())
        self._words[-1] += b"[" * (kind == _LIST)
        choices = list(getattr(own, "values", (False, True))) if kind == _CHOICE else []
        self._choices[field.name] = choices
        self._words += map(msgspec.json.encode, choices)
        null = {_STRING: NONE, _CHOICE: -1}.get(kind, _NAN)
        # A field may be left out only where it then has no value; rankers write all others.
        required = field.default is not None and field.default is not msgspec.NODEFAULT
        required |= field.required
        least, most = getattr(own, "ge", None), getattr(own, "le", None)
        most = field.default if field.name == "format" else most  # a later one is for `decode`
        limits = -math.inf if least is None else least, math.inf if most is None else most
        return kind, place, len(choices), required, len(types) > 1, null, *limits


def _word(text: bytes) -> tuple[Array, Array, int]:
    own, masks = (one.ljust(_LONGEST_WORD, b"\0") for one in (text, b"\xff" * len(text)))
    return np.frombuffer(own, "<u8"), np.frombuffer(masks, "<u8"), len(text)


@compiled
def _scan(
    data: Array, spans: Ints, form: Any, within: Any, cells: Ints, items: Ints
) -> tuple[Ints, int]:
    """Returns which texts it has read, and how many items those have."""
    read, rows, count = np.empty(len(spans), np.int64), 0, 0
    for text, span in enumerate(spans):
        start, stop = bounds(span)
        place, field = _members(data, start, form, 0, cells, rows)
        last = count
        if place != REFUSED and field < cells.shape[1]:
            while True:
                place, _ = _members(data, place, within, 0, items, last)
                last += 1
                if place == REFUSED or at(data, place) != _COMMA:
                    break
                place += 1
            if place == REFUSED or at(data, place) != _CLOSE_LIST:
                continue
            cells[rows, field] = last - count
            place, _ = _members(data, place + 1, form, field + 1, cells, rows)
        if place == stop != REFUSED:
            read[rows], rows, count = text, rows + 1, last
    return read[:rows], count


@compiled_step
def _members(
    data: Array, place: int, form: Any, first: int, cells: Ints, row: int
) -> tuple[int, int]:
    """From the `first` field to the object's end, or to its list. Also the field that is next."""
    fields, words = form
    for number in range(first, len(fields)):
        field = fields[number]
        after, cell = _after_word(data, place, words, field["name"]), field["null"]
        if after == REFUSED:
            if field["required"]:
                return REFUSED, number
        elif field["kind"] == _LIST:
            return after, number
        elif field["nullable"] and literals.is_null(data, after):
            place = after + 4
        else:
            place, cell = _value(data, after, field, words)
            if place == REFUSED:
                return REFUSED, number
        cells[row, number] = cell
    return place + 1 if at(data, place) == _CLOSE else REFUSED, len(fields)


@compiled_step
def _value(data: Array, start: int, field: Any, words: Array) -> tuple[int, int]:
    """The place after it, and its cell."""
    kind = field["kind"]
    if kind in (_FLOAT, _INTEGER):
        place, digits, power, whole = literals.decimal(data, start)
        value = literals.nearest_float(digits, power)
        value = -value if at(data, start) == _MINUS and (digits or not whole) else value
        fits = field["least"] <= value <= field["most"] and (whole or kind == _FLOAT)
        cell = int(np.float64(value).view(np.int64))
        return place if fits else REFUSED, cell
    if kind == _STRING:
        place = literals.string(data, start, False)
        return place, start + 1 << SIZE_BITS | place - start - 2
    if kind == _RAW:
        place = literals.any_value(data, start)
        return place, start << SIZE_BITS | place - start
    for choice in range(field["choices"]):
        place = _after_word(data, start, words, field["name"] + 1 + choice)
        if place != REFUSED:
            return place, choice
    return REFUSED, 0


@compiled_step
def _after_word(data: Array, place: int, words: Array, number: int) -> int:
    own, differs = words[number], np.uint64(0)
    for i in range(3):
        differs |= word(data, place + 8 * i, 8) & own["masks"][i] ^ own["bytes"][i]
    return REFUSED if differs else place + own["size"]
