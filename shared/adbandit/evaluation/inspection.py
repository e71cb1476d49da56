"""From an arm's `AdBook` and its model to what `adbandit inspect` and the pages of ads show."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from pydantic import ValidationError

from adbandit.arrays import Array, sigmoid
from adbandit.config import ArmSettings
from adbandit.evaluation.ad_book import MOST_ADS, AdBook
from adbandit.evaluation.scoring import logged_ads
from adbandit.events import LoggedCandidate
from adbandit.features.encoder import folded
from adbandit.features.tokens import key_of
from adbandit.outcomes import UNITS
from adbandit.ranking.explain import Term, label, terms
from adbandit.ranking.scorer import Scorer
from adbandit.report import wording
from adbandit.report.ads import AdReport, AdTable, FeatureReport, Importance, RatePoint, Reason
from adbandit.request import read_features
from adbandit.schema import Features, Lack
from adbandit.snapshot import Snapshot

_PAGE = 50
_NINETY = 1.645  # standard deviations
_GONE = 5.0  # sampled requests in which it would usually have been
_CONTEXTS = 32
_UNUSED = 0.01  # logits


def ad_table(book: AdBook, arm: str, arms: list[str], query: str, page: int) -> AdTable:
    wanted, ads = query.strip().casefold(), book.ads
    found = [name for name in book.places if wanted in name.casefold()]
    places = [book.places[name] for name in found]
    inexact = np.array([name.casefold() != wanted for name in found])
    order = np.lexsort((-ads["offers"][places], -ads["impressions"][places], inexact))
    shown = [ad_report(book, arm, found[i]) for i in order[page * _PAGE :][:_PAGE].tolist()]
    counts = {"matching": len(found), "more": len(found) > (page + 1) * _PAGE}
    asked = {"arm": arm, "arms": arms, "query": query, "page": page}
    return AdTable.model_validate(asked | counts | {"ads": shown, "forgotten": book.forgotten})


def ad_report(book: AdBook, arm: str, ad_id: str) -> AdReport:
    """Its rate is the one that rankers last gave it."""
    if (place := book.places.get(ad_id)) is None:
        return AdReport(id=ad_id, arm=arm, **_unknown(book))
    ad, history = book.ads[place], book.history.of(place)
    shown, (reason, why) = ad["impressions"], _why(ad, book.samples)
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
    for context, *_ in list(_rows(book))[-_CONTEXTS:]:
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


def feature_report(
    book: AdBook, name: str, snapshot: Snapshot, arm: ArmSettings, missing: list[Lack]
) -> FeatureReport:
    scorer, rows, state = Scorer(snapshot, arm), list(_rows(book)), snapshot.encoder
    parts: dict[Term, Array] = defaultdict(lambda: np.zeros(len(rows)))
    for known in state.context.names:
        parts[Term(known, None)] += 0
    for known in state.ad.names:
        parts[Term(None, known)] += 0
    for n, row in enumerate(rows):
        for (own, theirs, of_id), logit in terms(scorer, *row).items():
            parts[Term(own and folded(own), theirs and folded(theirs), of_id)][n] += logit
    # A cross with a feature that never varies only restates the other feature.
    steady = _steady([row[0] for row in rows]), _steady([row[2] for row in rows])
    one_ad = len({row[1] for row in rows}) == 1
    for term in list(parts):
        own = None if term.context in steady[0] else term.context
        plain = Term(own, None if term.ad in steady[1] else term.ad, term.of_id and not one_ad)
        if plain != term:
            parts[plain] += parts[term]
            parts[term][:] = 0
    whole: dict[Term, Array] = defaultdict(lambda: np.zeros(len(rows)))
    for term, logits in parts.items():
        for side in {Term(term.context, None), Term(None, term.ad, term.of_id)} - {
            Term(None, None)
        }:
            whole[side] += logits
    shared = state.context.names.keys() & state.ad.names.keys()

    def ranked(found: dict[Term, Array]) -> list[Importance]:
        spreads = [Importance(feature=label(t, shared), logit=v.std()) for t, v in found.items()]
        return sorted(spreads, key=lambda one: -one.logit)

    features = ranked(whole) if rows else []
    crosses = ranked(
        {term: logits for term, logits in parts.items() if term not in whole and any(term)}
    )
    return FeatureReport(
        arm=name,
        model_version=snapshot.version,
        rows=len(rows),
        features=[one for one in features if one.logit >= _UNUSED],
        crosses=[one for one in crosses if one.logit >= _UNUSED][:20],
        unused=[one.feature for one in features if one.logit < _UNUSED],
        missing=missing,
    )


def _rows(book: AdBook) -> Iterator[tuple[Features, str | None, Features]]:
    for context, ad_id, ad in book.rows:
        with suppress(ValidationError):
            yield read_features(context), ad_id, read_features(ad)


def _steady(sides: list[Features]) -> set[str]:
    """The names that have one value throughout."""
    first, *rest = [{folded(name): value for name, value in side.items()} for side in sides] or [{}]
    return {name for name, value in first.items() if all(row.get(name) == value for row in rest)}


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
    return {
        "loses_on": "not offered",
        "why": f"It was never shown, and is not offered in any of the {book.samples:,} requests "
        "whose candidates were looked at. Is its id spelt so?",
    }


def _why(ad: Array, samples: int) -> tuple[Reason | None, str]:
    share = (ad["samples"] + 0.5) / (ad["last_sample"] - ad["first_sample"] + 1)
    if (missed := round(samples - ad["last_sample"])) * min(share, 1) >= _GONE:
        last = wording.moment(float(ad["last"]))
        return "not offered", (
            f"It is not offered: the ad server last sent it at about {last}, "
            f"and in none of the {missed:,} requests sampled since."
        )
    if not (total := ad["won"] + ad["lost"] + ad["under_reserve"]):
        return None, "None of its auctions has been sampled; `candidate_sample` sets how many are."
    wins = f"It wins {ad['won'] / total:.0%} of its recent auctions ({ad['samples']:,.0f} sampled)"
    if ad["under_reserve"] > max(ad["won"], ad["lost"]):
        return "bid", f"{wins}, and loses on its bid, which is under the reserve price."
    if ad["won"] >= ad["lost"]:
        return None, f"{wins}."
    bid, rate = (math.exp(ad[name] / ad["lost"]) for name in ("bid_gap", "rate_gap"))
    ratios = f"its bid is {bid:.2f} and its rate {rate:.2f} times that of the last ad to get a slot"
    if bid * rate >= 0.999:
        return None, f"{wins}. Where it loses, {ratios}, so the policy or a group's limit decided."
    reason: Reason = "bid" if bid < rate else "rate"
    return reason, f"{wins}, and loses on its {reason}: {ratios}."
