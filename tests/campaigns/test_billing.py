"""What is charged, and what is not."""

import base64
import itertools

import pytest

from adbandit import Bandit
from adbandit.core.errors import InvalidRequest
from tests.support.shop import DAY, HOUR, MONDAY, Shop


@pytest.fixture
def shop():
    made = Shop()
    made.put()
    return made


def test_a_click_is_charged_once_at_the_auctions_price_however_it_is_reported(shop):
    slate = shop.rank()
    (ad,) = slate.ads
    assert (ad.campaign, ad.price) == ("c", 0.5)
    shop.send(ad, price=9)
    shop.send(ad)
    shop.bandit.feedback({"request_id": slate.request_id, "ad_id": "ad", "event": "click"})
    (row,) = shop.bandit.statement()
    assert row == {"day": "2027-01-04", "advertiser": "acme", "campaign": "c"} | {
        "impressions": 1,
        "clicks": 1,
        "conversions": 0,
        "charged": 0.5,
        "credited": 0.0,
    }
    read = shop.bandit.campaign("c")
    assert (read["spend_today"], read["spend_total"], read["state"]) == (0.5, 0.5, "active")


def test_a_click_by_token_also_teaches_the_model(shop):
    shop.send(shop.win())
    shop.bandit.update()
    assert shop.bandit.status().trained.clicks == 1


@pytest.mark.parametrize("order", list(itertools.permutations(["click", "conversion", "retract"])))
def test_a_retraction_leaves_nothing_owed_in_any_order(shop, order):
    ad = shop.win()
    for event in order * 2:
        shop.send(ad, event)
    *counts, charged, credited = shop.bill()
    assert counts == [0, 0, 0] and charged == credited
    assert credited == (0.5 if order.index("click") < order.index("retract") else 0)


def test_a_charge_is_cut_to_what_each_budget_has_left(shop):
    shop.put(daily_budget=1.2, total_budget=2)
    for spent_today, total in ((1.2, 1.2), (0.8, 2)):
        for ad in [shop.win(rival=None, reserve_price=0.5) for _ in range(4)]:
            shop.send(ad)
        read = shop.bandit.campaign("c")
        assert (read["spend_today"], read["spend_total"]) == (spent_today, total)
        assert read["state"] == "out_of_budget" and not shop.rank(rival=None).ads
        shop.wait(DAY)


def test_a_late_charge_counts_against_the_day_of_its_auction_and_that_days_budget():
    shop = Shop(timezone="Asia/Tokyo")
    shop.put(daily_budget=0.7)
    shop.clock.now = MONDAY + 15 * HOUR - 60  # a minute to midnight there
    ads = [shop.win(), shop.win()]
    shop.wait(120)
    shop.put(daily_budget=100)
    for ad in ads:
        shop.send(ad)
    assert [(row["day"], row["charged"]) for row in shop.bandit.statement()] == [
        ("2027-01-04", 0.7)
    ]
    assert shop.bandit.campaign("c")["spend_today"] == 0


def test_a_click_past_the_window_is_free_unless_it_happened_within(shop):
    late, delayed = shop.win(), shop.win()
    shop.wait(3 * HOUR)
    shop.send(late)
    assert shop.bill() == (2, 0, 0, 0, 0)
    shop.send(delayed, timestamp=shop.clock.now - 2.5 * HOUR)
    assert shop.bill() == (2, 1, 0, 0.5, 0)


def test_a_users_further_clicks_on_an_ad_within_an_hour_are_free(shop):
    for minutes, user, name, charged in [
        *((0, "u", "ad", 0.5), (40, "u", "ad", 0.5), (0, "v", "ad", 1), (0, "u", "other", 1.5)),
        *((21, "u", "ad", 2), (0, None, "ad", 2.5), (0, None, "ad", 3)),
    ]:
        shop.wait(60 * minutes)
        shop.send(shop.win({"id": name, "campaign": "c"}, user_id=user))
        assert shop.bill()[3] == charged


def test_a_sale_with_no_click_charges_no_click_and_purchases_add_up(shop):
    ad = shop.win({"id": "ad", "campaign": "c", "value": 7})
    for order, value in (("a", 20), ("a", 20), ("b", 5), ("c", None)):
        shop.send(ad, "conversion", order_id=order, value=value)
    assert shop.bill() == (1, 0, 1, 0, 0) and shop.bandit.campaign("c")["sales"] == 32


def test_a_bid_per_conversion_is_charged_once_days_after_its_click(shop):
    shop.put(bid=40, bid_per="conversion")
    ad, too_late = shop.win(), shop.win()
    shop.send(ad)
    shop.send(too_late)
    shop.wait(6 * DAY)
    shop.send(ad, "conversion", value=1)
    shop.send(ad, "conversion", value=2)
    shop.wait(2 * DAY)
    shop.send(too_late, "conversion")
    assert 5 < ad.price < 40 and shop.bill() == (2, 2, 1, ad.price, 0)


