"""How each candidate of a logged request stood against the ad that it had to beat."""

from typing import NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.events import DecisionEvent

FACTORS = ("bid", "rate", "boost")
_LEAST = 1e-9


class Contest(NamedTuple):
    """An entry for each of the decision's candidates."""

    ctr: Floats
    uncertainty: Floats
    won: Array
    gaps: Floats
    """(FACTORS, candidates): logs of its own over that ad's, which add up to that of the worths."""


def contest(decision: DecisionEvent) -> Contest | None:
    """None for a decision whose ranker logged no rates."""
    ads, served = decision.candidates or [], [ad.id for ad in decision.ads]
    places = {ad.id: place for place, ad in enumerate(ads)}
    if not ads or ads[0].ctr is None or not places.keys() >= set(served):
        return None
    columns = [(ad.bid, ad.boost or 1, ad.ctr, ad.uncertainty, ad.cvr) for ad in ads]
    bids, boosts, ctr, uncertainty, cvr = np.array(columns, float).T
    # Each bid is restated per click at the usual rates. The rest of its worth is its rate.
    sold, by_view = ~np.isnan(cvr), np.array([ad.bid_per == "impression" for ad in ads])
    usual_ctr, usual_cvr = ctr.mean() + _LEAST, np.nanmean(cvr) + _LEAST if sold.any() else 1.0
    bids = bids * np.select([sold, by_view], [usual_cvr, 1 / usual_ctr], 1)
    rates = np.select([sold, by_view], [ctr * cvr / usual_cvr, usual_ctr], ctr)
    logs = np.log(np.array([bids, rates, boosts]).clip(_LEAST))
    slate = [places[name] for name in served]
    if decision.randomized:
        slate = np.argsort(-logs.sum(axis=0))[: len(slate)].tolist()
    rivals, groups = np.full(len(ads), slate[-1]), [ad.group for ad in ads]
    for group in {groups[ad] for ad in slate} - {None} if decision.max_per_group else ():
        if len(own := [ad for ad in slate if groups[ad] == group]) >= (decision.max_per_group or 0):
            rivals[[one == group for one in groups]] = own[-1]
    return Contest(ctr, uncertainty, np.isin(np.arange(len(ads)), slate), logs - logs[:, rivals])
