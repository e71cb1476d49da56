"""The tokens of one feature's values.

A category gives one token. A number gives its normal score, a coarse bin and a fine bin, and also
its exact value where values recur. A set or a text gives a token for each member or word, and a
vector one for each axis of its direction.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import repeat
from types import NoneType
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from adbandit.core.arrays import Array, Floats
from adbandit.core.texts import Texts
from adbandit.core.wire.schema import Value
from adbandit.model.features import lists
from adbandit.model.features.cells import keys_after, plain_strings, whole_numbers
from adbandit.model.features.numbers import LIMIT, NumberState, spell
from adbandit.model.features.tokens import KEY_MASK, OTHER, TOKEN, Tokens, key_of, pack, starts_of

LONGEST_REMEMBERED = 100
_MANY = 8
_LONG_NAME = 1000
_FINE_BINS = 5  # in a coarse bin, which is one standard deviation wide
_LAST_BIN = round(LIMIT * _FINE_BINS)
_LOOKED_UP = frozenset({str, int, float, NoneType})


class Feature:
    """Encodes the values of one name, and remembers those that may come again."""

    def __init__(
        self,
        stem: str,
        field: int,
        number: NumberState | None,
        code: bool,
        tally: Callable[[int], None],
        parts: Literal["words", "axes"] | None = None,
    ) -> None:
        """`code`: its numbers are categories. `tally` counts the values remembered."""
        self._known: dict[object, bytes] = {None: b""}
        self._stem, self._field, self._code, self._tally = f"{stem}=", field, code, tally
        self._parts = parts
        self._quantity = quantity = _Quantity(stem, number) if number else None
        self._continuous = number is not None and not number.scale.repeats and not code
        self._number = quantity.encode if quantity and self._continuous else self._recurring

    def encode(self, value: Value) -> bytes:
        if isinstance(value, str):
            return self._known.get(value) or self._text(value)
        if isinstance(value, bool):
            return self._flags[value]
        if isinstance(value, list):
            return self._list(value)
        return b"" if value is None else self._number(value)

    def encode_all(self, values: Sequence[Value]) -> list[bytes]:
        # A list cannot be looked up, and True would find the tokens of the number 1.
        if not _LOOKED_UP.issuperset(map(type, values)):
            return list(map(self.encode, values))
        with suppress(KeyError):
            return list(map(self._known.__getitem__, values))
        fresh = set(values).difference(self._known)
        if len(fresh) > _MANY and self._parts != "words":
            self._remember_all(fresh)
        known, encode = self._known.get, self.encode
        return [known(value) or encode(value) for value in values]

    def encode_new(self, values: Sequence[Any]) -> list[bytes]:
        if set(map(type, values)) == {str} and self._parts != "words":
            return self._categories(values, crossed=True)
        return list(map(self.encode, values))

    def encode_column(self, values: Sequence[Any]) -> Tokens:
        kinds = set(map(type, values)) - {NoneType}
        if kinds == {str} and self._parts != "words" and len(self._stem) <= _LONG_NAME:
            return self._column(Texts.of(values), crossed=True)
        if kinds <= {int, float} and self._quantity and self._continuous:
            numbers = np.array(values, float)  # None becomes NaN
            present = ~np.isnan(numbers)
            return _rows(self._quantity.encode_all(numbers[present]), present)
        return Tokens.from_rows(list(map(self.encode, values)))

    def encode_plain(self, values: Texts) -> Tokens | None:
        """Strings and whole numbers in JSON are hashed where they lie, with no object for any."""
        if self._parts == "words" or len(self._stem) > _LONG_NAME:
            return None
        if strings := plain_strings(values):
            return self._column(strings, crossed=True)
        if (numbers := whole_numbers(values)) is None:
            return None
        if self._code or not self._quantity:
            return self._column(values, crossed=self._code)
        items = self._quantity.encode_all(numbers)
        if not self._continuous:
            items = np.hstack([_raw(self._column(values, False).items)[:, None], _raw(items)])
        return _rows(items, values.present)

    def _column(self, values: Texts, crossed: bool) -> Tokens:
        """As `_category` for each."""
        items = np.empty(len(keys := keys_after(self._stem, values)), TOKEN)
        items["key"], items["field"], items["value"] = keys, self._field, 1
        items["crossed"] = crossed and self._field != OTHER
        return Tokens(items, starts_of(values.present))

    @cached_property
    def _flags(self) -> tuple[bytes, bytes]:
        return self._category("false", crossed=True), self._category("true", crossed=True)

    def _text(self, value: str) -> bytes:
        split = self._parts == "words"
        tokens = self._members(lists.words(value)) if split else self._category(value, crossed=True)
        return self._remember(value, tokens) if len(value) <= LONGEST_REMEMBERED else tokens

    def _list(self, values: Sequence[Any]) -> bytes:
        if (vector := lists.vector(values, self._parts == "axes")) is not None:
            return lists.axes(self._stem, self._field, vector / (np.linalg.norm(vector) or 1))
        if self._parts == "words":
            values = lists.words(" ".join(map(str, values)))
        return self._members(values)

    def _members(self, values: Sequence[Any]) -> bytes:
        if len(values) == 1 and type(values[0]) is str:
            return self._category(values[0], crossed=True)
        members = lists.members(values)
        # A long list must not outweigh the other features.
        weight = 1 / math.sqrt(len(members) / 4) if len(members) > 4 else 1.0
        return b"".join(self._categories(members, True, weight))

    def _recurring(self, value: float) -> bytes:
        if tokens := self._known.get(value):
            return tokens
        tokens = self._category(spell(value, exact=self._code), crossed=self._code)
        if self._quantity and not self._code:
            tokens += self._quantity.encode(value)
        return self._remember(value, tokens)

    def _category(self, value: str, crossed: bool) -> bytes:
        return pack(key_of(self._stem + value), self._field, crossed and self._field != OTHER, 1.0)

    def _categories(self, values: Iterable[str], crossed: bool, weight: float = 1.0) -> list[bytes]:
        """As `_category` for each, without a call for each."""
        stem, field, digest = self._stem, self._field, xxh3_64_intdigest
        if len(stem) > _LONG_NAME:
            stem, digest = "", _after(stem)
        crossed = crossed and field != OTHER
        return [
            pack(digest((stem + value).encode()) & KEY_MASK, field, crossed, weight)
            for value in values
        ]

    def _remember_all(self, values: Collection[Any]) -> None:
        texts = [v for v in values if type(v) is str and len(v) <= LONGEST_REMEMBERED]
        numbers = [] if self._quantity else [v for v in values if type(v) is not str]
        spelt = map(spell, numbers, repeat(self._code))
        self._tally(len(texts) + len(numbers))
        self._known.update(zip(texts, self._categories(texts, True), strict=True))
        self._known.update(zip(numbers, self._categories(spelt, self._code), strict=True))

    def _remember(self, value: str | float, tokens: bytes) -> bytes:
        self._tally(1)
        self._known[value] = tokens
        return tokens


def encode_unknown(stem: str, value: str | float) -> bytes:
    """What `Feature` gives for a name that has no field, without the cost of making one."""
    text = value if isinstance(value, str) else spell(value, exact=False)
    return pack(key_of(f"{stem}={text}"), OTHER, False, 1.0)


def _after(stem: str) -> Callable[..., int]:
    """The digest of the stem followed by other bytes, for which the stem is read only once."""
    start = xxh3_64(stem.encode())

    def digest(rest: bytes) -> int:
        state = start.copy()
        state.update(rest)
        return state.intdigest()

    return digest


class _Quantity:
    """A number's score, its coarse bin and its fine bin."""

    def __init__(self, stem: str, number: NumberState) -> None:
        key, field, score_of = key_of(stem), number.field, number.scale.score

        @cache
        def bins(fine: int) -> bytes:
            coarse = pack(key_of(f"{stem}c{round(fine / _FINE_BINS)}"), field + 1, True, 1.0)
            return coarse + pack(key_of(f"{stem}f{fine}"), field + 2, False, 1.0)

        def encode(value: float) -> bytes:
            score = score_of(value)
            return pack(key, field, True, score) + bins(round(score * _FINE_BINS))

        self.encode, self._bins, self._scale = encode, bins, number.scale
        self._unscored = pack(key, field, True, 0.0)

    def encode_all(self, values: Floats) -> Array:
        """(values, 3)."""
        scores = self._scale.score_all(values)
        bins = np.rint(scores * _FINE_BINS).astype(int)
        items: Array = self._by_bin.take(bins + _LAST_BIN, axis=0)
        items["value"][:, 0] = scores
        return items

    @cached_property
    def _by_bin(self) -> Array:
        rows = (self._unscored + self._bins(fine) for fine in range(-_LAST_BIN, _LAST_BIN + 1))
        return np.frombuffer(b"".join(rows), TOKEN).reshape(-1, 3)


def _raw(items: Array) -> Array:
    """NumPy would copy a token's fields one by one."""
    return items.view("V12")


def _rows(items: Array, present: Array) -> Tokens:
    """`items` has a row for each that is present."""
    return Tokens(items.ravel().view(TOKEN), starts_of(present * items.shape[1]))
