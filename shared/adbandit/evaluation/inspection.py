"""From an arm's `AdBook` and its model to the figures of one ad, and why it loses."""

import math
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.arrays import sigmoid
from adbandit.config import ArmSettings, Settings
from adbandit.evaluation.ad_book import MOST_ADS, AdBook
from adbandit.evaluation.offers import FACTORS
from adbandit.evaluation.scoring import logged_ads
from adbandit.events import LoggedCandidate
from adbandit.features.tokens import key_of
from adbandit.outcomes import UNITS
from adbandit.ranking.scorer import Scorer
from adbandit.report import wording
from adbandit.report.ads import AdReport, AdTable, RatePoint, Reason
from adbandit.snapshot import Snapshot

_PAGE = 50
_NINETY = 1.645  # standard deviations
_UNLIKELY, _FEWEST_SAMPLES = 0.002, 5
_CONTEXTS = 32


def ad_table(book: AdBook, arm: str, settings: Settings, query: str, page: int) -> AdTable:
    wanted, ads = query.strip().casefold(), book.ads
    found = [name for name in book.places if wanted in name.casefold()]
    places = [book.places[name] for name in found]
    inexact = np.array([name.casefold() != wanted for name in found])
    order = np.lexsort((-ads["offers"][places], -ads["impressions"][places], inexact))
    shown = [
        ad_report(book, arm, settings, found[i]) for i in order[page * _PAGE :][:_PAGE].tolist()
    ]
    counts = {"matching": len(found), "more": len(found) > (page + 1) * _PAGE}
    asked = {"arm": arm, "arms": list(settings.arms), "query": query, "page": page}
    return AdTable.model_validate(asked | counts | {"ads": shown, "forgotten": book.forgotten})


def ad_report(book: AdBook, arm: str, settings: Settings, ad_id: str) -> AdReport:
    """Its rate is the one that rankers last gave it."""
    if (place := book.places.get(ad_id)) is None:
        return AdReport(id=ad_id, arm=arm, **_unknown(book))
    ad, history = book.ads[place], book.history.of(place)
    shown, (reason, why) = ad["impressions"], _why(ad, book.samples, settings.arms[arm])
    report = AdReport(
        id=ad_id,
        arm=arm,
        since=ad["first"],
        last_shown=ad["last_shown"] or None,
        offers=round(max(ad["offers"], shown)),
        **{name: round(ad[name]) for name in ("impressions", "clicks", "conversions")},
        revenue=ad["revenue"],
        bid=ad["bid"] if shown or ad["won"] + ad["lost"] else None,
        bid_per=UNITS[int(ad["unit"])] or "click",
        mean_price=ad["prices"] / shown if shown > 0 else None,
        loses_on=reason,
        why=why,
        history=[RatePoint(time=time, ctr=ctr, uncertainty=one) for time, ctr, one in history],
    )
    if history:
        _set_rate(report, *history[-1][1:])
    return report


def with_model(report: AdReport, book: AdBook, snapshot: Snapshot, arm: ArmSettings) -> AdReport:
    """With the rate that this model gives it in recent contexts."""
    if (totals := snapshot.wide.totals) is not None:
        own = totals[0] == key_of(f"i{report.id}") % (1 << snapshot.wide.bits)
        report.learnt_impressions, report.learnt_clicks = map(round, totals[1:, own].sum(axis=1))
    features = book.features.get(report.id)
    if not features and (snapshot.encoder.ad.names or not report.learnt_impressions):
        return report
    scorer, found = Scorer(snapshot, arm), []
    ads = logged_ads([LoggedCandidate(report.id, 1.0, msgspec.Raw(features or b"{}"))])
    for context, *_ in book.read_rows()[-_CONTEXTS:]:
        with suppress(ValidationError):
            clicks = (draft := scorer.draft(context, ads, False, conversions=True)).clicks()
            cvr = draft.sales.ctr.item() if draft.sales else math.nan
            found.append((clicks.ctr.item(), clicks.uncertainty(0), cvr))
    if found:
        ctr, uncertainty, cvr = np.mean(found, axis=0).tolist()
        _set_rate(report, ctr, uncertainty)
        report.cvr = (
            cvr if cvr > 0 and (report.conversions or report.bid_per == "conversion") else None
        )
    return report


def _set_rate(report: AdReport, ctr: float, uncertainty: float) -> None:
    if 0 < ctr < 1:
        logit, spread = math.log(ctr / (1 - ctr)), _NINETY * uncertainty / (ctr * (1 - ctr))
        report.ctr = ctr
        report.ctr_low, report.ctr_high = sigmoid(
            np.array([logit - spread, logit + spread])
        ).tolist()


def _unknown(book: AdBook) -> dict[str, Any]:
    if book.forgotten:
        return {"why": f"It is not among the most active ads, of which {MOST_ADS:,} are kept."}
    if not book.places:
        return {"why": "This arm has ranked no traffic yet."}
    why = f"This arm has never shown it, and it is in none of the {book.samples:,} sampled requests"
    if book.samples < _FEWEST_SAMPLES:
        return {"why": f"{why}. That is too few to say more; `candidate_sample` sets how many."}
    return {"loses_on": "not offered", "why": f"{why}, so it is not offered, or seldom."}


def _why(ad: Any, samples: int, arm: ArmSettings) -> tuple[Reason | None, str]:
    # The chance of so long a gap, at a rate of offers that only its later sightings tell of.
    span, missed = ad["last_sample"] - ad["first_sample"] + 2, round(samples - ad["last_sample"])
    if (span / (span + missed)) ** max(ad["samples"] - 1, 0) < _UNLIKELY:
        return "not offered", (
            f"It is not offered any more: it was last seen at {wording.moment(ad['last'])}, "
            f"and is in none of the {missed:,} requests sampled since."
        )
    if not (total := ad["won"] + ad["lost"] + ad["under_reserve"]):
        return None, "None of its auctions has been sampled; `candidate_sample` sets how many are."
    wins = f"It wins {ad['won'] / total:.0%} of its recent auctions ({ad['samples']:,.0f} sampled)"
    if ad["under_reserve"] > max(ad["won"], ad["lost"]):
        return "bid", f"{wins}, and loses on its bid, which is under the reserve price."
    if ad["won"] >= ad["lost"]:
        return None, f"{wins}."
    if arm.policy in ("passthrough", "random"):
        return None, f"{wins}. The policy {arm.policy} does not order ads by their worth."
    ratios: dict[Any, float] = {name: math.exp(ad[f"{name}_gap"] / ad["lost"]) for name in FACTORS}
    listed = [
        f"{name} {ratio:.2f}" for name, ratio in ratios.items() if name != "boost" or ratio != 1
    ]
    against = f"its ratios to the ad that it had to beat are {', '.join(listed)}"
    if math.prod(ratios.values()) >= 0.999:
        return None, f"{wins}. It loses to exploration or to ties: {against}."
    reason = min(ratios, key=ratios.__getitem__)
    return reason, f"{wins}, and loses on its {reason}: {against}."
