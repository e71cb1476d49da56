"""From named values to hashed tokens, with no schema to declare.

A category gives one token. A number gives its normal score, a coarse bin and a fine bin, and also
its exact value where values recur. Each token belongs to a field, and each field has its own prior.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from xxhash import xxh3_64_intdigest

from adbandit.features.numbers import Scale, as_float, spell
from adbandit.features.tokens import (
    CONSTANT,
    FIRST_NAMED_FIELD,
    ID,
    MOST_NAMES,
    OTHER,
    POSITION,
    pack,
)
from adbandit.schema import Features

_MOST_REMEMBERED = 100_000
_LONGEST_REMEMBERED = 100
_SAMPLE = 100
_FINE_BINS = 5  # in a coarse bin, which is one standard deviation wide
_LAST_POSITION = 63


class NumberState(BaseModel):
    scale: Scale
    field: int
    """The field of the score; those of the coarse and the fine bin follow it."""


class SideState(BaseModel):
    """What is known about the features of contexts, or of ads."""

    fields: int = FIRST_NAMED_FIELD
    names: dict[str, int] = {}
    numbers: dict[str, NumberState] = {}


class EncoderState(BaseModel):
    categorical: list[str] = []
    context: SideState = SideState()
    ad: SideState = SideState()


def _key(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) & 0xFFFFFFFF


def _fold(name: str) -> str:
    """A column headed "Device " and the request key "device" are one feature."""
    return name.strip().casefold()


class Side:
    def __init__(self, prefix: str, state: SideState, categorical: Iterable[str]) -> None:
        self.state = state
        self.samples: dict[str, Counter[float]] = {}
        """Values of the numbers that have no scale yet."""
        self._prefix = prefix
        self._categorical = frozenset(map(_fold, categorical))
        self._known: dict[tuple[str, object], bytes] = {}
        self._bins: dict[tuple[str, int], tuple[int, bytes]] = {}

    def encode(self, features: Features) -> bytes:
        known = self._known
        parts = []
        for name, value in sorted(features.items()):
            if value is None:
                continue
            if value is True or value is False:  # as keys they would equal 1 and 0
                value = "true" if value else "false"
            elif isinstance(value, list):
                parts.append(self._encode_set(_fold(name), value))
                continue
            parts.append(known.get((name, value)) or self._encode_one(name, value))
        return b"".join(parts)

    def adapt(self, rows: Iterable[Features]) -> None:
        """Give new features a field, and numbers a scale once enough of them have been seen."""
        state, fields_before = self.state, self.state.fields
        new_names: set[str] = set()
        for row in rows:
            for spelt, value in row.items():
                name = _fold(spelt)
                if name not in state.names and name not in new_names:
                    if value is None or len(state.names) + len(new_names) >= MOST_NAMES:
                        continue
                    new_names.add(name)
                if name in state.numbers or name in self._categorical:
                    continue
                if isinstance(value, (int, float)) and not isinstance(value, bool):
                    if name not in self.samples:
                        self.samples[name] = Counter()
                    self.samples[name][as_float(value)] += 1
        for name in sorted(new_names):
            state.names[name] = state.fields
            state.fields += 1
        for name, counts in sorted(self.samples.items()):
            if len(counts) > 1 and counts.total() >= _SAMPLE:
                state.numbers[name] = NumberState(scale=Scale.fit(counts), field=state.fields)
                state.fields += 3
                del self.samples[name]
        if state.fields != fields_before:
            self._known.clear()

    def _encode_one(self, spelt: str, value: str | float) -> bytes:
        name = _fold(spelt)
        number = self.state.numbers.get(name)
        if isinstance(value, str):
            tokens = self._category(name, value, crossed=True)
        elif name in self._categorical:
            tokens = self._category(name, spell(value, exact=True), crossed=True)
        elif number is None or number.scale.repeats:
            tokens = self._category(name, spell(value, exact=False), crossed=False)
            tokens += self._quantity(name, number, value) if number else b""
        else:
            return self._quantity(name, number, value)
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        if len(name) + (len(value) if isinstance(value, str) else 0) <= _LONGEST_REMEMBERED:
            self._known[spelt, value] = tokens
        return tokens

    def _encode_set(self, name: str, values: Sequence[str]) -> bytes:
        members = sorted(set(values))
        # A long list must not outweigh the other features.
        weight = 1 / math.sqrt(max(len(members) / 4, 1))
        return b"".join(self._category(name, member, True, weight) for member in members)

    def _category(self, name: str, value: str, crossed: bool, weight: float = 1.0) -> bytes:
        field = self.state.names.get(name, OTHER)
        key = _key(f"{self._prefix}{name}\0={value}")
        return pack(key, field, crossed and field != OTHER, weight)

    def _quantity(self, name: str, number: NumberState, value: float) -> bytes:
        score = number.scale.score(value)
        fine = round(score * _FINE_BINS)
        if (found := self._bins.get((name, fine))) is None:
            stem, coarse = f"{self._prefix}{name}\0", round(fine / _FINE_BINS)
            bins = pack(_key(f"{stem}c{coarse}"), number.field + 1, True, 1.0)
            bins += pack(_key(f"{stem}f{fine}"), number.field + 2, False, 1.0)
            found = self._bins[name, fine] = _key(stem), bins
        return pack(found[0], number.field, True, score) + found[1]


class Encoder:
    def __init__(self, state: EncoderState) -> None:
        self.state = state
        self.contexts = Side("c", state.context, state.categorical)
        self.ads = Side("a", state.ad, state.categorical)
        self._constant = pack(0, CONSTANT, False, 1.0)

    def dump(self) -> dict[str, Any]:
        """Everything needed to go on adapting, as JSON values."""
        samples = [
            {name: list(counts.items()) for name, counts in side.samples.items()}
            for side in (self.contexts, self.ads)
        ]
        return {"state": self.state.model_dump(), "samples": samples}

    @classmethod
    def load(cls, dumped: Mapping[str, Any], categorical: Iterable[str]) -> "Encoder":
        """A name that was categorical stays so; `categorical` adds to them."""
        state = EncoderState.model_validate(dumped["state"])
        state.categorical = sorted({*state.categorical, *categorical})
        encoder = cls(state)
        for side, samples in zip((encoder.contexts, encoder.ads), dumped["samples"], strict=True):
            side.samples = {name: Counter(dict(counts)) for name, counts in samples.items()}
        return encoder

    def context(self, features: Features, position: int = 0) -> bytes:
        """Position is known only in training; a request is scored as if in position 0."""
        tokens = self._constant + self.contexts.encode(features)
        if position:
            tokens += pack(_key(f"p{min(position, _LAST_POSITION)}"), POSITION, False, 1.0)
        return tokens

    def ad(self, ad_id: str | None, features: Features) -> bytes:
        """A file row may name no ad; its id token then has no effect."""
        named = ad_id is not None
        return pack(_key(f"i{ad_id}"), ID, named, named) + self.ads.encode(features)
