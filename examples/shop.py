"""An invented online shop with one ad slot, for trying the manual's examples.

python examples/shop.py log > clicks.csv    # last month's click log
python examples/shop.py traffic 1000        # page views, sent to a running ranker

Shoppers click far more often on ads for the section that they are browsing. The shop's present
ranker does not know that: it favours high bids.
"""

import argparse
import csv
import math
import random
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta

from adbandit import Client

CATEGORIES = ["shoes", "garden", "toys", "books"]
ADS = [
    {
        "id": f"ad-{n + 1}",
        "bid": round(0.3 + 0.02 * n, 2),
        "features": {"category": CATEGORIES[n % 4], "size": "wide" if n % 3 == 0 else "square"},
    }
    for n in range(12)
]
BIDS = [ad["bid"] for ad in ADS]


def next_context(rng: random.Random) -> dict:
    return {
        "section": rng.choice(CATEGORIES),
        "device": rng.choice(["ios", "android", "web"]),
        "age": rng.randrange(18, 80),
    }


def present_choice(rng: random.Random) -> dict:
    """The shop's own ranker draws an ad, with a probability in proportion to its bid."""
    return rng.choices(ADS, BIDS)[0]


def is_clicked(rng: random.Random, context: dict, ad: dict) -> bool:
    """The truth that adbandit has to learn."""
    logit = -3.6 + 0.01 * (context["age"] - 50) + 0.3 * (context["device"] != "web")
    logit += 2.0 * (ad["features"]["category"] == context["section"])
    logit += 0.3 * (ad["features"]["size"] == "wide")
    return rng.random() < 1 / (1 + math.exp(-logit))


def write_log(rows: int = 20_000) -> None:
    """One row for each impression of 30 days. It is the same file every time."""
    rng, out = random.Random(0), csv.writer(sys.stdout, lineterminator="\n")
    start, step = datetime(2025, 6, 1, tzinfo=UTC), timedelta(days=30) / rows
    out.writerow(
        ["time", "creative", "category", "size", "section", "device", "age", "propensity", "click"]
    )
    for n in range(rows):
        context, ad = next_context(rng), present_choice(rng)
        time = (start + n * step).strftime("%Y-%m-%dT%H:%M:%SZ")
        outcome = round(ad["bid"] / sum(BIDS), 5), int(is_clicked(rng, context, ad))
        out.writerow([time, ad["id"], *ad["features"].values(), *context.values(), *outcome])


def send_traffic(views: int, url: str) -> None:
    """What a real ad server does: rank, show the first ad, and report its click."""
    rng, shown, clicks = random.Random(views), Counter(), Counter()
    with Client(url, timeout=5, fallback=False) as client:
        for _ in range(views):
            context, first = next_context(rng), present_choice(rng)
            candidates = [first, *(ad for ad in ADS if ad is not first)]
            user = f"user-{rng.randrange(100_000)}"
            slate = client.rank({"user_id": user, "context": context, "candidates": candidates})
            ad = next(ad for ad in ADS if ad["id"] == slate.ads[0].id)
            shown[slate.arm] += 1
            if is_clicked(rng, context, ad):
                clicks[slate.arm] += 1
                click = {"request_id": slate.request_id, "ad_id": ad["id"], "event": "click"}
                client.feedback(click | {"price": ad["bid"]})  # this shop charges the whole bid
    for arm, count in shown.most_common():
        print(f"{arm}: {clicks[arm]} clicks in {count} page views")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("log", help="print last month's click log, as CSV")
    traffic = commands.add_parser("traffic", help="send page views to a running ranker")
    traffic.add_argument("views", type=int)
    traffic.add_argument("url", nargs="?", default="http://127.0.0.1:8000")
    args = parser.parse_args()
    if args.command == "log":
        write_log()
    else:
        send_traffic(args.views, args.url)


if __name__ == "__main__":
    main()
