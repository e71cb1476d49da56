"""Scoring ads as the event log holds them."""

from collections.abc import Sequence

import msgspec

from adbandit.events import LoggedCandidate, ServedAd
from adbandit.ranking.ad_cache import ad_keys
from adbandit.ranking.scorer import Ads, Scorer, Scores
from adbandit.schema import FEATURES, Features


def read_features(raw: msgspec.Raw) -> Features:
    """Raises pydantic's ValidationError."""
    return FEATURES.validator.validate_json(bytes(raw)) or {}


def score_logged(
    scorer: Scorer,
    context: msgspec.Raw,
    ads: Sequence[ServedAd | LoggedCandidate],
    position: int = 0,
    heads: bool = False,
) -> Scores:
    ids = [ad.id for ad in ads]
    listed = Ads(
        ids, ad_keys(ids, ads), lambda rows: [read_features(ads[i].features) for i in rows]
    )
    return scorer.score(read_features(context), listed, heads, position)
