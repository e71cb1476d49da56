"""Features that compare a context with an ad: strings that match, and dot products of vectors.

Both are one sum. Each side's values become tokens whose keys leave out the name, and a pair's
value adds up the products of tokens with equal keys. So it needs no value to have been seen before.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.config.text import fold
from adbandit.core.wire.schema import Features, Value
from adbandit.model.features import lists
from adbandit.model.features.encoder import EncoderState, SideState, folded
from adbandit.model.features.numbers import spell
from adbandit.model.features.tokens import POSITION, TOKEN, Tokens, key_of, pack, spans

_PRIOR = 0.5  # deviations of a pair's weight, in logits; the field of positions has the prior 1
_FARTHEST = 6.0  # spreads
_NO_MATCH = frozenset({"", "true", "false"})


class Comparable:
    """The values of some of one side's names. A token's field is 1 + the place of its name."""

    def __init__(self, names: Iterable[str], side: SideState, state: EncoderState) -> None:
        self.fields = {name: field for field, name in enumerate(sorted(set(names)), 1)}
        self._vectors = side.vectors
        self._codes, self._text = (set(map(fold, one)) for one in (state.categorical, state.text))
        self._spelt: dict[str, str] = {}

    def encode(self, features: Features) -> bytes:
        return b"".join([self._encode(spelt, value) for spelt, value in features.items()])

    def encode_new(self, spelt: str, values: Sequence[Value]) -> list[bytes]:
        if folded(spelt) not in self.fields:
            return [b""] * len(values)
        return [self._encode(spelt, value) for value in values]

    def encode_column(self, spelt: str, values: Sequence[Value]) -> Tokens:
        return Tokens.from_rows(self.encode_new(spelt, values))

    def _encode(self, spelt: str, value: Value) -> bytes:
        if (name := self._spelt.get(spelt)) is None:
            name = folded(spelt)
            if len(self._spelt) < 4 * len(self.fields) + 256 and len(spelt) < 100:
                self._spelt[spelt] = name
        if (field := self.fields.get(name)) is None:
            return b""
        if isinstance(value, str):
            strings = sorted(set(lists.words(value))) if name in self._text else [value]
        elif isinstance(value, list):
            if (vector := lists.vector(value, name in self._vectors)) is not None:
                return lists.axes("", field, vector)
            strings = lists.members(value)
            if name in self._text:
                strings = sorted(set(lists.words(" ".join(strings))))
        elif name in self._codes and value is not None and not isinstance(value, bool):
            strings = [spell(value, exact=True)]
        else:
            return b""
        return b"".join([string_token(one, field) for one in strings if one not in _NO_MATCH])


def string_token(text: str, field: int = 0) -> bytes:
    """By default, as an ad's id."""
    return pack(key_of(f"={text}"), field, False, 1.0)


def products(contexts: Tokens, ads: Tokens) -> tuple[Ints, Ints, Ints, Floats]:
    """For each two tokens with equal keys: their row, their two fields, and their product.

    `contexts` has a row for each ad, or one for all.
    """
    own, theirs = contexts.items["key"], ads.items["key"]
    if len(contexts) > 1:
        own, theirs = own | contexts.rows << 32, theirs | ads.rows << 32
    ordered = own.take(order := own.argsort(kind="stable"))
    first = ordered.searchsorted(theirs)
    (hits,) = (ordered.take(first, mode="clip") == theirs).nonzero()
    sizes = ordered.searchsorted(theirs.take(hits), "right") - (first := first.take(hits))
    left, right = contexts.items.take(order.take(spans(first, sizes))), hits.repeat(sizes)
    rows, found = ads.starts.searchsorted(right, "right") - 1, ads.items.take(right)
    return rows, left["field"], found["field"], left["value"].astype(float) * found["value"]


class Pairs:
    """A model's pairs. Their weights lie among those of the context's single features."""

    def __init__(self, state: EncoderState) -> None:
        pairs = state.pairs
        self.contexts = Comparable((pair.context for pair in pairs), state.context, state)
        self.ads = Comparable((p.ad for p in pairs if p.ad is not None), state.ad, state)
        self._places = np.full(
            (len(self.contexts.fields) + 1, len(self.ads.fields) + 1), len(pairs)
        )
        for place, pair in enumerate(pairs):
            ad = 0 if pair.ad is None else self.ads.fields[pair.ad]
            self._places[self.contexts.fields[pair.context], ad] = place
        self.tokens: Array = np.zeros(len(pairs), TOKEN)
        self.tokens["key"] = [key_of(f"m{p.context}\0{p.ad}\0{bool(p.spread)}") for p in pairs]
        self.tokens["field"], self.tokens["value"] = POSITION, 1
        self._centres, spreads = np.array([(p.centre, p.spread) for p in pairs]).reshape(-1, 2).T
        self._dotted = np.flatnonzero(spreads)
        self._spreads = spreads[self._dotted]

    def values(self, contexts: Tokens, ads: Tokens) -> Floats:
        """(ads, pairs): the root of the number of matches, or the dot product on a common scale."""
        rows, own, theirs, terms = products(contexts, ads)
        width = len(self.tokens) + 1
        cells, size = rows * width + self._places[own, theirs], len(ads) * width
        sums = np.bincount(cells, terms, size).reshape(-1, width)[:, :-1].astype(float, copy=False)
        values: Floats = np.sqrt(np.abs(sums))
        if len(dotted := self._dotted):
            both = np.bincount(cells, minlength=size).reshape(-1, width)[:, dotted] > 0
            scores = (sums[:, dotted] - self._centres[dotted]) / self._spreads
            values[:, dotted] = scores.clip(-_FARTHEST, _FARTHEST) * both
        return values * _PRIOR
