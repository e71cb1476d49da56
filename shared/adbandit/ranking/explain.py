"""A logit as a sum of parts, under the features' own names (docs/model.md, "Explanations")."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.features.encoder import CONSTANT_TOKEN, Side, ad_row, folded
from adbandit.features.pairs import string_token
from adbandit.features.tokens import MOST_CROSSED_AD, MOST_CROSSED_CONTEXT, Tokens
from adbandit.ranking.scorer import Scorer
from adbandit.schema import Features, Part
from adbandit.snapshot import START_LOGIT

BASE, AD_ID, OTHER = "base", "ad_id", "other"
_MOST_PARTS, _SMALL = 16, 0.002


class Term(NamedTuple):
    """Names as the caller spelt them: of the context, of the ad, or both for a cross."""

    context: str | None
    ad: str | None
    of_id: bool = False


class _Named(NamedTuple):
    names: list[str | None]
    """None stands for the constant, or the id."""
    tokens: Tokens
    owners: Ints


def terms(scorer: Scorer, context: Features, ad_id: str | None, ad: Features) -> dict[Term, float]:
    """They add up to the logit. `Term(None, None)` is the base."""
    own = _named(scorer.encoder.contexts, CONSTANT_TOKEN, context)
    theirs = _named(scorer.encoder.ads, ad_row(ad_id, b""), ad)
    sums = _wide(scorer, own, theirs)
    sums[0, 0] += START_LOGIT
    if scorer.deep:
        base, of_context, of_ad = scorer.deep.attributions(own.tokens.items, theirs.tokens.items)
        sums[0, 0] += base
        np.add.at(sums[:, 0], own.owners, of_context)
        np.add.at(sums[0], theirs.owners + 1, of_ad)
    found: dict[Term, float] = defaultdict(float)
    for i, j in np.argwhere(sums).tolist():
        found[Term(own.names[i], theirs.names[j - 1] if j else None, j == 1)] = sums.item(i, j)
    for term, logit in _pairs(scorer, context, ad_id, ad):
        found[term] += logit
    return found


def explanation(
    scorer: Scorer, context: Features, ad_id: str, ad: Features, ctr: float
) -> list[Part]:
    found = terms(scorer, context, ad_id, ad)
    parts = [Part(feature=BASE, logit=found.pop(Term(None, None), 0.0))]
    shared = context.keys() & ad.keys()
    for term in sorted(found, key=lambda term: -abs(found[term]))[:_MOST_PARTS]:
        if abs(found[term]) >= _SMALL:
            parts.append(Part(feature=label(term, shared), logit=found[term]))
    rate = min(max(ctr, 1e-15), 1 - 1e-15)
    rest = float(np.log(rate / (1 - rate))) - sum(part.logit for part in parts)
    return [*parts, Part(feature=OTHER, logit=rest)]


def label(term: Term, shared: set[str]) -> str:
    """A name that both sides have, or that is one of ours, says which side it is of."""
    sides = (("context", term.context), ("features", term.ad))
    names = [
        f"{side}.{name}" if name in shared or name in (BASE, AD_ID, OTHER) else name
        for side, name in sides
        if name is not None
    ]
    return " x ".join(names + [AD_ID] * term.of_id)


def _named(side: Side, head: bytes, features: Features) -> _Named:
    names = sorted(features)
    rows = Tokens.from_rows([head, *(side.encode({name: features[name]}) for name in names)])
    return _Named([None, *names], Tokens(rows.items, rows.starts[[0, -1]]), rows.rows)


def _wide(scorer: Scorer, context: _Named, ad: _Named) -> Floats:
    """(the constant and the context's names, nothing and the id and the ad's names)"""
    wide, own, theirs = scorer.models[0].wide, context.tokens, ad.tokens
    sums = np.zeros((len(context.names), len(ad.names) + 1))
    np.add.at(sums[:, 0], context.owners, wide.context_terms(own.items).real)
    np.add.at(sums[0], ad.owners + 1, wide.ad_terms(theirs.items).real)
    if wide.bayesian:
        rows, columns = (
            own.crossed_places(MOST_CROSSED_CONTEXT),
            theirs.crossed_places(MOST_CROSSED_AD),
        )
        places = context.owners[rows, None], ad.owners[columns] + 1
        np.add.at(sums, places, wide.cross_terms(own.items[rows], theirs.items[columns]))
    return sums


def _pairs(
    scorer: Scorer, context: Features, ad_id: str | None, ad: Features
) -> Iterator[tuple[Term, float]]:
    """A match or a dot product counts with the cross of its two names."""
    if not (known := scorer.encoder.state.pairs):
        return
    pairs = scorer.pairs
    sides = (
        CONSTANT_TOKEN + pairs.contexts.encode(context),
        string_token(ad_id or "") + pairs.ads.encode(ad),
    )
    values = pairs.values(*(Tokens.from_rows([side]) for side in sides))[0]
    own, theirs = ({folded(name): name for name in side} for side in (context, ad))
    for pair, logit in zip(
        known, (values * scorer.models[0].pair_weights.real).tolist(), strict=True
    ):
        if logit:
            name = None if pair.ad is None else theirs[pair.ad]
            yield Term(own[pair.context], name, name is None), logit
