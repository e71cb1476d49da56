"""Topsort's own SDK under Node, and the example shop in Chromium, on one real `adbandit serve`."""

import json
import os
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from adbandit import Client
from tests.support.browser import chromium
from tests.support.node import STOREFRONT, node_path
from tests.support.processes import Process, System, eventually

pytestmark = [pytest.mark.slow, pytest.mark.servers]

API_KEY, RANK_KEY = "key-of-the-operator", "key-of-the-shop"
# Each test bills campaigns of its own. An advertiser has the name of its campaign.
CAMPAIGNS = {
    "cans": {"bid": 0.7, "products": ["can"]},
    "shears": {"bid": 0.3, "products": ["shears"]},
    "kettles": {"bid": 0.5, "products": ["kettle-red", "kettle-copper"]},
    "dishes": {"bid": 0.2, "products": ["dish-creme"]},
    "tents": {"bid": 0.4, "products": ["tent"]},
    "lamps": {"bid": 0.6, "products": ["lamp"]},
}
SEARCH = {"type": "listings", "slots": 2, "searchQuery": "kettle"}
KETTLES = ["Red enamel kettle", "Steel kettle, 1.7 l", "Folding camp kettle"]


def loopback(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    return url


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A copy of it, type-checked and built."""
    env = os.environ | {"PATH": node_path()}
    folder = tmp_path_factory.mktemp("example") / "storefront"
    shutil.copytree(STOREFRONT, folder, ignore=shutil.ignore_patterns("node_modules", "dist"))
    shutil.copy(Path(__file__).with_name("sdk.mjs"), folder)
    (folder / "node_modules").symlink_to(STOREFRONT / "node_modules")
    subprocess.run([folder / "node_modules/.bin/tsc"], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture(scope="module")
def server(example, tmp_path_factory):
    arms = {"default": {"model": "blr", "hash_bits": 12, "policy": "greedy"}}
    values = {"arms": arms, "api_key": API_KEY, "rank_key": RANK_KEY, "auction": "first"}
    with closing(System(tmp_path_factory.mktemp("service"), **values)) as system:
        assert system.start("products", example / "products.csv").popen.wait(120) == 0
        server = system.start("serve")
        with Client(server.url, api_key=API_KEY) as client:
            for name, fields in CAMPAIGNS.items():
                client.put_campaign(name, {"advertiser": name} | fields)
        yield server


@pytest.fixture
def client(server):
    with Client(server.url, api_key=API_KEY) as made:
        yield made


def billed(client, advertiser):
    rows = client.statement(advertiser)
    columns = ("impressions", "clicks", "conversions", "charged")
    return [sum(row[column] for row in rows) for column in columns]


@pytest.fixture
def sdk(example, server):
    def call(method, body, key=RANK_KEY):
        asked = {"host": loopback(server.url), "apiKey": key, "method": method, "body": body}
        said = subprocess.check_output(
            ["node", example / "sdk.mjs"],
            input=json.dumps(asked).encode(),
            env={"PATH": node_path()},
            timeout=60,
        )
        return json.loads(said)

    return call


def event(user, **fields):
    now = datetime.now(UTC).isoformat()
    return {"id": str(uuid.uuid4()), "occurredAt": now, "opaqueUserId": user} | fields


def test_the_sdk_holds_auctions_by_ids_category_and_search(sdk):
    listings = {"type": "listings", "slots": 2}
    auctions = [
        listings | {"products": {"ids": ["hose", "tent", "unknown"]}},
        listings | {"category": {"id": "garden"}},
        listings | {"searchQuery": "CREME brulee"},
        listings | {"searchQuery": "copper kettle"},  # it is out of stock
    ]
    results = sdk("createAuction", {"auctions": auctions})["returned"]["results"]
    assert [(one["resultType"], one["error"]) for one in results] == [("listings", False)] * 4
    assert [[(won["rank"], won["id"]) for won in one["winners"]] for one in results] == [
        [(1, "tent")],
        [(1, "can"), (2, "shears")],
        [(1, "dish-creme")],
        [],
    ]


def test_the_sdk_s_events_reach_the_statement_once(sdk, client):
    auction = SEARCH | {"searchQuery": "lamp", "opaqueUserId": "ada"}
    (winner,) = sdk("createAuction", {"auctions": [auction]})["returned"]["results"][0]["winners"]
    token, stored = winner["resolvedBidId"], {"returned": {"ok": True, "retry": False}}

    impression = event("ada", resolvedBidId=token, placement={"path": "/search", "position": 1})
    organic = event("ada", entity={"id": "candles", "type": "product"})
    assert sdk("reportEvent", {"impressions": [impression, organic]}) == stored
    eventually(lambda: billed(client, "lamps") == [1, 0, 0, 0])

    click = event("ada", resolvedBidId=token)
    order = event("ada", items=[{"productId": "lamp", "unitPrice": 39, "quantity": 2}])
    later = event("ada", items=[{"productId": "lamp", "unitPrice": 30, "quantity": 1}])
    for purchase in (order, order, later):
        assert sdk("reportEvent", {"clicks": [click], "purchases": [purchase]}) == stored
    eventually(lambda: client.campaign("lamps")["sales"] == 108)
    assert billed(client, "lamps") == [1, 1, 1, 0.6]


def test_the_sdk_throws_each_refusal_with_its_cause(sdk):
    banner = {"type": "banners", "slots": 1, "slotId": "top"}
    forged = {"clicks": [event("ada", resolvedBidId="forged")]}
    refusals = [
        (sdk("createAuction", {"auctions": [SEARCH]}, "wrong"), 401, "invalid_api_key", "key"),
        (sdk("reportEvent", forged, "wrong"), 401, "invalid_api_key", "key"),
        (sdk("createAuction", {"auctions": [banner]}), 400, "unsupported", "banners"),
        (sdk("reportEvent", forged), 400, "invalid_resolved_bid_id", "clicks.0.resolvedBidId"),
    ]
    for outcome, status, code, named in refusals:
        error = outcome["threw"]
        assert (error["status"], error["retry"], error["body"]["errCode"]) == (status, False, code)
        assert named in error["body"]["message"]


@contextmanager
def running_shop(example, ranker_url, timeout_ms=60_000):
    env = {"PATH": node_path(), "PORT": "0", "AUCTION_TIMEOUT_MS": str(timeout_ms)}
    env |= {"RANKER_URL": loopback(ranker_url), "ADBANDIT_RANK_KEY": RANK_KEY}
    shop = Process(["node", example / "dist/server.js"], env, example / f"{uuid.uuid4()}.log")
    try:
        yield shop
    finally:
        shop.kill()
        print(shop.output)


@pytest.fixture(scope="module")
def shop(example, server):
    with running_shop(example, server.url) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with closing(browser.new_context()) as context:
        yield context.new_page()


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("button", name="Search").click()
    expect(page.locator("h1")).to_have_text(f"Results for “{text}”")


def sponsored(page):
    return page.locator(".listing", has_text="Sponsored")


def test_a_shopper_s_search_click_and_purchase_reach_the_statement(page, shop, server, client):
    requests, home = [], "/?category=none"  # it shows no listing
    page.on("request", lambda request: requests.append(request))
    page.goto(shop.url + home)
    search(page, "Kettle")
    expect(page.locator(".listing h2")).to_have_text(KETTLES)
    expect(sponsored(page).locator("h2")).to_have_text(KETTLES[:1])
    eventually(lambda: billed(client, "kettles") == [1, 0, 0, 0])

    sponsored(page).click()
    page.get_by_role("button", name="Buy").click()
    expect(page.locator("h1")).to_have_text("Thank you")
    eventually(lambda: billed(client, "kettles") == [1, 1, 1, 0.5])
    assert client.campaign("kettles")["sales"] == 34.9

    ours = [one for one in requests if one.url.startswith(f"{shop.url}/")]
    assert {one.url for one in requests if one not in ours} == {f"{server.url}/track"}
    held = [(one.url, one.headers, one.post_data) for one in requests]
    # Chromium drops a page's bodies when it leaves the page, so they are fetched again.
    answers = [shop.http.get(url) for url in {one.url for one in ours}]
    held += [(answer.headers.raw, answer.text) for answer in answers]
    held.append(page.context.storage_state())
    assert "sendBeacon" in str(held) and "data-token" in str(held)
    assert RANK_KEY not in str(held)


def test_a_listing_counts_once_visible_and_a_json_beacon_arrives_too(page, shop, server, client):
    assert urlsplit(shop.url).port != urlsplit(server.url).port  # so they are two origins
    page.set_viewport_size({"width": 360, "height": 120})  # only the header fits
    beacons = []
    page.on("request", lambda one: one.method == "POST" and beacons.append(one))
    page.goto(f"{shop.url}/?category=outdoors")
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
    assert beacons == []

    page.set_viewport_size({"width": 360, "height": 700})
    eventually(lambda: billed(client, "tents") == [1, 0, 0, 0])
    # Unlike text, this type makes the browser ask first, and it asks with credentials.
    sponsored(page).evaluate(
        """listing => navigator.sendBeacon(document.body.dataset.trackUrl, new Blob(
            [JSON.stringify({token: listing.dataset.token, event: "click"})],
            {type: "application/json"}))"""
    )
    eventually(lambda: billed(client, "tents") == [1, 1, 0, 0.4])
    page.title()  # lets Playwright deliver its events
    types = [one.headers["content-type"] for one in beacons]
    assert types == ["text/plain;charset=UTF-8", "application/json"]


def test_what_a_user_types_stays_text(page, shop):
    text = "\"></title><img src=x> & 'more'"
    page.goto(f"{shop.url}/thanks")
    search(page, text)
    expect(page.get_by_role("searchbox")).to_have_value(text)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("hangs", [False, True])
def test_the_organic_results_are_shown_while_adbandit_is_down(example, hangs):
    with socket.socket() as ranker:
        ranker.bind(("127.0.0.1", 0))
        if hangs:
            ranker.listen()
        with running_shop(example, f"http://127.0.0.1:{ranker.getsockname()[1]}", 100) as shop:
            text = shop.http.get("/?q=kettle").raise_for_status().text
            shop.says("No sponsored listings")
    assert all(title in text for title in KETTLES)
    assert "Sponsored" not in text


def test_an_order_is_sent_again_until_it_is_stored(example):
    bodies = []

    class Recovering(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            if len(bodies) > 1:  # the first connection closes with no answer
                self.send_response(204)
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Recovering) as ranker:
        threading.Thread(target=ranker.serve_forever, daemon=True).start()
        with running_shop(example, f"http://127.0.0.1:{ranker.server_port}") as shop:
            answer = shop.http.post("/products/tent", headers={"origin": shop.url})
            assert answer.status_code == 303
            eventually(lambda: len(bodies) == 2)
        ranker.shutdown()
    assert bodies[0] == bodies[1]
    assert bodies[0]["purchases"][0]["opaqueUserId"] == answer.cookies["user"]
