"""Building the reports on ads, from an arm's `AdStats` and its model."""

import math
from collections.abc import Callable
from contextlib import suppress

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.core.arrays import Floats, sigmoid
from adbandit.core.config import ArmSettings, Settings
from adbandit.core.events import LoggedCandidate
from adbandit.core.outcomes import UNITS
from adbandit.evaluation.ads.reasons import standing
from adbandit.evaluation.ads.stats import MOST_ADS, AdStats
from adbandit.evaluation.report.ads import AdReport, AdTable, RatePoint
from adbandit.evaluation.report.wording import moment
from adbandit.evaluation.scoring import logged_ads
from adbandit.model.features.tokens import key_of
from adbandit.model.snapshot import Snapshot
from adbandit.ranking.scorer import Scorer

_PAGE = 50
_NINETY = 1.645  # standard deviations
_CONTEXTS = 32
_ON_THEIR_WAY = 30.0  # seconds for which a ranker may keep its sums


def arm_with(
    settings: Settings, all_stats: Callable[[str], AdStats], finds: Callable[[AdStats], float]
) -> str:
    """For a caller that names none: the usual arm, unless another `finds` more."""
    arms = list(settings.arms)[::-1]
    arms.sort(key=lambda name: (name != "default", not settings.arms[name].share))
    return max(arms, key=lambda name: finds(all_stats(name)))


def knows(stats: AdStats, ad_id: str) -> int:
    """2 if the ad is being offered, 1 if it once was, and else 0."""
    if ad_id in stats.offers.places:
        return 2 - (standing(stats.offers, ad_id).cause == "not offered")
    return ad_id in stats.places


def matching(stats: AdStats, query: str) -> list[str]:
    wanted = query.strip().casefold()
    return [name for name in stats.offers.places | stats.places if wanted in name.casefold()]


def ad_table(stats: AdStats, arm: str, settings: Settings, query: str, page: int) -> AdTable:
    found, wanted = matching(stats, query), query.strip().casefold()

    def column(places: dict[str, int], values: Floats) -> Floats:
        return np.append(values, 0)[[places.get(name, -1) for name in found]]

    offers = column(stats.offers.places, stats.offers.ads["counts"].sum(axis=1))
    inexact = np.array([name.casefold() != wanted for name in found])
    order = np.lexsort((-offers, -column(stats.places, stats.ads["impressions"]), inexact))
    shown = [ad_report(stats, arm, found[i]) for i in order[page * _PAGE :][:_PAGE].tolist()]
    counts = {"matching": len(found), "more": len(found) > (page + 1) * _PAGE}
    asked = {"arm": arm, "arms": list(settings.arms), "query": query, "page": page}
    forgotten = stats.forgotten + stats.offers.forgotten
    return AdTable.model_validate(asked | counts | {"ads": shown, "forgotten": forgotten})


def ad_report(stats: AdStats, arm: str, ad_id: str) -> AdReport:
    """Its rate is the one that rankers last gave it."""
    report = AdReport(id=ad_id, arm=arm, **dict(standing(stats.offers, ad_id)))
    if (offered := stats.offers.places.get(ad_id)) is not None:
        report.since = float(stats.offers.ads["since"][offered])
    place = stats.places.get(ad_id)
    kept_from = math.inf if place is None else stats.ads["first"][place]
    if stats.forgotten and report.wins and kept_from > (report.since or 0) + _ON_THEIR_WAY:
        report.warnings.append(
            f"Its impressions and clicks may be incomplete: only the {MOST_ADS:,} most active ads "
            "keep theirs."
        )
    if place is None:
        return report
    ad, history = stats.ads[place], stats.history.of(place)
    report.impressions, report.clicks, report.conversions = (
        round(ad[name]) for name in ("impressions", "clicks", "conversions")
    )
    # Sums come some seconds after their decisions, and a killed ranker's last ones never do.
    report.offers = max(report.offers + round(ad["offers"]), report.impressions)
    report.since = min(report.since or math.inf, float(ad["first"]))
    report.last_shown, report.revenue = float(ad["last_shown"]) or None, float(ad["revenue"])
    report.mean_price = float(ad["prices"] / ad["impressions"]) if report.impressions > 0 else None
    report.history = [RatePoint(time=time, ctr=ctr, uncertainty=one) for time, ctr, one in history]
    if offered is None:
        report.bid, report.bid_per = float(ad["bid"]) or None, UNITS[int(ad["unit"])] or "click"
        if ad["last"] > stats.offers.ads["time"].max(initial=0) - _ON_THEIR_WAY:
            report.loses_on = report.cause = None
            report.why = f"It was offered at {moment(ad['last'])}, which is not counted yet."
        elif report.cause:
            report.why = f"It has not been offered since {moment(ad['last'])}."
    if history:
        _set_rate(report, *history[-1][1:])
    return report


def with_model(report: AdReport, stats: AdStats, snapshot: Snapshot, arm: ArmSettings) -> AdReport:
    """With the rate that this model gives it in recent contexts."""
    if (totals := snapshot.wide.totals) is not None:
        own = totals[0] == key_of(f"i{report.id}") % (1 << snapshot.wide.bits)
        report.learnt_impressions, report.learnt_clicks = map(round, totals[1:, own].sum(axis=1))
    features = stats.features.get(report.id)
    if not features and (snapshot.encoder.ad.names or not report.learnt_impressions):
        return report
    scorer, found = Scorer(snapshot, arm), []
    ads = logged_ads([LoggedCandidate(report.id, 1.0, msgspec.Raw(features or b"{}"))])
    for context, *_ in stats.read_rows()[-_CONTEXTS:]:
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
