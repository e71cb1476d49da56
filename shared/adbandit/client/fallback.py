"""The client's own slate, for when the ranker does not answer. It knows no rates."""

from collections import Counter

from adbandit.core.second_price import best_rivals, group_numbers
from adbandit.core.wire.schema import RankedAd, RankRequest


def by_bid(request: RankRequest) -> list[RankedAd]:
    """Bids of different units cannot be compared, so those keep the caller's order."""
    floors = {"click": request.reserve_price or 0.0}  # another unit's would take a rate
    # Only the ranker knows whether a campaign may run, and only its answers can be billed.
    own = [ad for ad in request.candidates if ad.campaign is None]
    ads = [ad for ad in own if ad.bid >= floors.get(ad.bid_per, 0.0)]
    if len(units := {ad.bid_per for ad in ads}) == 1:
        ads.sort(key=lambda ad: -ad.bid * ad.boost)
    groups, most = group_numbers([ad.group for ad in ads]), request.max_per_group
    slate, counts = list[int](), Counter[int]()
    for place, group in enumerate(groups):
        if len(slate) < request.k and counts[group] != most:
            slate.append(place)
            counts[group] += 1
    expected_values = {
        unit: [ad.bid * ad.boost * (ad.bid_per == unit) for ad in ads] for unit in units
    }
    rivals = {unit: best_rivals(slate, expected_values[unit], groups, most) for unit in units}
    unknown = {"ctr": 0.0, "uncertainty": 0.0, "score": 1.0, "propensity": 1.0}
    return [
        RankedAd(
            id=str(ad.id),
            position=i,
            price=min(max(rivals[ad.bid_per][i] / ad.boost, floors.get(ad.bid_per, 0.0)), ad.bid),
            **unknown,
        )
        for i, ad in enumerate(ads[place] for place in slate)
    ]
