"""What a shop reports of its listings, and what that is billed."""

import pytest

from adbandit.campaigns.storefront.reports import beacon_event
from adbandit.core.errors import InvalidRequest
from tests.support.storefront import Storefront


@pytest.fixture
def shop():
    made = Storefront(auction="first")
    made.stock({"id": "p", "title": "Kettle"})
    made.promote("c", ["p"], 0.5)
    return made


def results(shop):
    """As billed, and as learnt."""
    shop.learn()
    one, trained = shop.campaign("c"), shop.pipeline.learner.trained
    counts = one.impressions, one.clicks, one.conversions
    return (*counts, one.sales, one.spend_total), tuple(dict(trained).values())


def test_a_winner_counts_once_it_is_reported_and_its_click_names_the_buyer(shop):
    _, seen, clicked = (shop.winners(searchQuery="kettle")[0] for _ in range(3))
    assert results(shop) == ((0, 0, 0, 0, 0), (0, 0, 0))
    items = [{"productId": "p", "unitPrice": 10, "quantity": 2}]
    purchase = {"id": "o1", "occurredAt": shop.clock.now, "opaqueUserId": "u", "items": items}
    organic = shop.event(seen) | {"resolvedBidId": None, "entity": {"type": "product", "id": "p"}}
    for _ in range(2):
        shop.report(purchases=[purchase], impressions=[shop.event(seen), shop.event(clicked)])
        shop.report(clicks=[shop.event(clicked), organic], pageviews=[{"id": "v"}], later=1)
    assert results(shop) == ((2, 1, 1, 20, 0.5), (2, 1, 1))


def test_an_impression_is_charged_only_if_it_is_reported(shop):
    shop.promote("c", ["p"], 0.5, bid_per="impression")
    _, seen = (shop.winners(searchQuery="kettle")[0] for _ in range(2))
    shop.report(impressions=[shop.event(seen)])
    assert results(shop)[0] == (1, 0, 0, 0, 0.5)


def test_a_second_click_of_one_user_is_free_though_the_auctions_named_no_user(shop):
    for user in "uuv":
        shop.report(clicks=[shop.event(shop.winners(searchQuery="kettle")[0], user)])
    assert shop.campaign("c").spend_total == 1


def test_a_click_s_first_report_gives_its_user_to_the_bills_and_the_trainer_alike(shop):
    winner = shop.winners(searchQuery="kettle")[0]
    shop.report(clicks=[shop.event(winner, "u")])
    shop.clock.now += 1
    shop.report(clicks=[shop.event(winner, "v") | {"occurredAt": shop.clock.now - 5}])
    for user, price in (("u", 10), ("v", 7)):
        items = [{"productId": "p", "unitPrice": price}]
        shop.report(purchases=[shop.event(winner, user) | {"id": user, "items": items}])
    shop.report(impressions=[shop.event(winner)])
    assert results(shop) == ((1, 1, 1, 10, 0.5), (1, 1, 1))


def test_a_beacon_is_json_or_a_form_and_says_no_more_than_its_token(shop):
    token = shop.winners(searchQuery="kettle")[0]["resolvedBidId"]

    def sent(body, wait=0):
        return beacon_event(body.encode(), shop.bidder, shop.clock.now + wait, 3600)

    json = f'{{"token": "{token}", "event": "click"}}'
    assert sent(json) == sent(f"token={token}&event=click") and sent(json).ad_id == "p"
    for body, wait, cause in [
        (json.replace("click", "conversion"), 0, "body.event"),
        (json.replace("}", ', "price": 0}'), 0, "body.price"),
        (json.replace(token, token[::-1]), 0, "damaged"),
        (json, 3601, "older than"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            sent(body, wait)