@pytest.mark.parametrize("impressions", ["ranked", "confirmed"])
def test_a_bid_per_impression_is_charged_once_it_counts_as_shown(impressions):
    shop = Shop(impressions=impressions, auction="first")
    shop.put(bid=0.03, bid_per="impression")
    seen, _ = shop.win(), shop.win()
    shop.send(seen, "impression")
    count = 2 if impressions == "ranked" else 1
    assert shop.bill() == (count, 0, 0, 0.03 * count, 0)


def test_a_retried_request_is_one_impression_at_the_price_of_the_try_that_was_seen(shop):
    first, second = (shop.win(request_id="r", rival=bid) for bid in (0.2, 0.6))
    shop.send(first)
    shop.send(second)
    assert shop.bill() == (1, 1, 0, 0.2, 0)
    shop.bandit.feedback({"request_id": "r", "event": "retract"})
    assert shop.bill() == (0, 0, 0, 0.2, 0.2)


def test_a_request_id_that_comes_again_the_next_day_is_another_request(shop):
    for _ in range(3):
        shop.win(request_id="1")
        shop.bandit.feedback({"request_id": "1", "ad_id": "ad", "event": "click"})
        shop.wait(DAY)
    assert [row["charged"] for row in shop.bandit.statement()] == [0.5] * 3


def test_a_repeat_is_never_charged_again_however_late(shop):
    ad, then = shop.win(), shop.clock.now
    for _ in range(15):
        shop.send(ad, timestamp=then)
        shop.wait(DAY)
    assert shop.bill() == (1, 1, 0, 0.5, 0)


def test_a_click_after_a_pause_is_charged_to_whoever_owned_the_campaign_at_its_auction(shop):
    ad = shop.win()
    shop.wait(30)
    shop.put(paused=True, advertiser="heir")
    shop.wait(30)
    shop.send(ad)
    assert shop.bill(advertiser="acme") == (1, 1, 0, 0.5, 0) and not shop.bandit.statement("heir")


def test_a_past_statement_never_changes(shop):
    ad = shop.win()
    shop.send(ad)
    shop.wait(DAY)
    before = shop.bandit.statement(until="2027-01-04")
    shop.send(ad, "retract")
    assert shop.bandit.statement(until="2027-01-04") == before and before[0]["charged"] == 0.5
    (credit,) = shop.bandit.statement(since="2027-01-05")
    assert (credit["day"], credit["charged"], credit["credited"]) == ("2027-01-04", 0, 0.5)


def test_a_token_hides_what_it_holds_and_any_change_to_it_is_refused(shop):
    token = shop.win(user_id="someone").token
    assert not any(s in base64.urlsafe_b64decode(f"{token}==") for s in (b"someone", b"ad\xa1c"))
    assert len(shop.win(user_id="x", rival=0.123456).token) == len(token)
    other = Shop()
    other.put()
    changed = [token[:i] + "AB"[token[i] == "A"] + token[i + 1 :] for i in range(len(token))]
    for false in (*changed, token[:-1], f"{token}A", f"{token}=", "é", other.win().token):
        with pytest.raises(InvalidRequest, match=r"1\.token: The token is damaged"):
            shop.bandit.feedback([{"token": t, "event": "click"} for t in (token, false)])
    with pytest.raises(InvalidRequest, match="another request or ad"):
        shop.bandit.feedback({"token": token, "ad_id": "rival", "event": "click"})
    assert shop.bill()[1] == 0


def test_a_saved_bandit_keeps_its_campaigns_bills_caps_and_tokens(shop, tmp_path):
    shop.put(daily_budget=5, cap={"impressions": 2, "per": "1d"})
    first, second = shop.win(user_id="u"), shop.win({"id": "b", "campaign": "c"}, user_id="u")
    shop.send(first)
    shop.bandit.save(tmp_path / "saved")
    shop.bandit = Bandit.load(tmp_path / "saved", clock=shop.clock)
    shop.send(first)
    shop.send(second)
    assert shop.bill() == (2, 2, 0, 1, 0)
    assert shop.rank(user_id="u").ads[0].id == "rival" and shop.win(user_id="v")


@pytest.mark.parametrize("by", ["token", "ids"])
def test_a_click_that_is_sent_days_late_is_charged_and_its_impression_counts_once(shop, by):
    slate, then = shop.rank(), shop.clock.now
    for _ in range(3):
        shop.wait(DAY)
        shop.rank({"id": "other"})
    ids = {"request_id": slate.request_id, "ad_id": "ad"}
    named = ids if by == "ids" else {"token": slate.ads[0].token}
    shop.bandit.feedback(named | {"event": "click", "timestamp": then + 10})
    assert shop.bill() == (1, 1, 0, 0.5, 0)


def test_a_click_is_not_free_for_one_that_was_retracted(shop):
    shop.send(first := shop.win(user_id="u"))
    shop.send(first, "retract")
    shop.send(shop.win(user_id="u"))
    assert shop.bill() == (1, 1, 0, 1, 0.5)
