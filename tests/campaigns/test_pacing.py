"""Budgets last to their end, and allowances bound what rankers spend."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from adbandit.campaigns.days import Calendar
from adbandit.campaigns.in_process import InProcess
from adbandit.campaigns.pacing.traffic import Traffic
from adbandit.campaigns.serving.bidder import Bidder
from adbandit.campaigns.serving.cap_stores import MemoryCaps
from adbandit.core import events
from adbandit.ranking import Ranker
from tests.support.experiment import settings_of
from tests.support.loop import Clock
from tests.support.shop import DAY, HOUR, MONDAY, Shop

PER_IMPRESSION = {"bid": 1, "bid_per": "impression"}
AD = {"id": "ad", "campaign": "c"}


def play(shop, hours, gap=lambda hour: 180, rng=np.random.default_rng):
    """Against rivals that bid up to 1. Returns the spend of each hour."""
    rng, began, spend = rng(0), shop.clock.now, np.zeros(hours)
    while (hour := int((shop.clock.now - began) // HOUR)) < hours:
        rival = {"id": "rival", "bid": rng.random(), "bid_per": "impression"}
        (ad,) = shop.rank(AD, rival, rival=None).ads
        spend[hour] += ad.price * (ad.id == "ad")
        shop.wait(gap(hour))
    return spend


def test_a_budget_that_starts_at_noon_and_is_raised_later_is_spent_evenly_by_midnight():
    shop = Shop()
    shop.put(**PER_IMPRESSION, daily_budget=20)
    assert play(shop, 6, lambda _: 120).sum() == pytest.approx(10, rel=0.25)
    shop.put(**PER_IMPRESSION, daily_budget=40)
    evening = play(shop, 6, lambda _: 120)
    assert evening[-2:].sum() > 5 and 39 < shop.bill()[3] <= 40


@pytest.mark.slow
@pytest.mark.parametrize(("date", "hours"), [("2027-03-28", 23), ("2027-10-31", 25)])
def test_a_day_on_which_the_clocks_change_has_one_budget_over_its_true_length(date, hours):
    shop = Shop(timezone="Europe/Berlin")
    midnight = datetime.fromisoformat(date).replace(tzinfo=ZoneInfo("Europe/Berlin"))
    shop.clock.now = midnight.timestamp()
    shop.put(**PER_IMPRESSION, daily_budget=100)
    assert 2 < play(shop, hours)[-1] < 8
    (row,) = shop.bandit.statement()
    assert row["day"] == date and 98 < row["charged"] <= 100


@pytest.mark.slow
def test_from_the_second_day_the_spend_follows_the_traffic():
    shop = Shop()
    shop.clock.now = MONDAY
    shop.put(**PER_IMPRESSION, daily_budget=30)
    spend = play(shop, 48, lambda hour: 900 if hour % 24 < 12 else 100)
    first, second = (day[:12].sum() / day.sum() for day in spend.reshape(2, 24))
    assert second < 0.2 < first and spend[24:].sum() > 29


@pytest.mark.slow
def test_a_total_budget_lasts_until_the_campaigns_end():
    shop = Shop()
    shop.clock.now = MONDAY
    shop.put(**PER_IMPRESSION, total_budget=45, end="2027-01-06")
    days = play(shop, 72, lambda _: 600).reshape(3, 24).sum(axis=1)
    assert days == pytest.approx([15, 15, 15], rel=0.2)


@pytest.mark.slow
def test_a_budget_of_ten_clicks_is_spent_over_the_day_and_little_is_given_away():
    shop, rng, clicked = Shop(), np.random.default_rng(0), []
    shop.clock.now = MONDAY
    shop.put(daily_budget=3)
    while shop.clock.now < MONDAY + 2 * DAY:
        (ad,) = shop.rank(rival=rng.random()).ads
        if ad.campaign and rng.random() < 0.047:  # what the untrained model expects
            shop.send(ad)
            clicked.append(((shop.clock.now - MONDAY) % DAY / HOUR, ad.price))
        shop.wait(90)
    hours, prices = np.array(clicked).T
    assert 5.4 < shop.bill()[3] == pytest.approx(prices.sum()) and (hours > 12).mean() > 0.3


class Fleet:
    """Rankers whose biller takes a turn only when the test says so."""

    def __init__(self, rankers=1, arms=None, **fields):
        self.clock, self.settings = Clock(), settings_of(arms or {"default": {}}, auction="first")
        self.bidders = [Bidder(self.settings, MemoryCaps()) for _ in range(rankers)]
        self.campaigns = InProcess(self.settings, self.bidders, self.clock)
        self.rankers = list(map(self.ranker_with, self.bidders))
        self.campaigns.put("c", {"advertiser": "acme", **PER_IMPRESSION, **fields})
        self.campaigns.put("free", {"advertiser": "other", "bid": 0.001})
        self.campaigns.turn()

    def ranker_with(self, bidder):
        ranker = Ranker(self.settings, self.clock, seed=0)
        ranker.bidder = bidder
        return ranker

    def restart(self, arms):
        self.settings = settings_of(arms, auction="first")
        heir = Bidder(self.settings, MemoryCaps())
        heir.tokens = self.bidders[0].tokens
        heir.follow(self.bidders[0].directory, None, self.clock.now)
        self.rankers[0] = self.ranker_with(heir)
        return heir

    def spend(self, requests, **fields):
        total = 0
        for number in range(requests):
            body = {"candidates": [AD, {"id": "other", "campaign": "free"}]} | fields
            response, message = self.rankers[number % len(self.rankers)].rank(body)
            self.campaigns.add([message])
            total += response.ads[0].price * (response.ads[0].id == "ad")
        return total


def test_with_no_biller_rankers_spend_one_allowance_between_them_and_a_restart_renews_none():
    fleet = Fleet(4, total_budget=400)
    assert fleet.spend(200) == 20
    fleet.restart({"default": {}})
    assert fleet.spend(20) == 0
    fleet.campaigns.turn()
    assert fleet.spend(4) > 0
    fleet.clock.now += 301
    assert fleet.spend(20) == 0


def test_a_spike_on_four_rankers_ends_with_the_budget():
    fleet, delivered = Fleet(4, total_budget=200), 0
    for _ in range(60):
        delivered += fleet.spend(40)
        fleet.clock.now += 1
        fleet.campaigns.turn()
    assert fleet.campaigns.accounts().get("c").spend_total == 200 <= delivered < 204


def test_an_arm_that_spends_faster_gets_only_its_part_and_the_rest_once_it_has_the_whole_share():
    fleet, spent = Fleet(arms={"slow": {}, "fast": {}}, total_budget=100), 0
    too_dear = {"candidates": [AD, {"id": "rival", "bid": 9, "bid_per": "impression"}]}
    for _ in range(40):
        fleet.spend(5, arm="slow", **too_dear)
        spent += fleet.spend(5, arm="fast")
        fleet.clock.now += 10
        fleet.campaigns.turn()
    assert spent == pytest.approx(50, abs=2)
    fleet.bidders[0] = fleet.restart({"slow": {"share": 0}, "fast": {}})
    for _ in range(40):
        spent += fleet.spend(5)
        fleet.clock.now += 10
        fleet.campaigns.turn()
    assert spent == pytest.approx(100, abs=1)


def test_budgets_resume_after_a_long_outage_though_the_biller_stays_a_report_behind():
    fleet, reports = Fleet(total_budget=400), []
    (bidder,) = fleet.bidders
    for _ in range(40):
        fleet.spend(2)
        fleet.clock.now += 10
        reports += bidder.report(fleet.clock.now)
    assert fleet.spend(2) == 0
    fleet.campaigns.add(map(events.encode, reports))
    bidder.report = lambda *_, **__: []  # its newest is still on its way
    bidder.allowances.report(fleet.clock.now + 1)
    fleet.campaigns.turn()
    assert fleet.spend(2) == 2


def test_days_without_traffic_say_nothing_of_the_hours():
    traffic = Traffic(Calendar("UTC"), {})
    traffic.add(MONDAY - 9.5 * DAY, 1)
    for hour in range(12, 48):
        traffic.add(MONDAY + hour * HOUR, 100)
    traffic.forecast(now := MONDAY + 2 * DAY)
    assert traffic.today(now)[12][1] == 0.5
