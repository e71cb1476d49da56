"""From each arm's figures to the report and its verdict."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from adbandit.core.config import Settings
from adbandit.core.errors import ConfigError
from adbandit.evaluation.experiment import sequential
from adbandit.evaluation.experiment.comparison import Comparison, comparable, left_out
from adbandit.evaluation.report import wording
from adbandit.evaluation.report.figures import FEWEST_GOOD_ADS, Figures, Finds, Period
from adbandit.evaluation.report.model import (
    ArmReport,
    Lift,
    ModelVersion,
    Outcome,
    Report,
    SampleRatio,
)
from adbandit.ranking.split import Split
from adbandit.storage import Catalog

# Below these, the normal approximation raises false alarms.
_FEWEST_UNITS = 30
_FEWEST_EVENTS = 30
_LAG_SECONDS, _LAG_SHARE = 30.0, 0.02
_STALE_SECONDS = 120.0
_TOLD_SECONDS = 86400.0
_FEW_UNPRICED = 0.01
_MOST_LACKS = 12


def control_of(settings: Settings) -> str:
    arms, named = settings.arms, settings.experiment.control
    if named is not None and named not in arms:
        raise ConfigError(f"experiment.control names {named!r}; the arms are {', '.join(arms)}")
    obvious = [name for name in arms if name == "control"]
    obvious += [name for name, arm in arms.items() if arm.policy == "passthrough"]
    return named or [*obvious, *(name for name, arm in arms.items() if arm.share)][0]


def read_figures(stored: Mapping[str, Any]) -> Figures:
    """Figures that cannot be read count as none: the trainer replaces them within a second."""
    try:
        return Figures.model_validate(stored)
    except ValidationError:
        return Figures()


def build_report(
    settings: Settings, figures: Mapping[str, Figures], catalogs: Mapping[str, Catalog], now: float
) -> Report:
    split, control = Split(settings).name, control_of(settings)
    periods = {arm: figures[arm].periods.get(split, Period()) for arm in settings.arms}
    arms = {arm: _arm(settings, arm, periods[arm], figures[arm], catalogs[arm]) for arm in periods}
    arms[control].standing = "control"
    newest = max(periods.values(), key=lambda period: period.until)
    ratio = sequential.sample_ratio(newest.dealt, {name: arm.share for name, arm in arms.items()})
    allowed = max(_LAG_SECONDS, _LAG_SHARE * (newest.until - newest.since))
    behind = [arm for arm in arms if max(periods[arm].until, newest.since) + allowed < newest.until]
    unpriced = [name for name, arm in arms.items() if _lacks_prices(arm, periods[name])]
    good_new_ads = 0
    if not behind and not ratio.mismatch:
        _compare(settings, arms, periods, control, unpriced)
        good_new_ads = _credit_finds(arms, newest.finds)
    outcome = _outcome(arms, behind, ratio)
    untils = [period.until for period in periods.values() if period.until]
    retracted = max(period.retracted for period in periods.values())
    unmatched = {
        event: max(0, *(one.strays.get(split, {}).get(event, 0) for one in figures.values()))
        for event in ("conversion", "retract")
    }
    return Report(
        verdict=wording.verdict(
            outcome, arms, control, settings.experiment.metric, behind, unpriced
        ),
        outcome=outcome,
        control=control,
        metric=settings.experiment.metric,
        confidence=1 - settings.experiment.alpha,
        since=newest.since if untils else None,
        until=min(untils, default=None),
        sample_ratio=ratio,
        left_out=[
            *_left_out(periods, control, figures, split),
            *_invalid(periods, retracted, unmatched),
        ],
        retracted=retracted,
        unmatched=unmatched,
        good_new_ads=good_new_ads,
        warnings=[
            *([wording.too_old(lost)] if (lost := unmatched["retract"]) else []),
            *_warnings(arms, periods, figures, now),
            *_caveats(arms, periods, control, unpriced),
        ],
        arms=arms,
    )


def _arm(
    settings: Settings, name: str, period: Period, figures: Figures, catalog: Catalog
) -> ArmReport:
    arm, revenue, value = settings.arms[name], period.revenue.value, period.value.value
    return ArmReport(
        model=arm.model,
        policy=arm.policy,
        share=arm.share / sum(other.share for other in settings.arms.values()),
        users=period.users,
        requests=round(period.revenue.base),
        impressions=round(period.ctr.base),
        clicks=round(period.ctr.total),
        ctr=period.ctr.value,
        revenue_per_thousand=None if revenue is None else 1000 * revenue,
        conversions=round(period.conversions.total),
        value_per_thousand=None if value is None else 1000 * value,
        dismissal_rate=period.dismissals.value,
        new_ad_share=period.new_ads.value,
        quality=figures.quality,
        timeline=period.timeline,
        serving=catalog.serving,
        pinned=catalog.pinned,
        versions=[ModelVersion.model_validate(v, from_attributes=True) for v in catalog.versions],
        silent_since=figures.silent_since,
        conversions_silent_since=figures.conversions_silent_since,
        set_aside=figures.set_aside,
        rolled_back=figures.rolled_back,
        missing_features=figures.missing,
        updated=figures.time,
    )


def _lacks_prices(arm: ArmReport, period: Period) -> bool:
    """A team's own ranker charges its own prices, which ours say nothing about."""
    return arm.policy == "passthrough" and period.priced < (1 - _FEW_UNPRICED) * arm.clicks


