"""Which products compete in an auction of `/v2/auctions`."""

import msgspec
import numpy as np
import pytest

from adbandit import Bandit
from adbandit.campaigns.storefront.words import words
from adbandit.core.errors import InvalidRequest
from tests.support.shop import Shop
from tests.support.storefront import Storefront


@pytest.fixture(scope="module")
def shop():
    made = Storefront()
    made.stock(
        {"id": "kettle", "title": "Red KETTLE, 1.7 l", "categories": ["Home & kitchen", "red"]},
        {"id": "cream", "title": "Crème brûlée torch", "categories": ["Home & kitchen", "blue"]},
        {"id": "shoe", "title": "Men's red shoe", "categories": ["shoes", "red"]},
        {"id": "sock", "title": "Red sock", "categories": ["shoes"]},
        {"id": "sold out", "title": "Red hat", "categories": ["red"], "in_stock": False},
        {"id": "organic", "title": "Red scarf", "categories": ["red"]},
    )
    made.promote("plain", ["kettle", "cream", "shoe", "sold out", "not loaded"])
    made.promote("keyed", ["sock"], keywords=["Warm FEET", "wool"])
    return made


@pytest.mark.parametrize(
    ("auction", "expected"),
    [
        ({"searchQuery": "red"}, "kettle shoe"),
        ({"searchQuery": " kettle RED "}, "kettle"),
        ({"searchQuery": "creme BRULEE"}, "cream"),
        ({"searchQuery": "cre\u0300me kitchen"}, "cream"),
        ({"searchQuery": "mens shoes"}, "shoe"),
        ({"searchQuery": "red kettle lid"}, ""),
        ({"searchQuery": "socks for warm, dry féet"}, "sock"),
        ({"searchQuery": "warm"}, ""),
        ({"searchQuery": "!?"}, ""),
        ({"category": {"id": "shoes"}}, "shoe sock"),
        ({"category": {"id": "kitchen"}}, ""),
        ({"category": {"ids": ["red", "shoes"]}}, "shoe"),
        ({"category": {"disjunctions": [["red", "blue"], ["Home & kitchen"]]}}, "kettle cream"),
        ({"category": {"id": "shoes"}, "searchQuery": "red wool"}, "sock"),
        ({"category": {"id": "red"}, "searchQuery": "wool"}, ""),
        ({"products": {"ids": ["sock", "sock", "sold out", "organic", "not loaded", "?"]}}, "sock"),
        ({"products": {"ids": ["kettle", "sock"]}, "searchQuery": "tea"}, "kettle"),
        ({"products": {"ids": ["kettle", "shoe"]}, "category": {"id": "shoes"}}, "shoe"),
    ],
)
def test_what_matches(shop, auction, expected):
    assert shop.found(**auction) == set(expected.split())


def test_words_in_other_scripts():
    assert words("STRAßE Łódź İSTANBUL ＴＶ") == ["strasse", "lodz", "istanbul", "tv"]  # noqa: RUF001
    assert set(words("绿茶")) < set(words("日本绿茶500克"))
    assert words("हिन्दी किताब") == ["हिन्दी", "किताब"]


def test_quality_scores_are_boosts_and_the_page_is_context(shop):
    for scores, best in (([1, 1, 0.1], "kettle"), ([1, 0.1, 1], "shoe")):
        named = {"ids": ["?", "kettle", "shoe"], "qualityScores": scores}
        page = {"page": {"type": "home"}, "geoTargeting": {"location": "Oslo"}, "placementId": 7}
        assert shop.found(products=named, searchQuery="Gift", slots=1, **page) == {best}
    logged = msgspec.json.decode(shop.records[-1].value)
    expected = {"query": ["gift"], "page": "home", "placement": "7", "location": "Oslo"}
    assert logged["context"] == expected
    features = {"title": ["mens", "red", "shoe"], "categories": ["shoes", "red"]}
    assert logged["ads"][0]["features"] == features


