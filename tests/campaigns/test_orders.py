"""Orders in campaigns' results and bills."""

from collections import Counter

import numpy as np
import pytest

from adbandit import Bandit
from tests.support.orders import sales_by_impression
from tests.support.shop import DAY, HOUR, Shop


def order(order_id, user="u", product="ad", price=10, **more):
    items = [{"product_id": product, "price": price}]
    return {"order_id": order_id, "user_id": user, "items": items} | more


def test_a_bid_per_conversion_is_credited_when_its_order_moves_to_a_later_click():
    shop = Shop(auction="first")
    shop.put("first", bid_per="conversion", bid=3)
    shop.put("second", bid=1)
    shop.send(shop.win({"id": "ad", "campaign": "first"}, rival=0, user_id="u"))
    shop.wait(2 * HOUR)
    second, clicked = shop.win({"id": "ad", "campaign": "second"}, user_id="u"), shop.clock.now
    shop.wait(60)
    assert shop.bandit.order(order("o1")) == {"accepted": 1}
    assert shop.bill() == (2, 1, 1, 3, 0)
    shop.send(second, timestamp=clicked)
    assert shop.bill() == (2, 2, 1, 4, 3)
    assert [shop.bandit.campaign(name)["sales"] for name in ("first", "second")] == [0, 10]


def test_a_later_click_on_the_same_product_outside_any_campaign_takes_the_order():
    shop = Shop()
    shop.put()
    shop.send(shop.win(user_id="u"))
    shop.wait(60)
    plain = shop.rank({"id": "ad"}, rival=0, user_id="u")
    shop.bandit.feedback({"request_id": plain.request_id, "ad_id": "ad", "event": "click"})
    shop.bandit.order(order("o1"))
    assert shop.bandit.campaign("c")["sales"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_bills_and_the_trainer_agree_with_a_sql_join_in_any_order_of_arrival(seed, tmp_path):
    shop, rng = Shop(conversion_window=DAY), np.random.default_rng(seed)
    for campaign in "abc":
        shop.put(campaign)
    clicks, orders, campaigns, late = [], [], {}, []

    def deliver(until):
        for due, send, body in sorted(late, key=lambda one: one[0]):
            if due <= until:
                getattr(shop.bandit, send)(body)
        late[:] = [one for one in late if one[0] > until]

    for step in range(240):
        shop.wait(rng.exponential(600))
        now, user, product = shop.clock.now, f"u{rng.integers(4)}", f"p{rng.integers(3)}"
        deliver(now)
        if rng.random() < 0.6:
            ad = shop.win({"id": product, "campaign": "abc"[step % 3]}, rival=0, user_id=user)
            campaigns[ad.token] = ad.campaign
            feedback = {"token": ad.token, "event": "click", "timestamp": now}
            late.append((now + rng.uniform(0, 600), "feedback", feedback))
            if rng.random() < 0.1:
                late.append((now + 3000, "feedback", {"token": ad.token, "event": "retract"}))
            else:
                clicks.append((ad.token, user, product, now))
        else:
            orders.append(order(step, user, product, int(rng.integers(1, 99)), timestamp=now))
            late += [(now + wait, "order", orders[-1]) for wait in rng.uniform(0, [60, 2000])]
        if step == 120:
            shop.bandit.save(tmp_path / "saved")
            shop.bandit = Bandit.load(tmp_path / "saved", clock=shop.clock)
        if step % 8 == 0:
            shop.bandit.update()
    deliver(np.inf)
    shop.bandit.update()

    truth, sales, conversions = sales_by_impression(clicks, orders, DAY), Counter(), Counter()
    for token, value in truth.items():
        sales[campaigns[token]] += value
        conversions[campaigns[token]] += 1
    found = {name: shop.bandit.campaign(name) for name in "abc"}
    assert {name: one["sales"] for name, one in found.items()} == sales
    assert {name: one["conversions"] for name, one in found.items()} == conversions
    assert shop.bandit.status().trained.conversions == len(truth) > 30
