import numpy as np
import pytest

from adbandit.attribution.conversions.delay import ConversionDelay
from adbandit.attribution.conversions.sales import sample_of
from benchmarks.money.shop import Shop, late_sales
from tests.support.loop import Market
from tests.support.sales import DAY, Sales

SALE = {"bid_per": "conversion"}


def test_a_conversion_implies_a_click_only_within_the_click_window():
    test = Sales()
    soon, clicked, unclicked, too_late = (test.show() for _ in range(4))
    test.tell(soon, "conversion", "conversion", "click", value=None)
    for ids in (clicked, too_late):
        test.tell(ids, "click")
    assert test.counts() == (4, 3, 1)
    test.skip(3 * DAY)
    test.restart()
    for ids in (clicked, unclicked, soon):
        test.tell(ids, "conversion", value=10)
    assert test.counts() == (4, 3, 2)
    test.skip(4.1 * DAY)
    test.tell(too_late, "conversion")
    assert test.counts() == (4, 3, 2)
    report = test.report()
    assert report.unmatched["conversion"] == 2 and "2 unmatched conversions" in report.left_out[0]
    assert report.arms["default"].value_per_thousand == 5000


def test_a_conversion_may_be_read_before_its_click_and_its_decision():
    test = Sales()
    test.tell({"request_id": 1, "ad_id": "a"}, "conversion")
    test.read()
    test.show()
    assert test.counts() == (1, 1, 1) and not test.report().unmatched["conversion"]


@pytest.mark.parametrize(
    ("unit", "paid"), [("impression", [2, 2, 2]), ("click", [0, 2, 2]), ("conversion", [0, 0, 2])]
)
def test_revenue_comes_with_what_the_bid_buys_unless_the_caller_names_a_price(unit, paid):
    test = Sales(auction="first")
    ids, found = test.show(bid=2, bid_per=unit), []
    for event in ("click", "conversion", None):
        found.append(test.revenue())
        test.tell(ids, *filter(None, [event]))
    assert found == paid
    test.tell(ids := test.show(bid=2, bid_per=unit), "click")
    test.skip(DAY)
    test.tell(ids, "conversion", price=7)
    assert test.revenue() == 9
    test.tell(ids, "retract")
    assert test.revenue() == 2


def test_the_delay_is_fitted_from_clicks_that_are_mostly_too_young():
    rng, delay = np.random.default_rng(0), ConversionDelay(7 * DAY)
    clicked, delays = rng.uniform(-1.5 * DAY, 0, 40_000), rng.exponential(DAY, 40_000)
    seen = (clicked + delays < 0) & (rng.random(40_000) < 0.2)
    clicks = sample_of(clicked, clicked + delays, False)
    delay.fit(clicks, clicks[seen], lambda times: np.minimum(times, 0))
    ages = np.array([0.1, 1, 3])
    assert delay.arrived(ages * DAY) == pytest.approx(1 - np.exp(-ages), rel=0.08)


def test_young_clicks_are_no_failures():
    assert late_sales(Shop(model="blr", hash_bits=12), 2, 1500) == pytest.approx((1, 1), abs=0.15)


def sell(test, count, rate=0.25, send=None, ad="a", **terms):
    for number in range(count):
        test.tell(ids := test.show(ad, **terms), "click")
        test.clock.now += 30
        if number * rate % 1 < rate:
            (send or test.feedback)(ids | {"event": "conversion", "timestamp": test.clock.now})
        if number % 50 == 0:
            test.read()
    test.read()


@pytest.mark.parametrize("backlog", ["lost", "stamped", "unstamped"])
def test_a_stop_in_conversions_is_an_outage(backlog):
    test, held = Sales(), []
    sell(test, 400, **SALE)
    sell(test, 800, send=held.append, **SALE)
    assert "No conversion has arrived" in test.report().warnings[0]
    assert test.cvr() == pytest.approx(0.25, rel=0.1)
    test.restart()
    if backlog != "lost":
        test.feedback(
            [one | {"timestamp": None} if backlog == "unstamped" else one for one in held]
        )
    sell(test, 1200 if backlog == "unstamped" else 200, **SALE)
    assert test.cvr() == pytest.approx(0.25, rel=0.15) and not test.report().warnings


@pytest.mark.parametrize("trials", [0, 1])
def test_clicks_from_before_conversions_were_reported_are_no_failures(trials):
    test = Sales()
    sell(test, trials)
    sell(test, 1000, send=lambda _: None)
    sell(test, 200)
    assert test.cvr() == pytest.approx(0.25, rel=0.15)


