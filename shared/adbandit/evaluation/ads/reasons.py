"""Why an ad loses its auctions, in words that can be sent to its advertiser."""

import math
from typing import Any

import numpy as np

from adbandit.core.outcomes import UNITS
from adbandit.evaluation.ads.offers import MOST_OFFERED, OfferStats
from adbandit.evaluation.report.ads import AuctionStanding, Reason
from adbandit.evaluation.report.wording import moment
from adbandit.ranking.offers import FADING, RESULTS

_UNLIKELY, _FEWEST_MISSED = 0.002, 100  # for an absence to count: its chance, and its requests
_WORTH_TELLING = 0.1  # of its recent auctions
_CHANGED = 2.5  # standard errors, between its recent share of wins and that of all its offers
_CAUSES = {
    "bid": "its bid of {bid} is lower than those of the ads that it has to beat",
    "rate": "it is expected to get fewer {goal}s than the ads that it has to beat",
    "boost": "the ads that it has to beat are given a higher boost",
    "reserve": "its bid of {bid} is under the reserve price of {floor}",
    "group": "it loses to an ad of its own group, and only so many of a group are shown together",
    "exploration": "ads of which less is known are being tried in its place",
    "campaign": "its campaign is unknown, not running, out of budget or at its frequency cap",
    "tie": "it ties with other ads, and a draw decides",
    "policy": "these slots do not go by the ads' expected values",
}
_OFTEN_UNDER = "its bid is often under the reserve price"
_LOSES_ON: dict[str, Reason] = {"bid": "bid", "rate": "rate", "boost": "boost", "group": "group"}
_LOSES_ON["reserve"] = "bid"


def standing(stats: OfferStats, ad_id: str) -> AuctionStanding:
    if (place := stats.places.get(ad_id)) is None:
        return _unknown(stats)
    ad = stats.ads[place]
    counts = dict(zip(RESULTS, map(round, ad["counts"].tolist()), strict=True))
    found = AuctionStanding(
        offers=sum(counts.values()),
        wins=counts.pop("won"),
        lost=counts,
        last_offered=ad["time"],
        bid=_written(ad["bid"]),
        bid_per=UNITS[int(ad["unit"])] or "click",
    )
    # The chance of so long a gap, at a rate of offers that only its later ones tell of.
    span, missed = ad["last"] - ad["first"] + 2, round(stats.requests - ad["last"])
    if missed >= _FEWEST_MISSED and (span / (span + missed)) ** (found.offers - 1) < _UNLIKELY:
        found.loses_on = found.cause = "not offered"
        found.why = (
            f"It has not been offered since {moment(ad['time'])}: it was a candidate in none of "
            f"the {missed:,} requests after that."
        )
    else:
        _explain(found, ad)
    return found


def _explain(found: AuctionStanding, ad: Any) -> None:
    recent = dict(zip(RESULTS, (ad["recent"] / ad["recent"].sum()).tolist(), strict=True))
    found.win_share = wins = recent.pop("won")
    cause: Any = max(recent, key=recent.__getitem__)
    per = "" if found.bid_per == "click" else f" per {found.bid_per}"
    bid, floor = (f"{_amount(ad[name])}{per}" for name in ("bid", "floor"))
    sentences = [_record(found, wins, ad["time"])]
    if loses := 1 - wins >= _WORTH_TELLING:
        goal = "conversion" if found.bid_per == "conversion" else "click"
        # Its last bid need not be one of those that lost.
        text = _CAUSES[cause] if cause != "reserve" or ad["bid"] < ad["floor"] else _OFTEN_UNDER
        lead = "The cause is that" if recent[cause] > 0.9 * (1 - wins) else "The main cause is that"
        lead = lead if wins < 0.5 else "Where it loses, it is mostly that"
        sentences.append(f"{lead} {text.format(bid=bid, floor=floor, goal=goal)}.")
    if ad["bid"] < ad["floor"] and not (loses and cause == "reserve"):
        sentences.append(f"Its last bid, of {bid}, was under the reserve price of {floor}.")
    if loses and ad["priced"] > _WORTH_TELLING * ad["recent"].sum() / 2:
        found.suggested_bid = _rounded_up(math.exp(ad["needed"] / ad["priced"]))
        suggested = f"{_amount(found.suggested_bid)}{per}"
        sentences.append(f"A bid of {suggested} would have won the typical auction that it lost.")
    if wins < 0.5:
        found.loses_on, found.cause = _LOSES_ON.get(cause), cause
    found.why = " ".join(sentences)


def _record(found: AuctionStanding, recent: float, last: float) -> str:
    """The exact count, unless the ad now does clearly better or worse than that."""
    share, until = found.wins / found.offers, f"up to {moment(last)}"
    error = math.sqrt(recent * (1 - recent) * (1 - FADING) / (1 + FADING))
    if abs(recent - share) > _CHANGED * error + 0.005 and found.offers > 1 / (1 - FADING):
        return f"It won about {recent:.0%} of its recent auctions, {until}."
    auctions = "auction" if found.offers == 1 else "auctions"
    return f"It won {found.wins:,} of its {found.offers:,} {auctions} {until}."


def _unknown(stats: OfferStats) -> AuctionStanding:
    if not stats.requests:
        return AuctionStanding(why="No offers have been counted in this arm yet.")
    if stats.forgotten:
        return AuctionStanding(
            why=f"It is not among the most offered ads, of which {MOST_OFFERED:,} are kept."
        )
    counted = f"{stats.requests:,} requests counted up to {moment(stats.ads['time'].max())}"
    why = f"It is not offered: it was a candidate in none of the {counted}."
    return AuctionStanding(loses_on="not offered", cause="not offered", why=why)


def _written(amount: float) -> float:
    """As the caller wrote it, before it was stored in 32 bits."""
    return float(f"{amount:.7g}")


def _amount(amount: float) -> str:
    return np.format_float_positional(amount, 4 if amount < 1000 else 7, fractional=False, trim="-")


def _rounded_up(amount: float) -> float:
    """To three digits, as a lower bid might just lose."""
    step = 10.0 ** (math.floor(math.log10(amount)) - 2)
    return _written(math.ceil(amount * (1 - 1e-4) / step) * step)
