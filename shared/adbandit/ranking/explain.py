"""A logit as a sum of parts, under the features' own names (docs/model.md, "Explanations")."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from adbandit.core.arrays import Floats, Ints
from adbandit.core.wire.schema import Features, Part
from adbandit.model.features.encoder import CONSTANT_TOKEN, Side, ad_row, folded
from adbandit.model.features.pairs import string_token
from adbandit.model.features.tokens import MOST_CROSSED_AD, MOST_CROSSED_CONTEXT, Tokens
from adbandit.model.snapshot import START_LOGIT
from adbandit.ranking.scorer import Scorer

BASE, AD_ID, OTHER = "base", "ad_id", "other"
_MOST_PARTS, _SMALL = 16, 0.002


class Source(NamedTuple):
    """Names as the caller spelt them: of the context, of the ad, or both for a cross."""

    context: str | None
    ad: str | None
    of_id: bool = False


class _Named(NamedTuple):
    names: list[str | None]
    """None stands for the constant, or the id."""
    tokens: Tokens
    owners: Ints


class Explainer:
    """For the ads of one request."""

    def __init__(self, scorer: Scorer, context: Features) -> None:
        self._scorer, self._context = scorer, context
        self._own = own = _named(scorer.encoder.contexts, CONSTANT_TOKEN, context)
        self._wide, self._crossed = scorer.wide, own.tokens.crossed_places(MOST_CROSSED_CONTEXT)
        self._singles = np.bincount(
            own.owners, self._wide.context_terms(own.tokens.items).real, len(own.names)
        )
        self._singles[0] += START_LOGIT
        self._compared = Tokens.from_rows([CONSTANT_TOKEN + scorer.pairs.contexts.encode(context)])
        self._spellings = {folded(name): name for name in context}

    def parts(self, ad_id: str, ad: Features, ctr: float) -> list[Part]:
        found, shared = self.logits(ad_id, ad), self._context.keys() & ad.keys()
        parts = [Part(feature=BASE, logit=found.pop(Source(None, None), 0.0))]
        for source in sorted(found, key=lambda source: -abs(found[source]))[:_MOST_PARTS]:
            if abs(found[source]) >= _SMALL:
                parts.append(Part(feature=label(source, shared), logit=found[source]))
        rate = min(max(ctr, 1e-15), 1 - 1e-15)
        rest = float(np.log(rate / (1 - rate))) - sum(part.logit for part in parts)
        return [*parts, Part(feature=OTHER, logit=rest)]

    def logits(self, ad_id: str | None, ad: Features) -> dict[Source, float]:
        """They add up to the logit. `Source(None, None)` is the base."""
        own, theirs = self._own, _named(self._scorer.encoder.ads, ad_row(ad_id, b""), ad)
        sums = self._wide_sums(theirs)
        if deep := self._scorer.deep:
            base, of_context, of_ad = deep.attributions(own.tokens.items, theirs.tokens.items)
            sums[:, 0] += np.bincount(own.owners, of_context, len(sums))
            sums[0] += np.append(base, np.bincount(theirs.owners, of_ad, len(theirs.names)))
        found: dict[Source, float] = defaultdict(float)
        for i, j in np.argwhere(sums).tolist():
            found[Source(own.names[i], theirs.names[j - 1] if j else None, j == 1)] = sums.item(
                i, j
            )
        for source, logit in self._pairs(ad_id, ad):
            found[source] += logit
        return found

    def _wide_sums(self, ad: _Named) -> Floats:
        """(the constant and the context's names, nothing and the id and the ad's names)"""
        own, items = self._own, ad.tokens.items
        sums = np.zeros((len(own.names), len(ad.names) + 1))
        sums[:, 0] = self._singles
        np.add.at(sums[0], ad.owners + 1, self._wide.ad_terms(items).real)
        if self._wide.bayesian[0]:
            rows, columns = self._crossed, ad.tokens.crossed_places(MOST_CROSSED_AD)
            means = self._wide.cross_terms(own.tokens.items[rows], items[columns])
            np.add.at(sums, (own.owners[rows, None], ad.owners[columns] + 1), means)
        return sums

    def _pairs(self, ad_id: str | None, ad: Features) -> Iterator[tuple[Source, float]]:
        """A match or a dot product counts with the cross of its two names."""
        scorer, spellings = self._scorer, {folded(name): name for name in ad}
        if known := scorer.encoder.state.pairs:
            tokens = Tokens.from_rows([string_token(ad_id or "") + scorer.pairs.ads.encode(ad)])
            logits = scorer.pairs.values(self._compared, tokens)[0] * scorer.pair_weights[0].real
            for pair, logit in zip(known, logits.tolist(), strict=True):
                if logit:
                    name = None if pair.ad is None else spellings[pair.ad]
                    yield Source(self._spellings[pair.context], name, name is None), logit


def label(source: Source, shared: set[str]) -> str:
    """A name that both sides have, or that is one of ours, says which side it is of."""
    sides = (("context", source.context), ("features", source.ad))
    names = [
        f"{side}.{name}" if name in shared or name in (BASE, AD_ID, OTHER) else name
        for side, name in sides
        if name is not None
    ]
    return " x ".join(names + [AD_ID] * source.of_id)


def _named(side: Side, head: bytes, features: Features) -> _Named:
    names = sorted(features)
    rows = Tokens.from_rows([head, *(side.encode({name: features[name]}) for name in names)])
    return _Named([None, *names], Tokens(rows.items, rows.starts[[0, -1]]), rows.rows)