def test_advertisers_who_report_no_sales_do_not_lower_the_rate_of_the_others():
    test = Sales()
    for _ in range(10):
        sell(test, 20, **SALE)
        sell(test, 40, rate=0, ad="pays by the click")
    assert test.cvr("new") > 0.12


def test_bids_per_conversion_with_no_conversion_ever_are_warned_of():
    sell(test := Sales(), 600, rate=0, **SALE)
    assert "No conversion has arrived" in test.report().warnings[0]


def test_purchases_add_up_in_any_order_and_are_one_conversion():
    test = Sales(auction="first")
    for _ in range(2):
        ids = {"request_id": test.sent + 1, "ad_id": "a"}
        test.tell(ids, "conversion", value=10)
        test.read()
        test.tell(test.show(bid=2, **SALE), "click")
        test.tell(ids, "conversion", "conversion", value=90)
        test.skip(DAY)
        test.restart()
        for order, value in [("x", 25), (7, 25), ("x", 25), (None, 10), (None, 90.0)]:
            test.tell(ids, "conversion", value=value, order_id=order)
    assert test.counts() == (2, 2, 2) and test.revenue() == 4
    assert test.report().arms["default"].value_per_thousand == 150_000
    test.tell(ids, "retract")
    assert (
        test.counts() == (1, 1, 1) and test.report().arms["default"].value_per_thousand == 150_000
    )


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.slow
def test_conversions_that_come_once_a_day_from_the_first_are_all_learnt(stamped):
    test = Sales()
    for day in range(4):
        sell(test, 800, send=(held := []).append, **SALE)
        test.feedback([one if stamped else one | {"timestamp": None} for one in held])
        if stamped or day == 3:  # without their times, it takes some uploads to learn their delay
            assert test.cvr() == pytest.approx(0.25, rel=0.15)


def test_a_partial_loss_of_conversions_is_not_learnt():
    test = Sales(trainer={"click_window": "12h"})
    sell(test, 1200, **SALE)
    sell(test, 1200, rate=0.0625, **SALE)
    assert "far fewer than usual" in test.report().warnings[0]
    sell(test, 300, **SALE)
    assert test.cvr() == pytest.approx(0.25, rel=0.1) and not test.report().warnings


@pytest.mark.slow
def test_a_bid_per_conversion_that_never_converts_stops_winning():
    market = Market(model="blr", hash_bits=12)
    body = {"candidates": [{"id": "free", "bid": 50} | SALE, {"id": "pays", "bid": 0.5}]}
    shown = market.play(3600, lambda: body, lambda *_: 0.15, every=50, step=8 * DAY / 3600)
    assert np.mean([ad.id == "free" for ad in shown[:3000]]) > 0.9
    assert np.mean([ad.id == "free" for ad in shown[-300:]]) < 0.1


def test_nor_do_the_sales_of_other_ads_shield_it():
    test = Sales()
    sell(test, 400, ad="pays")
    for day in range(8):
        sell(test, 200, rate=0, ad="free", **SALE)
        sell(test, int(day == 3), rate=1, ad="pays")
        test.skip(DAY)
    assert test.cvr("free") < 0.005


def test_a_verdict_can_rest_on_value():
    arms = {"control": {"policy": "passthrough"}, "new": {"policy": "passthrough"}}
    test = Sales(arms, experiment={"metric": "value", "planned_requests": 2000})
    for number in range(2000):
        arm = test.rank({"request_id": number, "candidates": [{"id": "a"}]}).arm
        if test.rng.random() < 0.3:
            test.tell({"request_id": number, "ad_id": "a"}, "conversion", value=1 + (arm == "new"))
    test.read()
    report = test.report()
    assert report.verdict.startswith("Arm new is better than control: value")
    assert report.arms["new"].lift["conversions"].low < 0 < report.arms["new"].lift["value"].low


@pytest.mark.parametrize(("unit", "price", "paid"), [("click", 5, 6), ("conversion", None, 1)])
@pytest.mark.parametrize("order", [1, -1])
def test_the_caller_s_prices_add_up_alike_in_any_order(unit, price, paid, order):
    test = Sales(auction="first")
    ids = test.show(bid=2, bid_per=unit)
    for event, charged in [("click", 1), ("conversion", price)][::order]:
        test.tell(ids, event, price=charged)
        test.read()
    assert test.revenue() == paid
