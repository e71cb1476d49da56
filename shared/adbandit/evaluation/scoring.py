"""Turning logged candidates into the `Ads` that the scorer takes."""

from collections.abc import Sequence

from adbandit.core.events import LoggedCandidate
from adbandit.core.wire.features import read_features
from adbandit.ranking.ad_cache import ad_keys
from adbandit.ranking.scorer import Ads


def logged_ads(ads: Sequence[LoggedCandidate]) -> Ads:
    ids = [ad.id for ad in ads]
    return Ads(ids, ad_keys(ids, ads), lambda rows: [read_features(ads[i].features) for i in rows])
