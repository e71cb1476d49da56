"""A small ad server that moves from its own ranker to adbandit in three steps.

adbandit serve --config examples/shadow_to_ab.toml --data-dir example-data
python examples/shadow_to_ab.py
adbandit report --config examples/shadow_to_ab.toml --data-dir example-data
"""

import random
import sys
import time
from collections import Counter

from adbandit import AdbanditError, Client

TOPICS = ["cars", "golf", "travel", "food"]
ADS = [{"id": f"ad-{i}", "features": {"topic": TOPICS[i % 4]}} for i in range(12)]
rng = random.Random(0)


def next_request() -> dict:
    """The present ranker puts the candidates in order, without a look at the user."""
    return {
        "user_id": f"user-{rng.randrange(100_000)}",
        "context": {"interest": rng.choice(TOPICS)},
        "candidates": rng.sample(ADS, 8),
    }


def suits(request: dict, ad_id: str) -> bool:
    topic = next(ad["features"]["topic"] for ad in ADS if ad["id"] == ad_id)
    return topic == request["context"]["interest"]


def serve(client: Client, request: dict) -> tuple[str, bool]:
    """Show the first ad, and report its click."""
    slate = client.rank(request)
    ad_id = slate.ads[0].id
    clicked = rng.random() < (0.2 if suits(request, ad_id) else 0.04)
    if clicked:
        client.feedback({"request_id": slate.request_id, "ad_id": ad_id, "event": "click"})
    return slate.arm, clicked


def wait_for(client: Client) -> None:
    """The service's first start after an install takes up to a minute."""
    while True:
        try:
            client.status()
            return
        except AdbanditError as error:
            print(f"Waiting for `adbandit serve`: {error}")
            time.sleep(2)


def main(url: str = "http://127.0.0.1:8000") -> None:
    with Client(url, timeout=5, fallback=False) as client:
        wait_for(client)
        print("1. Everyone gets the present ranker's order, and adbandit learns from it.")
        for _ in range(1500):
            serve(client, next_request() | {"arm": "control"})
        while client.status()["arms"]["adbandit"]["trained"]["impressions"] < 1400:
            time.sleep(0.5)

        print("2. Shadow calls show what it would have chosen. Nobody sees them.")
        requests = [next_request() | {"arm": "adbandit", "shadow": True} for _ in range(200)]
        good = sum(suits(request, client.rank(request).ads[0].id) for request in requests)
        print(f"   It picks an ad on the user's interest in {good} of {len(requests)} requests.")

        print("3. Without `arm`, the user's id decides: this is the A/B test.")
        outcomes = Counter(serve(client, next_request()) for _ in range(2000))
        for arm in ("control", "adbandit"):
            clicks, others = outcomes[arm, True], outcomes[arm, False]
            print(f"   {arm}: {clicks} clicks in {clicks + others} requests")


if __name__ == "__main__":
    main(*sys.argv[1:])