def test_a_product_in_two_campaigns_competes_once_for_the_best_that_can_win():
    shop = Storefront(auction="first")
    shop.stock({"id": "p", "categories": ["c"]})
    shop.promote("low", ["p"], 1)
    shop.promote("capped", ["p"], 2, cap={"impressions": 1, "per": "1d"})
    shop.promote("spent", ["p"], 3, total_budget=0)
    shop.promote("paused", ["p"], 4, paused=True)

    def campaigns(**user):
        return [one["campaignId"] for one in shop.winners(category={"id": "c"}, **user)]

    assert campaigns() == ["low"]
    assert [campaigns(opaqueUserId=user) for user in "uuv"] == [["capped"], ["low"], ["capped"]]


def test_the_index_follows_random_changes_as_a_plain_search_does():
    shop, rng = Storefront(), np.random.default_rng(0)
    products, campaigns = {}, {}

    def some(kind, count, most):
        return [f"{kind}{i}" for i in rng.integers(count, size=rng.integers(1, most + 1))]

    for step in range(120):
        if step % 3 == 0:
            new = {
                id: {"id": id, "title": " ".join(some("w", 6, 4)), "categories": some("c", 4, 2)}
                | {"in_stock": bool(rng.random() < 0.9)}
                for id in some("p", 60, 20)
            }
            shop.stock(*new.values())
            products |= new
        elif step % 3 == 1:
            keywords = [" ".join(some("w", 6, 2)) for _ in range(rng.integers(3))]
            campaigns[name := f"k{rng.integers(8)}"] = (promoted := some("p", 60, 20)), keywords
            shop.promote(name, promoted, keywords=keywords)
        else:
            shop.delete(products.pop(min(products))["id"])
        query, category = set(some("w", 6, 3)), f"c{rng.integers(4)}"
        live = [
            (products[id], keywords)
            for ids, keywords in campaigns.values()
            for id in ids
            if id in products and products[id]["in_stock"]
        ]
        assert shop.found(category={"id": category}, slots=60) == {
            one["id"] for one, _ in live if category in one["categories"]
        }
        assert shop.found(searchQuery=" ".join(query), slots=60) == {
            one["id"]
            for one, keywords in live
            if any(set(keyword.split()) <= query for keyword in keywords)
            or (not keywords and query <= set(one["title"].split()))
        }


def test_among_thousands_the_highest_bid_wins_at_once_and_changes_are_soon_live():
    shop, everything = Storefront(), {"category": {"id": "all"}, "slots": 1}
    shop.stock(*({"id": i, "categories": ["all"]} for i in range(5000)))
    shop.promote("many", list(range(5000)), 0.1)
    shop.promote("high", [1234], 1)
    shop.clock.now += 60
    assert shop.found(**everything) == {"1234"}
    shop.stock({"id": 1234, "categories": ["all"], "in_stock": False})
    assert shop.found(**everything) != {"1234"}
    shop.stock({"id": "new", "categories": ["all"]})
    shop.promote("newer", ["new"], 1)
    assert shop.found(**everything) == {"new"}


def crowded(size, **fields):
    """One advertiser with many products and the higher bid, and a rival with six."""
    shop = Storefront()
    shop.stock(*({"id": i, "categories": ["all"]} for i in range(size + 6)))
    shop.promote("large", list(range(6, size + 6)), 2, **fields)
    shop.promote("rival", list(range(6)), 1.5)
    shop.clock.now += 60
    return shop


@pytest.mark.parametrize("size", [300, 3000])
def test_a_large_advertiser_does_not_crowd_out_the_rival_that_sets_its_price(size):
    shop = crowded(size)
    for _ in range(30):
        shop.winners(category={"id": "all"}, slots=1)
        (won,) = msgspec.json.decode(shop.records[-1].value)["ads"]
        assert (won["campaign"], won["price"]) == ("large", 1.5)


