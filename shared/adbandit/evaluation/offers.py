"""How each candidate of a logged request stood against the last ad that got a slot."""

from typing import NamedTuple

import numpy as np

from adbandit.arrays import Array, Floats
from adbandit.events import DecisionEvent

_LEAST = 1e-9


class Standing(NamedTuple):
    """An entry for each of the decision's candidates."""

    ctr: Floats
    uncertainty: Floats
    won: Array
    bid_gap: Floats
    rate_gap: Floats
    """Logs of its own over that ad's. They add up to the log of the ratio of their worths."""


def standing(decision: DecisionEvent) -> Standing | None:
    """None for a decision whose ranker logged no rates."""
    ads = decision.candidates or []
    if not ads or ads[0].ctr is None:
        return None
    columns = [(ad.bid * (ad.boost or 1), ad.ctr, ad.uncertainty, ad.cvr) for ad in ads]
    bids, ctr, uncertainty, cvr = np.array(columns, float).T
    # A bid per conversion is restated per click at the usual cvr, and the rest of it is its rate.
    usual = np.nanmean(cvr) + _LEAST if (sold := ~np.isnan(cvr)).any() else 1.0
    bids, rates = np.where(sold, bids * usual, bids), np.where(sold, ctr * cvr / usual, ctr)
    shown = np.array([ad.bid_per == "impression" for ad in ads])
    worths = np.where(shown, bids, bids * rates)
    last = np.argsort(-worths)[min(len(decision.ads), len(ads)) - 1]
    gaps, rate_gaps = (np.log(one.clip(_LEAST) / max(one[last], _LEAST)) for one in (worths, rates))
    rate_gaps[shown] = 0
    served = {ad.id for ad in decision.ads}
    won = gaps >= 0 if decision.randomized else np.array([ad.id in served for ad in ads])
    return Standing(ctr, uncertainty, won, gaps - rate_gaps, rate_gaps)
