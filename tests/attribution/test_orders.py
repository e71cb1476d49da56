"""Orders in the trainer's figures. tests/campaigns/test_orders.py has them in the bills."""

import msgspec
import numpy as np
import pytest

from adbandit.core.errors import InvalidRequest, RequestTooLarge
from tests.support.sales import DAY, Sales


class Orders(Sales):
    def click(self, ad="a", user="u", **more):
        self.tell(ids := self.show(ad, user), "click", **more)
        return ids

    def order(self, order_id, user="u", price=10, ad="a", **more):
        items = [{"product_id": ad, "price": price}]
        for message in self.ranker.orders(
            {"order_id": order_id, "user_id": user, "items": items} | more
        ):
            self.append(message.value, "orders")

    def value(self):
        self.read()
        arm = self.report().arms["default"]
        return round((arm.value_per_thousand or 0) * arm.requests / 1000, 6)


def test_an_order_counts_once_and_a_second_adds_its_value():
    test = Orders()
    test.click()
    test.order("o1")
    test.order("o1")
    test.order("organic", user="another")
    test.order("organic too", ad="another")
    assert (test.counts(), test.value()) == ((1, 1, 1), 10)
    test.skip(3 * DAY)
    test.restart()
    test.order("o1")
    test.order("o2", price=5)
    assert (test.counts(), test.value()) == ((1, 1, 1), 15)
    test.skip(4.1 * DAY)
    test.order("too late")
    assert test.value() == 15 and not test.report().unmatched["conversion"]


def test_an_order_moves_to_a_later_click_that_is_reported_after_it_and_back_if_that_is_retracted():
    test = Orders()
    test.click()
    later = test.show(user="u", bid_per="conversion", bid=2)
    clicked = test.clock.now = test.clock.now + 1
    test.clock.now += 1
    test.order("o1")
    assert (test.counts(), test.value()) == ((2, 1, 1), 10)
    test.restart()
    test.tell(later, "click", timestamp=clicked)
    assert (test.counts(), test.value()) == ((2, 2, 1), 10)
    test.tell(later, "retract")
    assert (test.counts(), test.value()) == ((1, 1, 1), 10)


def test_an_order_outlives_the_retraction_of_its_click_after_the_click_window():
    test = Orders()
    test.click()
    later = test.click()
    test.order("o1")
    test.skip(DAY)
    test.tell(later, "retract")
    assert (test.counts(), test.value()) == ((1, 1, 1), 10)


def test_an_order_that_is_also_reported_as_a_conversion_counts_once():
    test = Orders()
    test.tell(test.click(), "conversion", order_id="o1", value=10)
    test.order("o1")
    assert test.value() == 10


def test_a_click_may_name_the_user_that_its_request_did_not():
    test = Orders()
    (message,) = test.ranker.feedback(test.show() | {"event": "click"})
    test.append(msgspec.json.encode(msgspec.json.decode(message.value) | {"user_id": "u"}))
    test.order("o1")
    assert test.value() == 10


def test_orders_teach_the_conversion_rate():
    test, rng = Orders(), np.random.default_rng(0)
    for user in range(600):
        ad, rate = ("sells", 0.5) if user % 2 else ("does not", 0.05)
        test.click(ad, user)
        test.clock.now += 5
        if rng.random() < rate:
            test.order(user, user, ad=ad)
    assert 0.35 < test.cvr("sells") < 0.6 and test.cvr("does not") < 0.15


def test_a_listing_is_shown_only_once_that_is_reported():
    test = Orders()
    test.show()
    for number, event in enumerate(["impression", "impression", None]):
        body = {"request_id": f"r{number}", "candidates": [{"id": "a"}]}
        test.append(test.ranker.rank_listings(msgspec.json.encode(body))[0].message.value)
        test.tell({"request_id": f"r{number}", "ad_id": "a"}, *filter(None, [event]))
    assert test.counts() == (3, 0, 0)
    test.restart()
    test.tell({"request_id": "r2", "ad_id": "a"}, "click")
    assert test.counts() == (4, 1, 0)


def test_a_fault_in_an_array_of_orders_is_named():
    ranker = Orders().ranker
    good = {"order_id": 1, "user_id": 7, "items": [{"product_id": "a", "price": 2, "quantity": 3}]}
    with pytest.raises(InvalidRequest, match=r"body\.1\.items\.0\.price: Field required"):
        ranker.orders(msgspec.json.encode([good, good | {"items": [{"product_id": "a"}]}]))
    with pytest.raises(RequestTooLarge):
        ranker.orders(msgspec.json.encode([good | {"items": [0] * 10**6}]))
    (message,) = ranker.orders(good | {"items": good["items"] * 2})
    assert msgspec.json.decode(message.value)["items"] == [{"product_id": "a", "value": 12}]
