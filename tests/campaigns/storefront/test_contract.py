"""The storefronts' routes against the OpenAPI document, and against the worst bodies."""

import json
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from adbandit.campaigns.storefront.products import parse_products
from adbandit.campaigns.storefront.reports import shop_events
from adbandit.core.config.service import Limits
from adbandit.core.errors import InvalidRequest
from adbandit.core.wire.orders import parse_orders
from tests.support.processes import System, eventually
from tests.support.servers import new_database

IDS, USER, KEY = ["p0", "p1", "p2"], "u", "secret"
ITEM = {"product_id": "p0", "price": 1}
ORDER = {"order_id": "o", "user_id": USER, "items": [ITEM]}
PURCHASE = {"id": "o", "opaqueUserId": USER, "items": [{"productId": "p0", "unitPrice": 1}]}
PARSERS = {
    "products": lambda body: parse_products(body, Limits()),
    "orders": lambda body: parse_orders(body, 0, Limits().events),
    "events": lambda body: shop_events(body, None, 0),
}


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("products", [{"id": "a\0"}], "no NUL"),
        ("products", [{"id": "a", "title": "\ud800"}], "Invalid JSON"),
        ("products", [{"id": "a", "price": float("nan")}], "0.price"),
        ("products", [{"id": "a", "features": {"x": "y" * 2**16}}], "limit of 65536 bytes"),
        ("orders", ORDER | {"timestamp": "0001-01-01T00:00:00Z"}, "between the years"),
        ("orders", ORDER | {"timestamp": "9999-12-31T00:00:00Z"}, "between the years"),
        ("orders", ORDER | {"items": [ITEM | {"price": 1e15, "quantity": 2}]}, "times quantity"),
        ("orders", ORDER | {"items": [ITEM] * 1001}, "at most 1000 items"),
        ("events", {"purchases": [PURCHASE | {"occurredAt": -1}]}, "0.occurredAt"),
        ("events", {"pageviews": [{"x": [0] * 250_000}]}, "limit of 250000 values"),
    ],
)
def test_a_body_beyond_a_limit_is_refused_by_name(route, body, cause):
    with pytest.raises(InvalidRequest, match=cause):
        list(PARSERS[route](json.dumps(body).encode()))


@pytest.mark.slow
def test_generated_calls_meet_the_document_and_stop_nothing(tmp_path):
    check_generated_calls(tmp_path, examples=20)


@pytest.mark.release
@pytest.mark.servers
def test_so_do_many_more_on_postgresql(tmp_path):
    with new_database() as database:
        check_generated_calls(tmp_path, examples=200, database=database)


