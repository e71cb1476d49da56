"""What an operator does: write and read campaigns, write products, and read statements."""

import math
import re
import time
from collections.abc import Callable, Iterable
from datetime import date
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, Text, bindparam, func, select

from adbandit.campaigns.billing.history import Windows
from adbandit.campaigns.days import Calendar
from adbandit.campaigns.schema import (
    CAMPAIGN_FIELDS,
    LARGEST_BODY,
    LARGEST_PAGE,
    LOSSES,
    MILLION,
    NAME,
    CampaignFields,
    CampaignReport,
    Results,
    State,
    StatementRow,
)
from adbandit.campaigns.statement import ExactRow
from adbandit.campaigns.store.changes import decode_campaign, schedule, write_campaign
from adbandit.campaigns.store.database import CHANGES, POSTING, Database, lock_state, set_state
from adbandit.campaigns.store.products import loaded_among, write_products
from adbandit.campaigns.store.tables import campaigns, daily_spend, lines, losses, totals
from adbandit.campaigns.storefront.products import StoredProduct, parse_products
from adbandit.core.config import Settings
from adbandit.core.errors import InvalidRequest, NotFound, Problem, RequestTooLarge
from adbandit.core.wire.problems import problem, validate

_TODAY = bindparam("day", type_=Text)
_READING = (
    select(
        *campaigns.c["id", "fields", "terms"],
        *totals.c["impressions", "clicks", "conversions", "sales", "spend"],
        daily_spend.c.spend.label("spend_today"),
        *losses.c["counts", "suggested_bid"],
    )
    .outerjoin(totals, totals.c.campaign == campaigns.c.id)
    .outerjoin(
        daily_spend, (daily_spend.c.campaign == campaigns.c.id) & (daily_spend.c.day == _TODAY)
    )
    .outerjoin(losses, (losses.c.campaign == campaigns.c.id) & (losses.c.day == _TODAY))
)
_ONE = _READING.where(campaigns.c.id == bindparam("id"))
_SUMS = ("impressions", "clicks", "conversions", "charged", "credited")


