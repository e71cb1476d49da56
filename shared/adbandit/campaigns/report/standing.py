"""How one campaign stands: its results, today's spend over time, and what was planned for it."""

import math
from dataclasses import dataclass
from itertools import accumulate

import msgspec
import numpy as np
from sqlalchemy import BigInteger, Connection, cast, func, select

from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.campaign import Campaign
from adbandit.campaigns.days import DAY, HOUR, Day
from adbandit.campaigns.plan import MULTIPLIER, Plan
from adbandit.campaigns.schema import MILLION, CampaignReport
from adbandit.campaigns.store.changes import decode_campaign, schedule
from adbandit.campaigns.store.database import PLAN, get_state
from adbandit.campaigns.store.products import loaded_among
from adbandit.campaigns.store.tables import campaigns, lines, totals
from adbandit.evaluation.report.chart import Points

_STEP_SECONDS = 300


@dataclass
class Standing:
    report: CampaignReport
    now: float
    day: Day
    spent: Points
    """Times of today, each with the spend until then."""
    planned: Points
    """Likewise. Empty if nothing sets an amount for today."""
    given_away: float
    multipliers: dict[str, float]
    """By arm; empty until a plan knows of the campaign."""
    plan_time: float | None
    unknown: list[str]
    """Those of its products that are not in the catalogue."""


def standing(accounts: Accounts, id: str, now: float) -> Standing:
    report, day = accounts.get(id), accounts.calendar.day(now)
    with accounts.database.transaction() as db:
        terms = db.execute(select(campaigns.c.terms).where(campaigns.c.id == id)).scalar_one()
        given_away = db.scalar(select(totals.c.given_away).where(totals.c.campaign == id))
        spent, stored = _spent(db, campaign := decode_campaign(terms), day), get_state(db, PLAN)[1]
        loaded = loaded_among(db, report.products or [])
    plan = msgspec.msgpack.decode(stored, type=Plan) if stored else None
    traffic = plan.traffic if plan else []
    if not traffic or traffic[0][0] != day.start:
        traffic = [(day.start, 0.0), (day.end, 1.0)]
    tables = {arm: plan.table(arm) for arm in plan.arms} if plan else {}
    return Standing(
        report=report,
        now=now,
        day=day,
        spent=[(day.start, 0.0), *spent, (now, spent[-1][1] if spent else 0.0)],
        planned=planned(report, *schedule(report, accounts.calendar), traffic),
        given_away=max(given_away or 0.0, 0.0) / MILLION,
        multipliers={
            arm: table.item(campaign.number, MULTIPLIER)
            for arm, table in tables.items()
            if campaign.number < len(table)
        },
        plan_time=plan.time if plan else None,
        unknown=[id for id in report.products or () if id not in loaded],
    )


def planned(report: CampaignReport, start: float, end: float, traffic: Points) -> Points:
    """Today's amount, spread as the traffic is over the part of today in which it runs."""
    times, shares = zip(*traffic, strict=True)
    first, last = max(start, times[0]), min(end, times[-1])
    if first >= last:
        return []
    moments = [first, *(time for time in times if first < time < last), last]
    sums = np.interp(moments, times, shares) - np.interp(first, times, shares)
    if not sums[-1] > 0:
        sums = (np.array(moments) - first) / DAY
    amount = math.inf if report.daily_budget is None else report.daily_budget
    if report.total_budget is not None and (end < math.inf or amount < math.inf):
        left = max(report.total_budget - report.spend_total + report.spend_today, 0)
        later_days = (end - last) / DAY if end < math.inf else 0
        amount = min(amount, left * sums[-1] / (sums[-1] + later_days))
    if amount == math.inf:
        return []
    return list(zip(moments, (amount * sums / sums[-1]).tolist(), strict=True))


def _spent(db: Connection, campaign: Campaign, day: Day) -> Points:
    step = cast((lines.c.posted - day.start) / _STEP_SECONDS, BigInteger).label("step")
    own = (
        select(step, lines.c.posted, (lines.c.charged - lines.c.credited).label("spend"))
        # These two let the index find the lines. The biller's clock may be behind the rankers'.
        .where(lines.c.advertiser.in_({period.advertiser for period in campaign.periods}))
        .where(lines.c.posted >= day.start - HOUR)
        .where(lines.c.campaign == campaign.id, lines.c.day == day.name)
        .subquery()
    )
    query = select(func.min(own.c.posted), func.max(own.c.posted), func.sum(own.c.spend))
    steps = db.execute(query.group_by(own.c.step).order_by(own.c.step)).all()
    sums = [0, *accumulate(int(spend) for *_, spend in steps)]
    return [
        (time, total / MILLION)
        for i, (first, last, _) in enumerate(steps)
        for time, total in ((first, sums[i]), (last, sums[i + 1]))
    ]
