"""From an auction and its slate to what is logged."""

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.core.events import DecisionEvent, LoggedCandidate, ServedAd
from adbandit.core.wire.request import RawCandidate
from adbandit.ranking.auction import Auction
from adbandit.ranking.policies import Slate


def served_ads(
    candidates: list[RawCandidate], auction: Auction, slate: Slate, second_price: bool
) -> list[ServedAd]:
    bids = auction.bids[slate.ads].tolist()
    prices = auction.second_prices(slate.ads, auction.reserve) if second_price else bids
    served = []
    for position, ad in enumerate(slate.ads.tolist()):
        won, unit = candidates[auction.eligible[ad]], auction.unit(ad)
        one = ServedAd(
            id=str(won.id),
            position=position,
            bid=bids[position],
            ctr=auction.clicks.ctr.item(ad),
            uncertainty=auction.clicks.uncertainty(ad),
            score=1.0 if unit == "impression" else slate.scores.item(position),
            propensity=slate.propensities.item(position),
            price=prices[position],
            features=won.features,
            bid_per=unit,
            cvr=auction.cvr(ad) if unit == "conversion" else None,
        )
        served.append(one)
    return served


def log_candidates(
    decision: DecisionEvent,
    candidates: list[RawCandidate],
    groups: list[str | int | None],
    auction: Auction,
    ahead: Floats | None,
) -> None:
    ctr = auction.clicks.ctr
    spreads = ctr * (1 - ctr) * np.sqrt(auction.clicks.variance, dtype=float)
    rates = zip(auction.eligible, ctr.round(6).tolist(), spreads.round(6).tolist(), strict=True)
    decision.candidates = [
        LoggedCandidate(
            str((one := candidates[i]).id),
            auction.bids.item(ad),
            one.features,
            unit := auction.unit(ad),
            None if one.boost == 1 else one.boost,
            None if groups[i] is None else str(groups[i]),
            None if ahead is None else round(ahead.item(i), 1),
            rate,
            spread,
            round(auction.cvr(ad), 6) if unit == "conversion" else None,
        )
        for ad, (i, rate, spread) in enumerate(rates)
    ]
    if len(auction.eligible) < len(candidates):
        left = sorted(set(range(len(candidates))).difference(auction.eligible))
        decision.under_reserve = [str(candidates[i].id) for i in left]
