"""Scoring ads as the event log holds them."""

from collections.abc import Sequence

from adbandit.events import LoggedCandidate
from adbandit.ranking.ad_cache import ad_keys
from adbandit.ranking.scorer import Ads, Scorer, Scores
from adbandit.request import read_features


def score_logged(
    scorer: Scorer,
    context: bytes,
    ads: Sequence[LoggedCandidate],
    position: int = 0,
    heads: bool = False,
) -> Scores:
    ids = [ad.id for ad in ads]
    listed = Ads(
        ids, ad_keys(ids, ads), lambda rows: [read_features(ads[i].features) for i in rows]
    )
    return scorer.score(read_features(context), listed, heads, position)