class Accounts:
    def __init__(
        self, database: Database, settings: Settings, clock: Callable[[], float] = time.time
    ) -> None:
        self.database, self.calendar, self._clock = database, Calendar(settings.timezone), clock
        self._limits = settings.limits
        self._reserve, self._kept = settings.reserve_price, Windows.of(settings).kept

    def put(self, id: object, body: object, replace: bool = True) -> CampaignReport:
        """Create or replace a campaign. `body` is JSON or a dict, perhaps one that was read."""
        id, fields = checked_campaign(id, body)
        schedule(fields, self.calendar)  # so that no database is created for a refusal
        with self.database.transaction(write=True) as db:
            if not replace and _locked_fields(db, id):
                message = "There is a campaign with this id already"
                raise InvalidRequest([Problem(loc=["path", "id"], msg=message, type="taken")])
            return self._write(db, id, fields)

    def change(self, id: object, edit: Callable[[dict[str, Any]], object]) -> CampaignReport:
        """Replace its fields with what `edit` makes of them. No other change comes between."""
        id = self._possible(id)
        with self.database.transaction(write=True) as db:
            if not (stored := _locked_fields(db, id)):
                raise no_such_campaign(id)
            return self._write(db, *checked_campaign(id, edit(msgspec.json.decode(stored))))

    def get(self, id: object) -> CampaignReport:
        id = self._possible(id)
        with self.database.transaction() as db:
            return self._read(db, id)

    def page(
        self, limit: int = 100, after: str | None = None, before: str | None = None
    ) -> list[CampaignReport]:
        """In the order of their ids. With `before`, the last ones before that id."""
        if not 1 <= limit <= LARGEST_PAGE:
            raise _invalid("limit", f"The limit should be from 1 to {LARGEST_PAGE}")
        id, now = campaigns.c.id, self._clock()
        query = _READING.order_by(id.desc() if before else id).limit(limit)
        if after:
            query = query.where(id > _name(after, "query", "after"))
        if before:
            query = query.where(id < _name(before, "query", "before"))
        if not self.database.exists():
            return []
        with self.database.transaction() as db:
            rows = db.execute(query, {"day": self.calendar.day(now).name}).all()
        return [self._report(row, now) for row in (rows[::-1] if before else rows)]

    def put_products(self, body: object) -> int:
        """Add or replace an array of products, as JSON or as dicts. Returns their number."""
        return self.store_products(list(parse_products(body, self._limits)))

    def store_products(self, products: Iterable[StoredProduct]) -> int:
        """In one transaction, which keeps the biller of an embedded database waiting."""
        with self.database.transaction(write=True) as db:
            return write_products(db, products, self._clock())

    def delete_product(self, id: object) -> None:
        id = _name(id, "path", "id")
        if self.database.exists():
            with self.database.transaction(write=True) as db:
                if loaded_among(db, [id]):
                    write_products(db, [StoredProduct.deleted(id)], self._clock())
                    return
        raise NotFound(f"there is no product {id!r}")

    def statement(
        self, advertiser: object = None, since: object = None, until: object = None
    ) -> list[StatementRow]:
        return [row.as_floats() for row in self.exact_statement(advertiser, since, until)]

    def exact_statement(
        self, advertiser: object = None, since: object = None, until: object = None
    ) -> list[ExactRow]:
        """Of what was posted from `since` to before `until`. A date alone is its whole day."""
        keys = lines.c["day", "advertiser", "campaign"]
        query = select(*keys, *(func.sum(lines.c[name]) for name in _SUMS))
        first = -math.inf if since is None else self._moment(since, "since")
        last = math.inf if until is None else self._moment(until, "until")
        if last < first:
            raise _invalid("until", "until should not be before since")
        if advertiser is not None:
            query = query.where(lines.c.advertiser == _name(advertiser, "query", "advertiser"))
        if not self.database.exists():
            return []
        if since is not None:
            query = query.where(lines.c.posted >= first)
        if until is not None:
            query = query.where(lines.c.posted < last)
        self._close_period(min(last, self._clock()))
        with self.database.transaction() as db:
            found = db.execute(query.group_by(*keys).order_by(*keys)).all()
        return [ExactRow.of_millionths(*row) for row in found if any(row[3:])]

    def _possible(self, id: object) -> str:
        """The checked id, if there is a database to look in."""
        id = _name(id, "path", "id")
        if not self.database.exists():
            raise no_such_campaign(id)
        return id

    def _write(self, db: Connection, id: str, fields: CampaignFields) -> CampaignReport:
        now = self._clock()
        write_campaign(db, id, fields, self.calendar, now, now - self._kept)
        return self._read(db, id)

    def _close_period(self, until: float) -> None:
        """Wait for lines that are being posted, and have all later ones dated after the period."""
        with self.database.transaction(write=True) as db:
            if lock_state(db, POSTING)[0] < until:
                set_state(db, POSTING, until)

    def _moment(self, given: object, name: str) -> float:
        text = given.isoformat() if isinstance(given, date) else str(given).strip()
        try:
            # 20270131 is a date. As seconds it would be in 1970.
            compact = isinstance(given, str) and len(text) == 8 and text.isdecimal()
            seconds = None if compact else _number(text)
            moment = self.calendar.moment(text, name == "until") if seconds is None else seconds
        except ValueError:
            message = "Input should be an ISO 8601 date or time, or seconds since 1970"
            hint = "; in a URL, write + as %2B" * bool(re.search(r":[\d.]+ \d", text))
            raise _invalid(name, message + hint) from None
        if seconds is not None and not abs(seconds) <= 1e11:
            raise _invalid(name, "Input should be in seconds, not milliseconds")
        return moment

    def _read(self, db: Connection, id: str) -> CampaignReport:
        now = self._clock()
        row = db.execute(_ONE, {"id": id, "day": self.calendar.day(now).name}).one_or_none()
        if row is None:
            raise no_such_campaign(id)
        return self._report(row, now)

    def _report(self, row: Any, now: float) -> CampaignReport:
        counts = np.frombuffer(row.counts, "<i8").tolist() if row.counts else [0] * len(LOSSES)
        fields = CampaignFields.model_validate_json(row.fields)
        return CampaignReport.model_construct(
            id=row.id,
            **dict(fields),
            state=self._state(row, fields, now),
            spend_today=(row.spend_today or 0) / MILLION,
            spend_total=(row.spend or 0) / MILLION,
            impressions=row.impressions or 0,
            clicks=row.clicks or 0,
            conversions=row.conversions or 0,
            sales=round(row.sales or 0.0, 6) + 0.0,  # never -0.0
            lost=dict(zip(LOSSES, counts, strict=True)),
            suggested_bid=row.suggested_bid,
        )

    def _state(self, row: Any, fields: CampaignFields, now: float) -> State:
        campaign = decode_campaign(row.terms)
        period = campaign.periods[-1]
        if fields.paused:
            return "paused"
        if now >= period.end:
            return "ended"
        if now < period.start:
            return "scheduled"
        left = min(
            period.daily_budget - (row.spend_today or 0), campaign.total_budget - (row.spend or 0)
        )
        least = self._reserve * MILLION if fields.bid_per == "click" else 0
        return "out_of_budget" if left <= 0 or left < round(least) else "active"


def checked_campaign(id: object, body: object) -> tuple[str, CampaignFields]:
    id = _name(id, "path", "id")
    if isinstance(body, bytes):
        if len(body) > LARGEST_BODY:
            message = f"A campaign should have at most {LARGEST_BODY} bytes"
            raise RequestTooLarge([problem((), message, "too_long")])
        try:
            body = msgspec.json.decode(body)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InvalidRequest([problem((), f"Invalid JSON: {error}", "json_invalid")]) from None
    if isinstance(body, dict):  # so that a campaign can be read, changed and put back
        if str(body.get("id", id)) != id:
            raise InvalidRequest([problem(["id"], "The id differs from the path's", "value")])
        body = {name: value for name, value in body.items() if name not in Results.model_fields}
    return id, validate(CAMPAIGN_FIELDS, body)


def no_such_campaign(id: object) -> NotFound:
    return NotFound(f"there is no campaign {str(id)[:256]!r}")


def _locked_fields(db: Connection, id: str) -> str | None:
    lock_state(db, CHANGES)
    stored: str | None = db.scalar(select(campaigns.c.fields).where(campaigns.c.id == id))
    return stored


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _name(given: object, *where: str) -> str:
    try:
        return validate(NAME, str(given) if isinstance(given, bytes) else given)
    except InvalidRequest as error:
        raise InvalidRequest([one | {"loc": [*where]} for one in error.problems]) from None


def _invalid(name: str, message: str) -> InvalidRequest:
    return InvalidRequest([Problem(loc=["query", name], msg=message, type="value")])