def check_generated_calls(folder, examples, **settings):
    arms = {"default": {"model": "blr", "hash_bits": 12}}
    with closing(System(folder, arms=arms, api_key=KEY, auction="first", **settings)) as system:
        server = system.start("serve")
        server.http.headers["authorization"] = f"Bearer {KEY}"
        tokens = [token for _ in range(5) for token in promote(server, "shop", IDS)]
        document = folder / "openapi.json"
        document.write_text(json.dumps(with_known(server.http.get("/openapi.json").json(), tokens)))
        # JSON Schema cannot say that a token is genuine, so a valid-looking body may be refused.
        options = "--checks all --exclude-checks positive_data_acceptance --seed 0"
        options += f" --max-examples {examples} --include-tag storefronts --url {server.url}"
        result = subprocess.run(
            [
                *(Path(sys.executable).with_name("schemathesis"), "run", document),
                *options.split(),
                *("--suppress-health-check", "all", "--request-timeout", "60"),
                *("--header", f"Authorization: Bearer {KEY}"),
            ],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout[-12000:]
        successes = {"/orders": 202, "/track": 202, "/v2/auctions": 201, "/v2/events": 204}
        for path, status in successes.items():
            assert server.metric("adbandit_http_requests_total", path=path, status=str(status)) > 5

        send_extremes(server)
        check_nothing_stopped(server)
        for flags in ([], ["--labelled"]):
            export = system.start("export", "--out", folder / "log.parquet", *flags)
            assert export.popen.wait(300) == 0
        assert "Traceback" not in server.output


def promote(server, campaign, ids, user=USER):
    """Returns the tokens of an auction that those products win."""
    products = [{"id": id, "title": "kettle", "price": 5, "categories": ["home"]} for id in ids]
    server.http.put("/products", json=products).raise_for_status()
    fields = {"advertiser": "acme", "bid": 0.5, "products": ids}
    server.http.put(f"/campaigns/{campaign}", json=fields).raise_for_status()
    auction = {"type": "listings", "slots": 9, "products": {"ids": ids}, "opaqueUserId": user}
    (result,) = server.http.post("/v2/auctions", json={"auctions": [auction]}).json()["results"]
    assert len(result["winners"]) == len(ids)
    return [winner["resolvedBidId"] for winner in result["winners"]]


def with_known(document, tokens):
    """The same rules, but with values among the choices that the shop knows."""
    known = {
        "Beacon": {"token": tokens},
        "Interaction": {"resolvedBidId": tokens, "opaqueUserId": [USER]},
        "Purchase": {"opaqueUserId": [USER]},
        "PurchasedItem": {"productId": IDS},
        "Order": {"user_id": [USER]},
        "Item": {"product_id": IDS},
        "Product": {"id": IDS},
        "Auction": {"searchQuery": ["kettle"], "products": [{"ids": IDS}]},
        "Category": {"id": ["home"]},
    }
    for model, fields in known.items():
        properties = document["components"]["schemas"][model]["properties"]
        for name, values in fields.items():
            properties[name] = {"anyOf": [{"enum": values}, properties[name]]}
    return document


def send_extremes(server):
    """The most that is accepted, on a product that is clicked and bought."""
    user, post = "\0" * 256, server.http.post
    promote(server, "odd", ["odd"])
    features = {"\0": "\0", "big": 1e308, "whole": 10**300, "vector": [1e308, 0.5], "": []}
    odd = {"id": "odd", "title": "\ufdfa\0" * 500, "price": 1e15, "features": features}
    server.http.put("/products", json=[odd | {"categories": ["\0"]}]).raise_for_status()
    for moment in (0, time.time(), 1e11):
        auction = {"type": "listings", "slots": 500, "category": {"id": "\0"}}
        auction |= {"opaqueUserId": user, "products": {"ids": ["odd"], "qualityScores": [5e-324]}}
        (winner,) = post("/v2/auctions", json={"auctions": [auction]}).json()["results"][0][
            "winners"
        ]
        click = {"id": "\0", "occurredAt": moment, "opaqueUserId": user}
        click["resolvedBidId"] = winner["resolvedBidId"]
        post("/v2/events", json={"impressions": [click], "clicks": [click]}).raise_for_status()
        items = [{"product_id": "odd", "price": 1e6, "quantity": 1e9}, ITEM | {"product_id": "\0"}]
        order = {"user_id": user, "timestamp": moment, "items": items}
        post(
            "/orders", json=[order | {"order_id": f"\0{moment}{n}"} for n in range(1500)]
        ).raise_for_status()


def check_nothing_stopped(server):
    """The biller and the trainer both get as far as one more sale."""
    (token,) = promote(server, "last", ["last"], "buyer")
    for event in ("impression", "click"):
        server.http.post("/track", json={"token": token, "event": event}).raise_for_status()
    order = {"order_id": "last", "user_id": "buyer", "items": [{"product_id": "last", "price": 7}]}
    server.http.post("/orders", json=order).raise_for_status()
    eventually(lambda: server.http.get("/campaigns/last").json()["sales"] == 7)
    assert server.http.get("/campaigns/odd").json()["sales"] >= 1e15
    figures = partial(server.http.get, "/ad?id=last", headers={"accept": "application/json"})
    eventually(lambda: figures().json().get("conversions") == 1)