@pytest.mark.parametrize("size", [300, 3000])
def test_a_capped_campaign_leaves_no_slot_empty_and_one_visitor_does_not_bar_it_for_others(size):
    shop = crowded(size, cap={"impressions": 1, "per": "1d"})
    for user in [None, *range(30)]:
        winners = shop.winners(category={"id": "all"}, slots=6, opaqueUserId=user)
        first = "rival" if user is None else "large"
        assert [one["campaignId"] for one in winners] == [first, *["rival"] * 5]


@pytest.mark.slow
def test_among_thousands_the_clicked_products_are_found_and_a_new_one_gets_its_turn():
    shop, rng = Storefront(policy="ucb", candidate_sample=1), np.random.default_rng(0)
    brands = rng.integers(20, size=3000)
    products = [
        {"id": i, "categories": ["all"], "features": {"brand": f"b{brand}"}}
        for i, brand in enumerate(brands)
    ]
    shop.stock(*products)
    shop.promote("many", [*range(3000), "new"])

    def play(count, rate):
        shown = []
        for i in range(count):
            shop.clock.now += 1
            winners = shop.winners(category={"id": "all"}, slots=2)
            seen = [shop.event(one, f"u{rng.integers(10**6)}") for one in winners]
            clicked = [rng.random() < rate(one["id"]) for one in winners]
            shop.report(
                impressions=seen, clicks=[e for e, c in zip(seen, clicked, strict=True) if c]
            )
            shown += [one["id"] for one in winners]
            if i % 100 == 99:
                shop.learn()
        return shown

    def rate(id):
        return 0.25 if id != "new" and brands[int(id)] == 0 else 0.02

    assert np.mean([rate(id) for id in play(1000, rate)[-300:]]) > 0.2
    # The model expects little of its brand, so only its turn can make it a candidate.
    shop.stock({"id": "new", "categories": ["all"], "features": {"brand": "b1"}})
    start = len(shop.records)
    play(5, rate)
    assert any(b'{"id":"new"' in record.value for record in shop.records[start:])


def test_rank_gives_a_product_its_features_and_value_unless_it_is_out_of_stock(tmp_path):
    shop = Shop(auction="first")
    shop.put(bid=100, target_roas=1)
    kettle = {"id": "ad", "title": "Kettle", "price": 20, "features": {"brand": "a", "size": 1}}
    assert shop.bandit.put_products([kettle, {"id": "gone", "in_stock": False}]) == {"accepted": 2}
    shop.bandit.save(tmp_path / "saved")
    shop.bandit = Bandit.load(tmp_path / "saved", clock=shop.clock)
    assert [ad.id for ad in shop.rank({"id": "gone", "bid": 9}, k=2).ads] == ["rival"]
    assert shop.rank({"id": "gone"}, rival=0).ads == []
    listed, own = (
        shop.win({"id": "ad", "campaign": "c"} | more, rival=0) for more in ({}, {"value": 10})
    )
    assert listed.price == pytest.approx(2 * own.price, rel=1e-3)


def test_the_features_of_a_request_are_added_to_the_product_s():
    shop = Storefront()
    shop.stock({"id": "p", "price": 2, "features": {"brand": "a", "size": 1}})
    shop.rank({"candidates": [{"id": "p", "features": {"size": 2, "new": True}}]})
    features = msgspec.json.decode(shop.records[-1].value)["ads"][0]["features"]
    assert features == {"price": 2, "brand": "a", "size": 2, "new": True}


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ({"id": "b", "price": -1}, r"body\.1\.price"),
        ({"id": "a"}, r"body\.1\.id: The product id 'a' is repeated"),
        ({"id": "b", "features": {"price": 1}}, "Give price as a field"),
        ({"id": "b", "features": dict.fromkeys(map(str, range(257)), 1)}, "limits.features"),
        ({"id": "b", "colour": "red"}, r"body\.1\.colour"),
    ],
)
def test_a_bad_product_is_named_and_none_is_loaded(shop, bad, named):
    with pytest.raises(InvalidRequest, match=named):
        shop.stock({"id": "a"}, bad)
    assert shop.catalogue.find(["a"]) == -1
