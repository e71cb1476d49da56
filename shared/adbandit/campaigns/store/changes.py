"""Writing a campaign, and following what others have written."""

import math
from functools import cache

import msgspec
from sqlalchemy import Connection, Executable, Table, bindparam, func, select

from adbandit.campaigns.campaign import NO_LIMIT, Campaign, Directory, Period, with_period
from adbandit.campaigns.days import Calendar
from adbandit.campaigns.schema import CampaignFields, millionths, seconds_of
from adbandit.campaigns.store.bulk import upsert
from adbandit.campaigns.store.database import CHANGES, lock_state
from adbandit.campaigns.store.tables import campaigns, revisions
from adbandit.core.errors import InvalidRequest
from adbandit.core.wire.problems import problem

decode_campaign = msgspec.msgpack.Decoder(Campaign).decode
_NEWEST = select(func.max(revisions.c.number)).scalar_subquery()
_BEFORE = select(
    _NEWEST,
    select(func.max(campaigns.c.number)).scalar_subquery(),
    select(campaigns.c.terms).where(campaigns.c.id == bindparam("id")).scalar_subquery(),
)
_CHANGED = select(campaigns.c.terms).where(campaigns.c.revision > bindparam("known"))


def schedule(fields: CampaignFields, calendar: Calendar) -> tuple[float, float]:
    """Its start and its end, whether it is paused or not."""
    start = calendar.moment(fields.start) if fields.start else -math.inf
    end = calendar.moment(fields.end, closing=True) if fields.end else math.inf
    if end <= start:
        raise InvalidRequest([problem(["end"], "The end should be after the start", "value")])
    return start, end


def write_campaign(
    db: Connection, id: str, fields: CampaignFields, calendar: Calendar, now: float, oldest: float
) -> None:
    """`oldest` is the time of the oldest auction that can still be charged."""
    start, end = schedule(fields, calendar)
    daily, total = (
        NO_LIMIT if budget is None else millionths(budget)
        for budget in (fields.daily_budget, fields.total_budget)
    )
    period = Period(now, fields.advertiser, math.inf if fields.paused else start, end, daily)
    lock_state(db, CHANGES)  # so that revisions are committed in the order of their numbers
    newest, last_number, stored = db.execute(_BEFORE, {"id": id}).one()
    revision, old = (newest or 0) + 1, decode_campaign(stored) if stored else None
    lowers = not old or total < old.total_budget or daily < old.periods[-1].daily_budget
    campaign = Campaign(
        id=id,
        number=old.number if old else 0 if last_number is None else last_number + 1,
        bid=math.inf if fields.bid is None else fields.bid,
        bid_per=fields.bid_per,
        target_roas=fields.target_roas or 0.0,
        total_budget=total,
        cap=(fields.cap.impressions, seconds_of(fields.cap.per)) if fields.cap else None,
        periods=with_period(old.periods if old else [], period, oldest),
        lowered=old.lowered if old and not lowers else revision,
    )
    terms = msgspec.msgpack.encode(campaign)
    upsert(db, campaigns, [(id, campaign.number, revision, fields.model_dump_json(), terms)])
    db.execute(revisions.insert(), {"number": revision, "time": now})


def follow(db: Connection, directory: Directory) -> Directory:
    """Brings the directory up to date. After a restore of the database it returns a new one."""
    newest, restored = newest_revision(db, revisions, directory.revision)
    if restored:
        directory = Directory()
    if newest != directory.revision:
        changed = map(decode_campaign, db.scalars(_CHANGED, {"known": directory.revision[0]}))
        directory.update(sorted(changed, key=lambda one: one.number), newest)
    return directory


def newest_revision(
    db: Connection, table: Table, known: tuple[int, float]
) -> tuple[tuple[int, float], bool]:
    """And whether the `known` one is gone, as after a restore."""
    found = [tuple(row) for row in db.execute(_known_and_newest(table), {"known": known[0]})]
    return found[-1] if found else (0, 0.0), bool(known[0]) and known not in found


@cache
def _known_and_newest(table: Table) -> Executable:
    number = table.c.number
    newest = select(func.max(number)).scalar_subquery()
    return select(table).where((number == bindparam("known")) | (number == newest)).order_by(number)


def first_change(db: Connection) -> float | None:
    """When the first campaign was made. No earlier event can be billed."""
    first: float | None = db.scalar(select(revisions.c.time).where(revisions.c.number == 1))
    return first
