"""Orders against a plain SQL join of the same events, through kills of trainer and biller."""

import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import cycle

import numpy as np
import pytest

from adbandit import Client
from tests.support.orders import sales_by_impression
from tests.support.processes import System, eventually
from tests.support.servers import BACK_ENDS, back_end, new_database

pytestmark = pytest.mark.release
ARMS = {"default": {"model": "blr", "hash_bits": 12}}
CAMPAIGNS, PRODUCTS, WINDOW = "abc", 12, 7 * 86400


@pytest.fixture(params=BACK_ENDS)
def system(request, tmp_path):
    with ExitStack() as stack:
        values = stack.enter_context(back_end(request.param))
        if values:
            values["database"] = stack.enter_context(new_database())
        yield stack.enter_context(closing(System(tmp_path, arms=ARMS, **values)))


def shopping(ranker, rng, steps):
    """Holds the auctions. Returns each winner's campaign, and the clicks and orders to report."""
    campaigns, clicks, orders = {}, [], []
    for step in range(steps):
        user, product = f"u{rng.integers(15)}", f"p{rng.integers(PRODUCTS)}"
        if rng.random() < 0.4:
            items = [{"product_id": product, "price": int(rng.integers(1, 50)), "quantity": 2}]
            named = {"order_id": f"o{step}", "user_id": user}
            orders.append(named | {"timestamp": time.time(), "items": items})
            continue
        auction = {"type": "listings", "slots": 1, "products": {"ids": [product]}}
        answer = ranker.http.post("/v2/auctions", json={"auctions": [auction]}).json()
        (winner,) = answer["results"][0]["winners"]
        campaigns[token := winner["resolvedBidId"]] = winner["campaignId"]
        clicks.append((token, user, product, time.time()))
        report(ranker, "impressions", clicks[-1])
    return campaigns, clicks, orders


def report(ranker, kind, click):
    token, user, _, when = click
    event = {"id": token[:20], "occurredAt": when, "opaqueUserId": user, "resolvedBidId": token}
    ranker.http.post("/v2/events", json={kind: [event]}).raise_for_status()


def versions_of(trainer):
    """Each comes with a checkpoint, also one that is held back after such a flood of clicks."""
    return trainer.output.count(" version ")


def test_sales_equal_a_sql_join(system):
    rng, ranker = np.random.default_rng(0), system.start("ranker")
    with Client(ranker.url, timeout=60) as client:
        client.put_products([{"id": f"p{i}"} for i in range(PRODUCTS)])
        for first, name in enumerate(CAMPAIGNS):
            products = [f"p{i}" for i in range(first, PRODUCTS, len(CAMPAIGNS))]
            client.put_campaign(name, {"advertiser": name, "bid": 1, "products": products})
        running = {name: system.start(name, "--no-listen") for name in ("trainer", "biller")}
        campaigns, clicks, orders = shopping(ranker, rng, 900)
        # Shuffled, with a third of them twice.
        events = [*clicks, *orders]
        order = rng.permutation([*range(len(events)), *range(0, len(events), 3)])
        ranker.wait_trained(len(clicks), 0)
        for part, victim in zip(np.array_split(order, 4), cycle(running), strict=False):
            versions, billed = versions_of(running["trainer"]), client.statement()
            for i, event in enumerate(events[place] for place in part):
                client.order(event) if isinstance(event, dict) else report(ranker, "clicks", event)
                if i == len(part) // 2:  # so that each kill comes between two of its commits
                    eventually(lambda old=versions: versions_of(running["trainer"]) > old)
                    eventually(lambda old=billed: client.statement() != old)
            running[victim].kill()
            running[victim] = system.start(victim, "--no-listen")

        truth, sales = sales_by_impression(clicks, orders, WINDOW), Counter()
        for token, value in truth.items():
            sales[campaigns[token]] += value

        def found():
            arm = ranker.http.get("/status").json()["experiment"]["arms"]["default"]
            value = round(arm["value_per_thousand"] * arm["requests"] / 1000, 6)
            billed = {name: client.campaign(name) for name in CAMPAIGNS}
            return (
                {name: one["sales"] for name, one in billed.items()},
                sum(one["conversions"] for one in billed.values()),
                (arm["conversions"], value),
            )

        expected = sales, len(truth), (len(truth), sum(truth.values()))
        with suppress(AssertionError):
            eventually(lambda: found() == expected)
        assert found() == expected and len(truth) > 100
