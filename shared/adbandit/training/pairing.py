"""Finding which context features to compare with which ad features (docs/model.md, "Pairs").

Strings match by chance too, as "de" does, and each pair slows every request. So a pair of strings
is added only once its matches explain clicks that the model does not. Vectors are paired at once.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.core.texts import Texts
from adbandit.model.features.encoder import EncoderState, Pair
from adbandit.model.features.logged import LoggedSide
from adbandit.model.features.pairs import Comparable, products, string_token
from adbandit.model.features.tokens import Tokens

_Names: TypeAlias = tuple[str, str | None]
_MOST_PAIRS, _MOST_CANDIDATES = 64, 512
_SIGNIFICANCE = 4.0  # standard errors; there are many pairs, and many looks
_FEWEST_PRODUCTS = 8  # to set a scale
_SURE, _FAR = 100, 3.0  # so many products, this many times wider or narrower, set a new one


class Pairing:
    def __init__(self) -> None:
        self._evidence: dict[_Names, Floats] = {}
        """Of each match: its score, and that score's variance as observed and as expected."""

    def update(
        self, state: EncoderState, rows: Outcomes, predict: Callable[[], Floats]
    ) -> list[Pair]:
        """The pairs from now on. `rows` are a sample, whose counts stand for all that was new."""
        ad_names = {None, *state.ad.names}
        pairs = {(one.context, one.ad): one for one in state.pairs if one.ad in ad_names}
        pairs = {names: one for names, one in pairs.items() if one.context in state.context.names}
        rates = None
        for names, owners, sums in _sums(state, rows):
            known = pairs.get(names)
            if not known and len(pairs) >= _MOST_PAIRS:
                continue
            if names[0] in state.context.vectors and names[1] in state.ad.vectors:
                pairs |= {names: found} if (found := _scaled(names, sums, known)) else {}
            elif not known or known.spread:
                rates = predict() if rates is None else rates
                if self._matters(
                    names, np.bincount(owners, np.sqrt(abs(sums)), len(rows)), rows, rates
                ):
                    pairs[names] = Pair(context=names[0], ad=names[1])
        return [pairs[names] for names in sorted(pairs, key=str)]

    def state(self) -> State:
        return {"evidence": [[*names, sums.tolist()] for names, sums in self._evidence.items()]}

    def restore(self, state: State) -> None:
        self._evidence = {
            (name, ad_name): np.array(sums) for name, ad_name, sums in state["evidence"]
        }

    def _matters(self, names: _Names, values: Array, rows: Outcomes, rates: Floats) -> bool:
        expected = rows.exposure * rates
        if not expected.any():  # late clicks alone have nothing to be compared with
            return False
        # They may also far outnumber the expected ones, whose mean is then the less sure part.
        surprises = rows.clicks - expected * (rows.clicks.sum() / expected.sum())
        shuffled = surprises @ surprises * values.var()
        values = values - expected @ values / expected.sum()
        terms, modelled = surprises * values, (expected * (1 - rates)) @ values**2
        sums = np.array([terms.sum(), terms @ terms, max(modelled, shuffled)])
        self._evidence[names] = sums = sums + self._evidence.pop(names, 0)
        if len(self._evidence) > _MOST_CANDIDATES:
            del self._evidence[next(iter(self._evidence))]
        return bool(sums[0] ** 2 > _SIGNIFICANCE**2 * max(sums[1], sums[2], 1))


def _sums(state: EncoderState, rows: Outcomes) -> Iterator[tuple[_Names, Ints, Array]]:
    """For the commonest pairs: the rows that have them, and their matches or dot products."""
    own, theirs = (Comparable(side.names, side, state) for side in (state.context, state.ad))
    ids = [string_token(ad or "") for ad in rows.ad_id]
    left, right = (
        LoggedSide(side).encode_all(Tokens.from_rows(heads), Texts.of(texts))[0]
        for side, heads, texts in (
            (own, [string_token("\0")] * len(rows), rows.context),
            (theirs, ids, rows.ad),
        )
    )
    owners, fields, ad_fields, terms = products(left, right)
    names, ad_names = ["", *own.fields], [None, *theirs.fields]
    cells = fields.astype(int) * len(ad_names) + ad_fields
    found, counts = np.unique(cells[fields > 0], return_counts=True)
    for cell in found[np.argsort(-counts, kind="stable")[: 2 * _MOST_PAIRS]].tolist():
        having, places = np.unique(owners[among := cells == cell], return_inverse=True)
        field, ad_field = divmod(cell, len(ad_names))
        yield (names[field], ad_names[ad_field]), having, np.bincount(places, terms[among])


def _scaled(names: _Names, dots: Floats, known: Pair | None) -> Pair | None:
    centre, spread = float(dots.mean()), float(dots.std() or np.abs(dots).max())
    if known and known.spread:
        off = max(np.hypot(spread, centre - known.centre), known.spread**2 / (spread or 1))
        if len(dots) < _SURE or off < _FAR * known.spread:
            return known
    if len(dots) < _FEWEST_PRODUCTS or not spread:
        return known
    return Pair(context=names[0], ad=names[1], centre=centre, spread=spread)
