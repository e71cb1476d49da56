"""The list of campaigns, one campaign with its form, and the statement, as HTML."""

from collections.abc import Mapping
from datetime import datetime
from urllib.parse import urlencode

from adbandit.campaigns import statement
from adbandit.campaigns.accounts import Accounts
from adbandit.campaigns.days import HOUR, Calendar
from adbandit.campaigns.report import form, wording
from adbandit.campaigns.report.standing import Standing, standing
from adbandit.core.errors import InvalidRequest
from adbandit.evaluation.report.chart import Axis, Chart, Shape, round_axis
from adbandit.evaluation.report.page import frame

CAMPAIGNS_A_PAGE, ROWS_A_PAGE = 50, 200
_GREY, _BLUE = 0, 2  # as in page.css


def campaign_list(accounts: Accounts, after: str, before: str) -> str:
    found = accounts.page(CAMPAIGNS_A_PAGE, after, before)
    if len(found) < CAMPAIGNS_A_PAGE and (before or not found):
        found = accounts.page(CAMPAIGNS_A_PAGE)
    return frame(
        "campaigns/list.html",
        title="Campaigns",
        above="campaigns/find.html",
        campaigns=found,
        earlier=bool(found and accounts.page(1, before=found[0].id)),
        later=bool(found and accounts.page(1, after=found[-1].id)),
        words=wording,
    )


def campaign(accounts: Accounts, id: str, now: float) -> str:
    found = standing(accounts, id, now)
    return frame(
        "campaigns/one.html",
        title=f"Campaign {id}",
        editor="campaigns/form.html",
        standing=found,
        campaign=found.report,
        chart=_chart(found, accounts.calendar),
        texts=form.texts(found.report),
        zone=accounts.calendar.zone.key,
        words=wording,
    )


def new_campaign(accounts: Accounts) -> str:
    return frame(
        "campaigns/new.html",
        title="New campaign",
        editor="campaigns/form.html",
        still=True,
        campaign=None,
        texts=form.texts(None),
        zone=accounts.calendar.zone.key,
    )


def bills(accounts: Accounts, filters: Mapping[str, str], page: int) -> str:
    problems, rows = {}, []
    try:
        rows = accounts.exact_statement(**filters)
    except InvalidRequest as error:
        problems = {one["loc"][-1]: one["msg"] for one in error.problems}
    page = min(page, max(len(rows) - 1, 0) // ROWS_A_PAGE)
    shown = slice(page * ROWS_A_PAGE, (page + 1) * ROWS_A_PAGE)
    *cells, total = statement.as_cells(rows, shown)
    return frame(
        "campaigns/statement.html",
        title="Statement",
        still=True,  # it sums the whole ledger
        filters=filters,
        query=urlencode(filters),
        problems=problems,
        headings=statement.HEADINGS,
        rows=cells,
        total=total,
        count=len(rows),
        page=page,
        more=shown.stop < len(rows),
        zone=accounts.calendar.zone.key,
    )


def _chart(found: Standing, calendar: Calendar) -> Chart:
    day = found.day
    hours = (day.start + HOUR * hour for hour in range(int((day.end - day.start) / HOUR)))
    local = {time: datetime.fromtimestamp(time, calendar.zone) for time in hours}
    ticks = {time: f"{one:%H:%M}" for time, one in local.items() if one.hour % 6 == 0}
    shapes = [Shape("line", found.planned, _GREY)] if found.planned else []
    shapes.append(Shape("line", found.spent, _BLUE))
    amounts = round_axis(amount for shape in shapes for _, amount in shape.points)
    x = Axis(day.start, day.end, ticks | {day.end: "24:00"})
    return Chart("Today's spend against its plan", x, amounts, shapes)
