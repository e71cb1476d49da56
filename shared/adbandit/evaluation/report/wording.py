"""The report's sentences and tables as plain text, which the terminal and the page both show."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from adbandit.core.wire.schema import MissingFeature
from adbandit.evaluation.report.figures import FEWEST_GOOD_ADS
from adbandit.evaluation.report.model import ArmReport, Lift, ModelVersion, Outcome, Report

_METRICS = {"ctr": "CTR", "revenue": "revenue", "conversions": "conversions", "value": "value"}


_UNITS = ((86400, "days"), (3600, "hours"), (60, "minutes"))
UNCONFIRMED = (
    'Many clicks come with no `impression` events, which impressions = "confirmed" needs, as do '
    "sponsored listings. They are set aside, not learnt, and the click rates shown for this time "
    "are too high."
)


class TextTable(NamedTuple):
    """The first column names each row."""

    headings: list[str]
    rows: list[list[str]]


def verdict(
    outcome: Outcome,
    arms: Mapping[str, ArmReport],
    control: str,
    metric: str,
    behind: list[str],
    unpriced: list[str],
) -> str:
    if outcome == "one_arm":
        return "There is one arm, so there is nothing to compare."
    if outcome == "mismatch":
        return (
            "No verdict: users are not split as the shares say (a sample-ratio mismatch). "
            "Look for lost events, or for requests that fail in one arm."
        )
    if outcome == "behind":
        return f"No verdict until the trainer of {_listed(behind)} has caught up with the log."
    sentences = [
        f"Arm {name} is {arm.standing} than {control}: {_METRICS[metric]} {lift(arm.lift[metric])}."
        for name, arm in arms.items()
        if arm.standing in ("better", "worse")
    ]
    open_arms = [name for name, arm in arms.items() if arm.standing == "undecided"]
    if metric == "revenue" and unpriced:
        sentences.append(f"No verdict on the revenue of {_listed(unpriced)} without its prices.")
        open_arms = [name for name in open_arms if not {name, control} & set(unpriced)]
    if open_arms:
        sentences.append(f"Not enough data yet to tell {_listed(open_arms)} from {control}.")
    return " ".join(sentences)


def coverage(report: Report) -> str:
    """What the verdict rests on."""
    if report.since is None or report.until is None:
        return "No traffic has been counted yet."
    text = f"Covers {moment(report.since)} to {moment(report.until)}."
    if len(report.arms) == 1:
        return text
    text += f" Intervals hold at {report.confidence * 100:g}% however often you look."
    if report.outcome == "decided":
        text += " The verdict is on that whole time. The arms still learn, so it can lapse."
    if (p_value := report.sample_ratio.p_value) is None:
        return text
    state = "mismatch" if report.sample_ratio.mismatch else "fine"
    return f"{text} Sample ratio: {state} (p = {p_value:.2g})."


def finds(report: Report) -> str:
    """What the figures on good new ads rest on, and cannot know."""
    if report.outcome not in ("decided", "not_enough_data"):
        return ""
    if (count := report.good_new_ads) < FEWEST_GOOD_ADS:
        return (
            f"Too few new ads have turned out good to say which arm finds them: {count}, "
            f"and it takes {FEWEST_GOOD_ADS}."
        )
    return (
        f"The shares found are of {count:,} new ads that turned out good. A good ad that no arm "
        "found cannot be known, so they compare the arms, and may all be too high."
    )


def tables(report: Report) -> list[TextTable]:
    """With a column for each arm."""
    sales = report.metric in ("conversions", "value")
    sales |= any(arm.conversions for arm in report.arms.values())
    traffic = [_traffic(arm, len(report.arms) > 1, sales) for arm in report.arms.values()]
    models = [_model(arm) for arm in report.arms.values()]
    return [
        TextTable(
            [title, *report.arms], [[row, *(one[row] for one in columns)] for row in columns[0]]
        )
        for title, columns in [("Traffic", traffic), ("Models", models)]
    ]


def lift(found: Lift | None) -> str:
    if found is None:
        return "-"
    high = "any" if found.high is None else f"{found.high:+.1%}"
    return f"{number(found.estimate, '+.1%', 'up')} ({found.low:+.1%} to {high})"


def calibration(value: float | None, low: float | None, high: float | None) -> str:
    interval = "" if low is None or high is None else f" ({low:.2f} to {high:.2f})"
    return number(value, ".2f") + interval


def skew(source: str, ahead: float) -> str:
    amount = _span(abs(ahead))
    if source == "ranker" and ahead < 0:
        return f"Clock skew: a ranker's clock is {amount} behind the log's, or its outbox is."
    if source == "ranker":
        return f"Clock skew: a ranker's clock is {amount} ahead. Its times are not believed."
    if ahead < 0:
        return f"Clock skew: feedback is stamped {amount} before its ad was ranked. Is it in UTC?"
    return (
        f"Clock skew: feedback is stamped {amount} ahead of its receipt, whose time is used "
        "instead. Is it in UTC?"
    )


def odd_vector(name: str, count: int) -> str:
    return (
        f"The vector {name!r} has changed its length, in about {count:,} recent impressions. Each "
        "length is learnt apart, and has a dot product only with vectors of that length."
    )


def missing(found: MissingFeature) -> str:
    requests = f"{found.rows:,} recent {'shadow ' * found.shadow}requests"
    if found.instead:
        return (
            f"The new feature {found.instead!r} looks like a misspelling of {found.name!r}, which "
            f"the model was trained on. About {requests} have had it."
        )
    return (
        f"The model was trained on the feature {found.name!r}, which about {requests} lack. "
        "That costs accuracy."
    )


def too_old(count: int) -> str:
    return (
        f"{count:,} retractions came for impressions that are unknown, "
        "or too old for the event log to have them."
    )


def few_clicks(share: float) -> str:
    return "no clicks arrive" if not share else f"only {share:.0%} of the usual clicks arrive"


def clicks_lost(since: float, share: float) -> str:
    if not share:
        return f"No click has arrived since {moment(since)}. That traffic is set aside, not learnt."
    return (
        f"Clicks on all ads have fallen to {share:.0%} of the usual since {moment(since)}. "
        "That traffic is set aside as if some were lost, and is learnt if the fall outlasts "
        "trainer.click_window."
    )


def log_lost(when: float, count: int) -> str:
    return (
        f"The event log has a gap: at {moment(when)} it had lost {count:,} events that were read "
        "before, as when it is restored from a backup or made anew. They stay learnt, and so is "
        "all that came later, but for feedback on the lost impressions."
    )


def has_retracted(version: int | None) -> str:
    return (
        f"Version {version} has learnt traffic that was retracted later, and a pin serves it as it "
        "is. After a rollback without a pin, the trainer publishes it with the retractions applied."
    )


def version_state(version: ModelVersion, serving: int | None, pinned: bool) -> str:
    states = []
    if version.version == serving:
        states.append("serving, pinned" if pinned else "serving")
    if version.held:
        states.append(f"held back: {version.held}")
    return "; ".join(states)


def moment(seconds: float, style: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=max(seconds, 0))).strftime(style)


def _traffic(arm: ArmReport, compared: bool, sales: bool) -> dict[str, str]:
    rows = {
        "Model and policy": f"{arm.model}:{arm.policy}",
        "Users": f"{arm.users:,}",
        "Impressions": f"{arm.impressions:,}",
        "Clicks": f"{arm.clicks:,}",
        "CTR": number(arm.ctr, ".2%"),
        "CTR lift": lift(arm.lift.get("ctr")),
        "Revenue / 1,000 requests": number(arm.revenue_per_thousand, ",.2f"),
        "Revenue lift": lift(arm.lift.get("revenue")),
        **(_sales(arm) if sales else {}),
        "Dismissal rate": number(arm.dismissal_rate, ".2%"),
        "Dismissal lift": lift(arm.lift.get("dismissals")),
        "On new ads": number(arm.new_ad_share, ".1%"),
    }
    if compared:
        rows["Good new ads found"] = number(arm.found, ".0%")
        rows["Found after"] = "-" if arm.found_after is None else _span(arm.found_after)
    return {row: text for row, text in rows.items() if compared or not row.endswith("lift")}


def _sales(arm: ArmReport) -> dict[str, str]:
    return {
        "Conversions": f"{arm.conversions:,}",
        "Conversion lift": lift(arm.lift.get("conversions")),
        "Value / 1,000 requests": number(arm.value_per_thousand, ",.2f"),
        "Value lift": lift(arm.lift.get("value")),
    }


def _model(arm: ArmReport) -> dict[str, str]:
    quality = arm.quality
    return {
        "Serving version": f"{arm.serving or 0}{', pinned' if arm.pinned else ''}",
        "Random impressions scored": f"{quality.impressions:,}",
        "Clicks among them": f"{quality.clicks:,}",
        "RCE": number(quality.rce, ".2f"),
        "ROC-AUC": number(quality.auc, ".3f"),
        "PR-AUC": number(quality.pr_auc, ".3f"),
        "Predicted / observed": calibration(
            quality.calibration, quality.calibration_low, quality.calibration_high
        ),
        "Impressions set aside": f"{arm.set_aside:,}",
        "Impressions rolled back": f"{arm.rolled_back:,}",
    }


def _span(seconds: float) -> str:
    size, unit = next(((s, u) for s, u in _UNITS if seconds >= 1.5 * s), (1, "seconds"))
    if unit == "seconds" and seconds >= 60:
        size, unit = _UNITS[-1]
    return f"{seconds / size:,.1f} {unit}"


def number(value: float | None, style: str, missing: str = "-") -> str:
    return missing if value is None else format(value, style)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