def _compare(
    settings: Settings,
    arms: Mapping[str, ArmReport],
    periods: Mapping[str, Period],
    control: str,
    unpriced: list[str],
) -> None:
    experiment = settings.experiment
    for name in arms.keys() - {control}:
        arm, alpha = arms[name], experiment.alpha / (len(arms) - 1)
        traffic = comparable(periods, name, control)
        arm.lift = dict(_lifts(traffic, experiment.planned_requests, alpha))
        if name in unpriced or control in unpriced:
            arm.lift.pop("revenue", None)
        if (lift := arm.lift.get(experiment.metric)) is None:
            continue
        if lift.low > 0:
            arm.standing = "better"
        elif lift.high is not None and lift.high < 0:
            arm.standing = "worse"


def _credit_finds(arms: Mapping[str, ArmReport], finds: Mapping[str, Finds]) -> int:
    """Returns the number of good new ads."""
    for name, own in finds.items():
        if name in arms and own.good >= FEWEST_GOOD_ADS:
            arms[name].found = own.found / own.good
            arms[name].found_after = own.wait if own.found > own.good / 2 else None
    return max((own.good for own in finds.values()), default=0)


def _lifts(traffic: Comparison, planned: int, alpha: float) -> Iterator[tuple[str, Lift]]:
    arm, control = traffic.arm, traffic.control
    if min(arm.units, control.units) < _FEWEST_UNITS:
        return
    # Requests are the clock: with returning users, evidence grows after their number has stopped.
    errors = sequential.width(arm.revenue.base + control.revenue.base, planned, alpha)
    clicks = arm.ctr.total + control.ctr.total
    for metric, own, other, events in [
        ("ctr", arm.ctr, control.ctr, clicks),
        ("revenue", arm.revenue, control.revenue, clicks),
        ("dismissals", arm.dismissals, control.dismissals, None),
        ("conversions", arm.conversions, control.conversions, None),
        ("value", arm.value, control.value, arm.conversions.total + control.conversions.total),
    ]:
        total = own.total + other.total
        events = total if events is None else events
        if (
            total > 0
            and own.base > 0 < other.base
            and events * min(own.base, other.base) >= _FEWEST_EVENTS * (own.base + other.base)
        ):
            yield metric, sequential.lift(own, other, errors, total / events)


def _outcome(arms: Mapping[str, ArmReport], behind: list[str], ratio: SampleRatio) -> Outcome:
    if len(arms) == 1:
        return "one_arm"
    if ratio.mismatch or behind:
        return "mismatch" if ratio.mismatch else "behind"
    decided = any(arm.standing in ("better", "worse") for arm in arms.values())
    return "decided" if decided else "not_enough_data"


