"""Finding, in a sample of impressions, the pairs of names that are worth comparing."""

from collections.abc import Sequence

import numpy as np

from adbandit.features.encoder import EncoderState, Pair
from adbandit.features.pairs import Comparable, products, string_token
from adbandit.features.tokens import Tokens
from adbandit.schema import Features

MOST_PAIRS = 64
_FEWEST_PRODUCTS = 8  # to set a scale
_SURE, _FAR = 100, 3.0  # so many products, this many times wider or narrower, set a new one


def find_pairs(
    state: EncoderState,
    contexts: Sequence[Features],
    ad_ids: Sequence[str | None],
    ads: Sequence[Features],
) -> list[Pair]:
    """The known pairs whose names are still in use, and then new ones, the commonest first."""
    own, theirs = (Comparable(side.names, side, state) for side in (state.context, state.ad))
    left = Tokens.from_rows([string_token("\0") + own.encode(row) for row in contexts])
    heads = map(string_token, (ad_id or "" for ad_id in ad_ids))
    right = Tokens.from_rows(
        [head + theirs.encode(ad) for head, ad in zip(heads, ads, strict=True)]
    )
    rows, *fields, terms = products(left, right)
    names, ad_names = [None, *own.fields], [None, *theirs.fields]
    cells = fields[0].astype(int) * len(ad_names) + fields[1]
    pairs = {
        (pair.context, pair.ad): pair
        for pair in state.pairs
        if pair.context in names and pair.ad in ad_names
    }
    found, counts = np.unique(cells, return_counts=True)
    for cell in found[np.argsort(-counts, kind="stable")[: 2 * MOST_PAIRS]].tolist():
        name, ad_name = names[cell // len(ad_names)], ad_names[cell % len(ad_names)]
        known = pairs.get((name or "", ad_name))
        if name is None or (not known and len(pairs) >= MOST_PAIRS):
            continue
        if name not in state.context.vectors or ad_name not in state.ad.vectors:
            pairs[name, ad_name] = Pair(context=name, ad=ad_name)
            continue
        among = cells == cell
        dots = np.bincount(np.unique(rows[among], return_inverse=True)[1], terms[among])
        centre, spread = float(dots.mean()), float(dots.std() or np.abs(dots).max())
        if known and known.spread:
            off = max(np.hypot(spread, centre - known.centre), known.spread**2 / (spread or 1))
            if len(dots) < _SURE or off < _FAR * known.spread:
                continue
        if len(dots) >= _FEWEST_PRODUCTS and spread:
            pairs[name, ad_name] = Pair(context=name, ad=ad_name, centre=centre, spread=spread)
    return sorted(pairs.values(), key=lambda pair: (pair.context, pair.ad is None, pair.ad))
