"""The tokens of one feature's values.

A category gives one token. A number gives its normal score, a coarse bin and a fine bin, and also
its exact value where values recur.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from types import NoneType

from adbandit.features.numbers import NumberState, spell
from adbandit.features.tokens import OTHER, key_of, pack
from adbandit.schema import Value

LONGEST_REMEMBERED = 100
_FINE_BINS = 5  # in a coarse bin, which is one standard deviation wide
_LOOKED_UP = frozenset({str, int, float, NoneType})


class Feature:
    """Encodes the values of one name, and remembers those that may come again."""

    def __init__(
        self,
        stem: str,
        field: int,
        number: NumberState | None,
        code: bool,
        tally: Callable[[], None],
    ) -> None:
        """`code`: its numbers are categories. `tally` is called for each value remembered."""
        self._known: dict[object, bytes] = {}
        self._stem, self._field, self._code, self._tally = stem, field, code, tally
        self._quantity = _quantity(stem, number) if number else None
        continuous = number is not None and not number.scale.repeats and not code
        self._number = self._quantity if self._quantity and continuous else self._recurring

    def encode(self, value: Value) -> bytes:
        if isinstance(value, str):
            return self._known.get(value) or self._text(value)
        if isinstance(value, bool):
            return self._flags[value]
        if isinstance(value, list):
            return self._members(value)
        return b"" if value is None else self._number(value)

    def encode_all(self, values: Sequence[Value]) -> list[bytes]:
        # A list cannot be looked up, and True would find the tokens of the number 1.
        if not _LOOKED_UP.issuperset(map(type, values)):
            return list(map(self.encode, values))
        known, encode = self._known.get, self.encode
        return [known(value) or encode(value) for value in values]

    @cached_property
    def _flags(self) -> tuple[bytes, bytes]:
        return self._category("false", crossed=True), self._category("true", crossed=True)

    def _text(self, value: str) -> bytes:
        tokens = self._category(value, crossed=True)
        return self._remember(value, tokens) if len(value) <= LONGEST_REMEMBERED else tokens

    def _members(self, values: Sequence[str]) -> bytes:
        members = sorted(set(values))
        # A long list must not outweigh the other features.
        weight = 1 / math.sqrt(max(len(members) / 4, 1))
        return b"".join(self._category(member, True, weight) for member in members)

    def _recurring(self, value: float) -> bytes:
        if tokens := self._known.get(value):
            return tokens
        tokens = self._category(spell(value, exact=self._code), crossed=self._code)
        if self._quantity and not self._code:
            tokens += self._quantity(value)
        return self._remember(value, tokens)

    def _category(self, value: str, crossed: bool, weight: float = 1.0) -> bytes:
        key = key_of(f"{self._stem}={value}")
        return pack(key, self._field, crossed and self._field != OTHER, weight)

    def _remember(self, value: str | float, tokens: bytes) -> bytes:
        self._tally()
        self._known[value] = tokens
        return tokens


def _quantity(stem: str, number: NumberState) -> Callable[[float], bytes]:
    key, field, score_of = key_of(stem), number.field, number.scale.score

    @cache
    def bins(fine: int) -> bytes:
        coarse = pack(key_of(f"{stem}c{round(fine / _FINE_BINS)}"), field + 1, True, 1.0)
        return coarse + pack(key_of(f"{stem}f{fine}"), field + 2, False, 1.0)

    def encode(value: float) -> bytes:
        score = score_of(value)
        return pack(key, field, True, score) + bins(round(score * _FINE_BINS))

    return encode
