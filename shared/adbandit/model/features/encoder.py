"""Encoding named values as hashed tokens, with no schema to declare.

Each token belongs to a field, usually that of its feature's name. Each field has its own prior.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from adbandit.core.config.text import fold
from adbandit.core.texts import Texts
from adbandit.core.wire.schema import Features, Value
from adbandit.model.features.numbers import NumberState
from adbandit.model.features.tokens import (
    CONSTANT,
    FIRST_NAMED_FIELD,
    ID,
    KEY_MASK,
    MOST_NAMES,
    OTHER,
    POSITION,
    TOKEN,
    Tokens,
    key_of,
    pack,
)
from adbandit.model.features.values import LONGEST_REMEMBERED, Feature, encode_unknown

_MOST_REMEMBERED = 100_000
_FOLDED_AT_ONCE = 2**16
_NAME_PART = re.compile(rf"(?s).{{1,{_FOLDED_AT_ONCE}}}[^\s-]*")
_FEWEST_FOR_COLUMNS = 8
_LAST_POSITION = 63
CONSTANT_TOKEN = pack(0, CONSTANT, False, 1.0)


class SideState(BaseModel):
    """What is known about the features of contexts, or of ads."""

    fields: int = FIRST_NAMED_FIELD
    names: dict[str, int] = {}
    numbers: dict[str, NumberState] = {}
    vectors: dict[str, int] = {}
    """The usual length of each."""


class Pair(BaseModel, frozen=True):
    """A name of the context and one of the ad, whose values are compared."""

    context: str
    ad: str | None
    """None is its id."""
    centre: float = 0.0
    spread: float = 0.0
    """Of the dot product of two vectors; 0 for a match of strings."""


class EncoderState(BaseModel):
    categorical: list[str] = []
    text: list[str] = []
    pairs: list[Pair] = []
    context: SideState = SideState()
    ad: SideState = SideState()


class Side:
    """Encodes the features of contexts, or those of ads."""

    def __init__(
        self, prefix: str, state: SideState, categorical: Iterable[str], text: Iterable[str] = ()
    ) -> None:
        self.state = state
        self._prefix = prefix
        self._categorical = frozenset(map(fold, categorical))
        self._text = frozenset(map(fold, text))
        self._features: dict[str, Feature] = {}
        self._remembered = 0

    def encode(self, features: Features) -> bytes:
        known = self._features.get
        return b"".join(
            [
                found.encode(features[name])
                if (found := known(name))
                else self._new(name, features[name])
                for name in sorted(features)
            ]
        )

    def encode_all(self, rows: Sequence[Features]) -> list[bytes]:
        """As `encode`, but a column at a time where rows share their names, which is quicker."""
        names: set[str] = set().union(*rows)
        cells = len(names) * len(rows)
        if len(rows) < _FEWEST_FOR_COLUMNS or not 0 < cells <= 3 * sum(map(len, rows)):
            return list(map(self.encode, rows))
        columns = [
            self._feature(name).encode_all([row.get(name) for row in rows])
            for name in sorted(names)
        ]
        return list(map(b"".join, zip(*columns, strict=True)))

    def encode_new(self, spelt: str, values: Sequence[Value]) -> list[bytes]:
        """Values of one name, which the caller will remember."""
        if len(values) < _FEWEST_FOR_COLUMNS:
            return [self.encode({spelt: value}) for value in values]
        return self._feature(spelt).encode_new(values)

    def encode_column(self, spelt: str, values: Sequence[Value]) -> Tokens:
        """As `encode_new`, with a row for each value."""
        return self._feature(spelt).encode_column(values)

    def encode_plain(self, spelt: str, values: Texts) -> Tokens | None:
        """The same for JSON values, if they are of a kind that need not be decoded."""
        return self._feature(spelt).encode_plain(values)

    def _new(self, spelt: str, value: Value) -> bytes:
        """Where names keep changing, remembering each would cost more than encoding it."""
        name = folded(spelt)
        if len(self._features) >= MOST_NAMES and type(value) in (str, int, float):
            state = self.state
            known = state.names, state.numbers, self._categorical, self._text
            if not any(name in names for names in known):
                return encode_unknown(f"{self._prefix}{name}\0", value)  # type: ignore[arg-type]
        return self._make(spelt, name).encode(value)

    def _feature(self, spelt: str) -> Feature:
        return self._features.get(spelt) or self._make(spelt, folded(spelt))

    def _make(self, spelt: str, name: str) -> Feature:
        state = self.state
        field, code = state.names.get(name, OTHER), name in self._categorical
        parts: Any = "words" if name in self._text else "axes" if name in state.vectors else None
        stem = f"{self._prefix}{name}\0"
        feature = Feature(stem, field, state.numbers.get(name), code, self._tally, parts)
        if len(self._features) >= 2 * MOST_NAMES:
            self._features.clear()
        if len(spelt) <= LONGEST_REMEMBERED:
            self._features[spelt] = feature
        return feature

    def _tally(self, count: int) -> None:
        self._remembered += count
        if self._remembered >= _MOST_REMEMBERED:
            self._remembered = 0
            self._features.clear()


def folded(spelt: str) -> str:
    """A column headed "Site Id" and the request key "site_id" are one feature."""
    if len(spelt) <= _FOLDED_AT_ONCE:
        return fold(spelt)
    # `fold` holds every word at once, so a huge name goes in parts that end between words.
    return "_".join(filter(None, (fold(part[0]) for part in _NAME_PART.finditer(spelt))))


class Encoder:
    def __init__(self, state: EncoderState) -> None:
        self.state = state
        self.contexts = Side("c", state.context, state.categorical, state.text)
        self.ads = Side("a", state.ad, state.categorical, state.text)

    def context(self, features: Features, position: int = 0) -> bytes:
        return CONSTANT_TOKEN + self.contexts.encode(features) + position_token(position)


def position_token(position: int) -> bytes:
    """Position is known only in training; a request is scored as if in position 0."""
    if not position:
        return b""
    return pack(key_of(f"p{min(position, _LAST_POSITION)}"), POSITION, False, 1.0)


def ad_row(ad_id: str | None, tokens: bytes) -> bytes:
    """A file row may name no ad; its id token then has no effect."""
    named = ad_id is not None
    return pack(key_of(f"i{ad_id}"), ID, named, named) + tokens


def id_tokens(ad_ids: Texts) -> Tokens:
    """As `ad_row` begins each, without a call for each."""
    items, named = np.empty(len(ad_ids), TOKEN), ad_ids.present
    heads = Texts.of(["iNone", "i"])[named.astype(int)]
    items["key"], items["field"] = ad_ids.after(heads).hashes & KEY_MASK, ID
    items["crossed"] = items["value"] = named
    return Tokens(items, np.arange(len(items) + 1))
