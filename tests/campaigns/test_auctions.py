"""How the ads of campaigns take part in auctions."""

import numpy as np
import pytest

from adbandit.core.errors import InvalidRequest, NotFound
from adbandit.core.wire.schema import Candidate, RankRequest
from tests.support.shop import DAY, HOUR, Shop


def lost(shop, id="c"):
    return {cause: count for cause, count in shop.bandit.campaign(id)["lost"].items() if count}


@pytest.mark.parametrize(
    ("own", "price"), [({}, 3), ({"bid": 1.0}, 1), ({"bid": 7}, 3), ({"bid": 0.1234567}, 0.123456)]
)
def test_an_ads_own_bid_can_only_lower_the_campaigns(own, price):
    shop = Shop(auction="first")
    shop.put(bid=3)
    ad = {"id": "ad", "campaign": "c"} | own
    bodies = [{"candidates": [ad]}, {"candidates": [ad], "k": 1.0}]
    for body in (*bodies, RankRequest(candidates=[Candidate(**ad)])):
        assert shop.bandit.rank(body).ads[0].price == price


def test_an_advertisers_ads_are_one_group_with_those_that_name_it():
    shop = Shop()
    shop.put(bid=2)
    shop.put(7, bid=1.5)
    ads = [{"id": "a", "campaign": "c"}, {"id": "b", "campaign": 7}]
    ads.append({"id": "own", "bid": 1, "group": "acme"})
    slate = shop.rank(*ads, k=2, max_per_group=1).ads
    assert [(ad.id, ad.price, ad.campaign) for ad in slate] == [("a", 0.5, "c"), ("rival", 0, None)]
    assert slate[1].token is None and lost(shop, 7) == {"group": 1} and not lost(shop)


def test_only_a_known_campaign_that_is_running_takes_part():
    shop = Shop(timezone="America/New_York")
    assert shop.rank().ads[0].id == "rival"
    for fields, state in [
        ({"paused": True}, "paused"),
        ({"start": "2027-01-05"}, "scheduled"),
        ({"start": "2027-01-04T07:01"}, "scheduled"),
        ({"end": "2027-01-03"}, "ended"),
        ({"end": "2027-01-04T11:00Z"}, "ended"),
        ({"total_budget": 0}, "out_of_budget"),
        ({"start": "2027-01-04", "end": "2027-01-04"}, "active"),
        ({"start": "0001-01-02", "end": "9999-12-31", "total_budget": 9}, "active"),
    ]:
        assert shop.put(**fields)["state"] == state
        assert shop.rank().ads[0].id == ("ad" if state == "active" else "rival")


def test_a_shadow_call_gets_no_token_and_uses_up_nothing():
    shop = Shop()
    shop.put(bid_per="impression", daily_budget=5, cap={"impressions": 1, "per": "1h"})
    assert all(shop.win(user_id="u", shadow=True).token is None for _ in range(20))
    assert shop.win(user_id="u").token and shop.bill()[0] == 1


def test_a_cap_holds_in_any_span_and_within_one_slate():
    shop = Shop()
    shop.put(cap={"impressions": 3, "per": "1d"})
    ads, shown = [{"id": name, "campaign": "c"} for name in "ab"], []
    for hour in range(0, 48, 5):
        slate = shop.rank(*ads, k=2, user_id="u").ads
        shown += [hour for ad in slate if ad.campaign]
        assert slate[-1].id == "rival" or len(shown) % 3 == 2
        shop.wait(5 * HOUR)
    assert shown == [0, 0, 5, 25, 25, 30]
    assert shop.win(user_id="v") and shop.rank().ads[0].id == "rival"
    assert lost(shop) == {"cap": 3}


def test_a_retry_is_not_held_against_the_cap():
    shop = Shop()
    shop.put(cap={"impressions": 1, "per": 60})
    assert shop.win(user_id="u", request_id="r") and shop.win(user_id="u", request_id="r")
    assert shop.rank(user_id="u", request_id="s").ads[0].id == "rival"


def test_the_suggested_bid_wins_half_of_what_was_lost():
    shop, rivals = Shop(), 2 + np.random.default_rng(0).exponential(3, 400)
    shop.put()
    for bid in rivals:
        shop.rank(rival=bid)
    shop.rank(rival=None, reserve_price=3)
    assert lost(shop) == {"bid": 400, "reserve": 1}
    assert 0.4 < (rivals < shop.bandit.campaign("c")["suggested_bid"]).mean() < 0.6
    shop.wait(DAY)
    assert not lost(shop) and shop.bandit.campaign("c")["suggested_bid"] is None


def test_with_a_target_return_each_ad_bids_its_expected_sales():
    shop = Shop(auction="first")
    shop.put(bid=None, target_roas=4)
    ads = [{"id": str(value), "campaign": "c", "value": value} for value in (100, 400)]
    dear, cheap = shop.rank(*ads, {"id": "unpriced", "campaign": "c"}, rival=None, k=3).ads
    assert (dear.price, cheap.price) == pytest.approx((4.74, 1.185), rel=0.01)
    shop.put(bid=2, target_roas=4)
    assert shop.win(ads[1]).price <= 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"bid": None}, "needs a bid or a target_roas"),
        ({"advertiser": None}, "advertiser"),
        ({"advertiser": "a\0"}, "NUL"),
        ({"bid": 1e-9}, "at least 0.000001"),
        ({"bid": float("nan")}, "finite"),
        ({"daily_budget": -1}, "daily_budget"),
        ({"budget": 5}, "budget: Extra"),
        ({"target_roas": 2, "bid_per": "impression"}, "pays per click"),
        ({"start": "01/02/2027"}, "ISO 8601"),
        ({"start": "2027-02-02", "end": "2027-02-01"}, "after the start"),
        ({"cap": {"impressions": 1, "per": "week"}}, "duration"),
        ({"cap": {"impressions": 0, "per": "1d"}}, "cap.impressions"),
    ],
)
def test_a_bad_campaign_is_refused_by_name_and_not_stored(fields, cause):
    shop = Shop()
    with pytest.raises(InvalidRequest, match=cause):
        shop.put(**fields)
    with pytest.raises(NotFound, match="no campaign 'c'"):
        shop.bandit.campaign("c")


def test_a_campaign_can_be_read_changed_and_put_back():
    shop = Shop()
    read = shop.put(daily_budget=0.1 + 0.2, cap={"impressions": 3, "per": "1d"}, end="2027-03-01")
    assert (read["daily_budget"], read["cap"]["per"], read["end"]) == (0.3, "1d", "2027-03-01")
    changed = {"paused": True, "state": "paused"}
    assert shop.bandit.put_campaign("c", read | {"paused": True}) == read | changed


def test_retries_cannot_follow_each_other_past_the_cap():
    shop, winners = Shop(), []
    shop.put(cap={"impressions": 1, "per": "1d"})
    for _ in range(4):
        winners.append(shop.rank(user_id="u", request_id="r").ads[0].id)
        shop.wait(50)
    assert winners == ["ad", "ad", "rival", "rival"]
