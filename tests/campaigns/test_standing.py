"""The figures and sentences of a campaign's page."""

from contextlib import ExitStack, closing

import pytest

from adbandit.campaigns.report import form, wording
from adbandit.campaigns.report.standing import planned, standing
from adbandit.campaigns.schema import CampaignReport
from adbandit.core.config import make_settings
from tests.support.books import Books
from tests.support.servers import new_database
from tests.support.shop import DAY, HOUR, MONDAY

INF = float("inf")
TRAFFIC = [(0, 0.0), (DAY / 2, 0.2), (DAY, 1.0)]


@pytest.fixture(params=["embedded", pytest.param("postgresql", marks=pytest.mark.servers)])
def books(request, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(new_database()) if request.param == "postgresql" else None
        settings = make_settings({"data_dir": tmp_path, "database": url})
        yield stack.enter_context(closing(Books(settings)))


def report(**fields):
    usual = {"bid": 1, "state": "active", "spend_today": 5, "spend_total": 25}
    return CampaignReport.model_construct(**usual | fields)


@pytest.mark.parametrize(
    ("fields", "start", "end", "amounts"),
    [
        ({"daily_budget": 10}, -INF, INF, [0, 2, 10]),
        ({"daily_budget": 10}, DAY / 2, INF, [0, 10]),
        ({"daily_budget": 10}, DAY, INF, []),
        ({"daily_budget": 10, "total_budget": 26}, -INF, INF, [0, 1.2, 6]),
        ({"total_budget": 100}, -INF, 4 * DAY, [0, 4, 20]),
        ({"total_budget": 100}, -INF, DAY / 2, [0, 80]),
        ({"total_budget": 100}, -INF, INF, []),
        ({}, -INF, DAY, []),
    ],
    ids=str,
)
def test_the_plan_spreads_todays_amount_as_the_traffic_comes(fields, start, end, amounts):
    points = planned(report(**fields), start, end, TRAFFIC)
    assert [amount for _, amount in points] == pytest.approx(amounts)


def test_the_line_follows_todays_charges_and_credits_through_a_change_of_advertiser(books):
    books.clock.now = MONDAY - 60
    books.put(daily_budget=1.2)
    books.put("other")
    books.start()
    yesterday = books.clicked("late")
    books.clock.now = MONDAY + 60
    books.bill([*yesterday, *books.clicked("r0", campaign="other"), *books.clicked("r1")])
    books.clock.now += HOUR
    form.change(books.accounts, "c", b'{"advertiser": "buyer"}')
    books.clock.now += 10
    books.bill([*(second := books.clicked("r2")), *books.clicked("r3")])
    books.clock.now = MONDAY + 12 * HOUR
    books.bill([books.feedback(second[0], "retract")])
    found = standing(books.accounts, "c", books.clock.now)
    assert [amount for _, amount in found.spent] == [0, 0, 0.5, 0.5, 1.2, 1.2, 0.7, 0.7]
    assert wording.results(found)["Given away"] == "0.30"
    said = "It has spent 0.70 today. The plan is 0.60 by now, and 1.20 for the whole day."
    assert wording.spend(found) == said
    books.biller.plan()
    found = standing(books.accounts, "c", books.clock.now + HOUR)
    assert "The biller last made a plan at 2027-01-04 12:00" in wording.warnings(found)[0]
    assert [one.id for one in books.accounts.page(1, before="z")] == ["other"]


def test_products_that_are_not_in_the_catalogue_are_named(books):
    books.put(products=["a", "typo"])
    books.accounts.put_products([{"id": "a"}])
    (warning,) = wording.warnings(standing(books.accounts, "c", books.clock.now))
    assert warning.endswith("cannot win: typo.")


def test_a_loss_is_told_with_what_would_help():
    said = wording.why(report(lost={"bid": 3, "cap": 1}, suggested_bid=1.25))
    assert "4 auctions today. In 75% of them, its bid was lower" in said and "1.25 per" in said
    assert "a larger budget" in wording.why(report(lost={"budget": 1}, suggested_bid=None))
    assert "is paused" in wording.why(report(lost={"bid": 0}, state="paused"))