def _warnings(
    arms: Mapping[str, ArmReport],
    periods: Mapping[str, Period],
    figures: Mapping[str, Figures],
    now: float,
) -> Iterator[str]:
    if silent := [
        (one.silent_since, one.click_share) for one in figures.values() if one.silent_since
    ]:
        yield wording.clicks_lost(*min(silent))
    if times := list(filter(None, (arm.conversions_silent_since for arm in arms.values()))):
        since = wording.moment(min(times))
        yield (
            f"No conversion has arrived since {since}, or far fewer than usual. "
            "Clicks are not learnt as failures."
        )
    if lost := [
        one.log_lost
        for one in figures.values()
        if one.log_lost and now - one.log_lost[0] < _TOLD_SECONDS
    ]:
        yield wording.log_lost(*max(lost))
    if any(one.unconfirmed for one in figures.values()):
        yield wording.UNCONFIRMED
    odd = {name: count for one in figures.values() for name, count in one.odd_vectors.items()}
    yield from (wording.odd_vector(name, count) for name, count in odd.items())
    lacks = {lack.name: lack for one in figures.values() for lack in one.missing}
    yield from map(wording.missing, list(lacks.values())[:_MOST_LACKS])
    skews = {source: ahead for one in figures.values() for source, ahead in one.skews.items()}
    yield from (wording.skew(source, ahead) for source, ahead in skews.items())
    for name, arm in arms.items():
        if arm.versions and (last := arm.versions[-1]).held:
            yield f"Version {last.version} of {name} is held back: {last.held}."
        if arm.pinned:
            yield f"Arm {name} is pinned to version {arm.serving}."
            if figures[name].has_retracted(arm.serving):
                yield wording.has_retracted(arm.serving)
        yield from stale(name, arm.updated, now)
    if any(one.periods for one in figures.values()) and not any(p.until for p in periods.values()):
        yield "All traffic so far ran under other arms or shares than these settings have."


def stale(arm: str, updated: float | None, now: float) -> list[str]:
    """A warning, if the arm's figures are old."""
    old = updated and now - updated > _STALE_SECONDS
    return [f"The trainer of {arm} last reported at {wording.moment(updated or 0)}."] if old else []


def _caveats(
    arms: Mapping[str, ArmReport], periods: Mapping[str, Period], control: str, unpriced: list[str]
) -> Iterator[str]:
    """What a comparison has to take on trust, or cannot know."""
    others = [name for name in arms if name != control]
    if any(comparable(periods, name, control).named for name in others):
        assigned = sum(period.assigned for period in periods.values())
        yield (
            f"The caller named the arm in {assigned:,} requests. The verdict holds only if it "
            "chose at random, and the sample-ratio check leaves them out."
        )
    for name in unpriced if others else []:
        yield (
            f"The revenue of {name} cannot be known: {arms[name].clicks - periods[name].priced:,} "
            f"of its {arms[name].clicks:,} clicks came with no `price`. Its figure has our "
            "auction's prices for those, and is not compared. Send the real price of each charge."
        )


def _left_out(
    periods: Mapping[str, Period], control: str, figures: Mapping[str, Figures], split: str
) -> Iterator[str]:
    for name in periods:
        if name != control:
            yield from left_out(periods, name, control)
    earlier = (p for one in figures.values() for name, p in one.periods.items() if name != split)
    if len(periods) > 1 and (count := round(sum(period.revenue.base for period in earlier))):
        yield f"Left out: at least {count:,} requests that ran under other arms or shares."


def _invalid(
    periods: Mapping[str, Period], retracted: int, unmatched: Mapping[str, int]
) -> Iterator[str]:
    if count := sum(period.limited for period in periods.values()):
        yield f"Left out: {count:,} impressions of users who alone would move an ad's rate too far."
    for name in ("price", "value"):
        if count := sum(period.outliers.get(name, 0) for period in periods.values()):
            yield f"Left out: the `{name}` of {count:,} event(s), as it is far above the usual."
    if retracted:
        yield f"Left out: {retracted:,} retracted impressions, with their outcomes."
    if count := unmatched["conversion"]:
        yield f"Left out: {count:,} unmatched conversions, with no counted click in their window."
