"""The storefronts' routes on a real `adbandit serve`."""

import asyncio
import json
import time
from contextlib import closing

import httpx
import pytest

from adbandit import AsyncClient, Client
from adbandit.core.errors import InvalidRequest
from tests.support.processes import System, eventually
from tests.support.servers import new_database

pytestmark = pytest.mark.slow
SHOP, OPERATOR = ({"authorization": f"Bearer {key}"} for key in ("shop", "all"))
ELSEWHERE = {"origin": "http://shop.localhost:3000", "content-type": "text/plain;charset=UTF-8"}
SEARCH = {"type": "listings", "slots": 1, "searchQuery": "kettle"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    arms = {"default": {"model": "blr", "hash_bits": 12, "policy": "greedy"}}
    values = {"arms": arms, "api_key": "all", "rank_key": "shop", "auction": "first"}
    with closing(System(tmp_path_factory.mktemp("shop"), **values)) as system:
        yield system.start("serve")


@pytest.fixture
def client(server):
    with Client(server.url, timeout=60, api_key="all", fallback=False) as made:
        yield made


def winners(server, **auction):
    answer = server.http.post("/v2/auctions", json={"auctions": [SEARCH | auction]}, headers=SHOP)
    assert answer.status_code == 201, answer.text
    return answer.json()["results"][0]["winners"]


def promoted(server, client, name):
    """The token of a new product's first win."""
    client.put_campaign(name, {"advertiser": name, "bid": 0.5, "products": [name]})
    assert client.put_products([{"id": name, "title": name}]) == {"accepted": 1}
    (winner,) = winners(server, searchQuery=name, opaqueUserId="u")
    token = winner.pop("resolvedBidId")
    assert winner == {"rank": 1, "type": "product", "id": name, "campaignId": name}
    return token


def results(client, name):
    campaign = client.campaign(name)
    return [campaign[key] for key in ("impressions", "clicks", "sales", "spend_total")]


def test_a_browser_s_click_is_billed_once_and_earns_the_order(server, client):
    token = promoted(server, client, "teapot")
    for event in ("impression", "click", "click"):
        body = json.dumps({"token": token, "event": event})
        answer = server.http.post("/track", content=body, headers=ELSEWHERE)
        assert answer.status_code == 202
        assert answer.headers["access-control-allow-origin"] == ELSEWHERE["origin"]
    order = {"order_id": 1, "user_id": "u", "items": [{"product_id": "teapot", "price": 4}]}
    assert server.http.post("/orders", json=order, headers=SHOP).status_code == 202
    assert client.order([order, order | {"order_id": 2}]) == {"accepted": 2}

    async def again():
        async with AsyncClient(server.url, api_key="shop") as other:
            return await other.order(order | {"order_id": 3})

    assert asyncio.run(again()) == {"accepted": 1}
    eventually(lambda: results(client, "teapot") == [1, 1, 12, 0.5])


def test_events_are_stored_all_or_none(server, client):
    good = {"id": "e", "occurredAt": time.time(), "opaqueUserId": "u"}
    good["resolvedBidId"] = promoted(server, client, "mug")
    bad = {"clicks": [good, good | {"resolvedBidId": "forged"}]}
    answer = server.http.post("/v2/events", json=bad, headers=SHOP)
    assert (answer.status_code, answer.json()["errCode"]) == (400, "invalid_resolved_bid_id")
    assert answer.json()["message"].startswith("clicks.1.resolvedBidId: ")
    answer = server.http.post("/v2/events", json={"impressions": [good]}, headers=SHOP)
    assert (answer.status_code, answer.content) == (204, b"")
    eventually(lambda: results(client, "mug") == [1, 0, 0, 0])


def test_a_product_that_is_deleted_or_sold_out_does_not_win(server, client):
    promoted(server, client, "a/b")
    client.put_products([{"id": "a/b", "title": "a/b", "in_stock": False}])
    assert winners(server, searchQuery="a/b") == []
    promoted(server, client, "a/b")
    deletions = [server.http.delete("/products/a%2Fb", headers=OPERATOR) for _ in range(2)]
    assert [one.status_code for one in deletions] == [200, 404]
    assert winners(server, products={"ids": ["a/b"]}) == []
    with pytest.raises(InvalidRequest, match=r"body\.1\.price"):
        client.put_products([{"id": "a/b", "title": "a/b"}, {"id": "b", "price": "1"}])
    assert winners(server, searchQuery="a/b") == []


@pytest.mark.parametrize(
    ("auction", "code", "named"),
    [
        ({"type": "banners", "slotId": "top"}, "unsupported", "banners"),
        ({"filter": {"attributes": ["colour:red"]}}, "unsupported", "auctions.1.filter"),
        ({"searchQuery": None}, "bad_request", "products, category or searchQuery"),
        ({"slots": 0}, "bad_request", "auctions.1.slots"),
        ({"category": {}}, "bad_request", "auctions.1.category"),
        ({"products": {"ids": ["a"], "qualityScores": []}}, "bad_request", "qualityScores"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(server, auction, code, named):
    body = {"auctions": [SEARCH, SEARCH | auction]}
    answer = server.http.post("/v2/auctions", json=body, headers=SHOP)
    assert (answer.status_code, answer.json()["errCode"]) == (400, code)
    assert named in answer.json()["message"]


def test_every_error_of_the_protocol_has_its_shape(server):
    post = server.http.post
    answers = {
        400: post("/v2/events", content=b"{", headers=SHOP),
        401: post("/v2/auctions", json={}),
        404: post("/v2/auctions/travel", json={}, headers=SHOP),
        405: server.http.get("/v2/events", headers=SHOP),
        413: httpx.post(f"{server.url}/v2/events", content=b" " * (2**22 + 1), headers=SHOP),
    }
    for status, answer in answers.items():
        assert (answer.status_code, set(answer.json())) == (status, {"errCode", "message"})


def test_what_a_browser_holds_opens_nothing_else(server, client):
    token = promoted(server, client, "plate")
    bearer, send = {"authorization": f"Bearer {token}"}, server.http.request
    for path in ("/rank", "/feedback", "/orders", "/v2/auctions", "/v2/events"):
        answer = send("POST", path, json={"token": token, "event": "retract"}, headers=bearer)
        assert answer.status_code == 401 and "access-control-allow-origin" not in answer.headers
    for event in ("retract", "conversion", "dismiss"):
        assert send("POST", "/track", json={"token": token, "event": event}).status_code == 422
    assert send("GET", "/track").status_code == 405
    assert send("OPTIONS", "/track", headers=ELSEWHERE).status_code == 204
    for method, path in (("PUT", "/products"), ("DELETE", "/products/plate")):
        assert send(method, path, json=[], headers=SHOP).status_code == 401


@pytest.mark.servers
def test_a_shop_s_ranker_that_cannot_read_its_catalogue_is_not_ready(tmp_path):
    with new_database() as database, closing(System(tmp_path, database=database)) as system:
        first, request = system.start("ranker"), {"candidates": [{"id": "p"}]}
        first.http.put("/products", json=[{"id": "p", "in_stock": False}]).raise_for_status()
        assert first.http.post("/rank", json=request).json()["ads"] == []
        first.stop()
        http = system.start("ranker", database=f"{database}_missing").http
        auction = http.post("/v2/auctions", json={"auctions": [SEARCH]})
        answers = http.get("/readyz"), http.post("/rank", json=request), auction
        assert [answer.status_code for answer in answers] == [503] * 3
