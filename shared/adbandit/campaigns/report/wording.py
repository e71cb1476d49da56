"""A campaign's standing in words that can be passed on to its advertiser."""

import numpy as np

from adbandit.campaigns.report.standing import Standing
from adbandit.campaigns.schema import CampaignReport
from adbandit.evaluation.report.wording import moment

STATES = {
    "active": "active",
    "paused": "paused",
    "scheduled": "scheduled",
    "ended": "ended",
    "out_of_budget": "out of budget",
}
CAUSES = {
    "bid": "its bid was lower than a rival's",
    "rate": "its ads were less likely than a rival's to get a click or a sale",
    "boost": "the ad server gave a rival a higher boost",
    "reserve": "its bid was under the reserve price",
    "group": "the advertiser's other ads had taken all the slots allowed to it",
    "pacing": "pacing had lowered its bid",
    "budget": "its budget allowed no more just then",
    "cap": "the user had reached its frequency cap, or could not be counted",
}
_REMEDIES = {
    "budget": "A higher bid would not help; a larger budget would.",
    "cap": "A higher bid would not help; a looser cap would, or a user_id in each request.",
}
_STALE_SECONDS = 60


def money(amount: float | None, missing: str = "-") -> str:
    """To the millionth, with at least two decimals."""
    if amount is None:
        return missing
    text = f"{amount:,.6f}"
    return text[:-4] + text[-4:].rstrip("0")


def bid(report: CampaignReport) -> str:
    parts = [] if report.bid is None else [f"{money(report.bid)} per {report.bid_per}"]
    if report.target_roas:
        parts.append(f"target return {report.target_roas:g}")
    return ", ".join(parts)


def spend(standing: Standing) -> str:
    spent = f"It has spent {money(standing.report.spend_today)} today"
    if not standing.planned:
        return f"{spent}. {_why_no_plan(standing.report)}"
    times, amounts = zip(*standing.planned, strict=True)
    due, whole = _about(float(np.interp(standing.now, times, amounts))), amounts[-1]
    whole = whole if whole == standing.report.daily_budget else _about(whole)
    return f"{spent}. The plan is {money(due)} by now, and {money(whole)} for the whole day."


def pacing(standing: Standing) -> str:
    report, multipliers = standing.report, standing.multipliers
    if report.daily_budget is None and report.total_budget is None and not report.target_roas:
        return "With no budget and no target return, its bids are not paced."
    if not multipliers:
        return "Pacing has not reached it yet. With a budget, it bids only once that has happened."
    shown = {arm: f"{multiplier:.3g}" for arm, multiplier in multipliers.items()}
    if set(shown.values()) == {"1"}:
        return "Its pacing multiplier is 1, so it bids in full."
    listed = " and ".join(
        f"{one} in arm {arm}" if len(shown) > 1 else one for arm, one in shown.items()
    )
    return f"Its pacing multiplier is {listed}. Its bids are scaled by that, {_aim(report)}."


def why(report: CampaignReport) -> str:
    if not (total := sum(report.lost.values())):
        if report.state != "active":
            return f"It has lost no auction today, and is {STATES[report.state]}."
        return "It has lost no auction today. If it has won none either, no request has named it."
    cause, count = max(report.lost.items(), key=lambda item: item[1])
    lost = f"It has lost {total:,} {'auction' if total == 1 else 'auctions'} today"
    share = ", because" if count == total else f". In {count / total:.0%} of them,"
    said = [f"{lost}{share} {CAUSES[cause]}."]
    if cause == "pacing":
        more = "A lower target return" if report.target_roas else "A larger budget"
        said.append(f"Pacing does that {_aim(report)}. {more} would win more.")
    elif cause in _REMEDIES:
        said.append(_REMEDIES[cause])
    if report.suggested_bid is not None:
        needed = f"{money(report.suggested_bid)} per {report.bid_per}"
        paced = ", after pacing," * bool(report.lost.get("pacing"))
        said.append(f"A bid of {needed}{paced} would have won about half of its recent losses.")
    return " ".join(said)


def results(standing: Standing) -> dict[str, str]:
    report, spent = standing.report, standing.report.spend_total
    budget = "" if report.total_budget is None else f" of {money(report.total_budget)}"
    target = f" (target {report.target_roas:g})" if report.target_roas else ""
    return {
        "Spend": money(spent) + budget,
        "Impressions": f"{report.impressions:,}",
        "Clicks": f"{report.clicks:,}",
        "Spend per click": money(_about(spent / report.clicks) if report.clicks else None),
        "Conversions": f"{report.conversions:,}",
        "Sales": money(report.sales),
        "Return on spend": (f"{report.sales / spent:,.2f}" if spent else "-") + target,
        "Given away": money(standing.given_away),
    }


def warnings(standing: Standing) -> list[str]:
    found = []
    if standing.plan_time is not None and standing.now - standing.plan_time >= _STALE_SECONDS:
        found.append(
            f"The biller last made a plan at {moment(standing.plan_time)}, so these figures are "
            "old. Campaigns with a budget stop bidding until it is back."
        )
    if unknown := standing.unknown:
        more = f" and {len(unknown) - 3:,} more" if len(unknown) > 3 else ""
        named = ", ".join(unknown[:3]) + more
        found.append(f"Some of its products are not in the catalogue, and cannot win: {named}.")
    return found


def _about(amount: float) -> float:
    return round(amount, 2) if amount >= 1 else float(f"{amount:.3g}")


def _aim(report: CampaignReport) -> str:
    budgeted = report.daily_budget is not None or report.total_budget is not None
    aims = ["make its budget last"] * budgeted + ["reach its target return"] * bool(
        report.target_roas
    )
    return "to " + " and to ".join(aims or ["keep to a limit that it had earlier"])


def _why_no_plan(report: CampaignReport) -> str:
    if report.daily_budget is not None or (report.total_budget is not None and report.end):
        return "Its schedule leaves out today."
    return "A plan for the day needs a daily budget, or a total budget and an end."
