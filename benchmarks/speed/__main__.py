import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import (
    biller,
    bodies,
    files,
    forgetting,
    live,
    offers,
    outcomes,
    requests,
    soak,
    trainer,
    workers,
)
from benchmarks.table import HEADER

parser = argparse.ArgumentParser(description="Print the speed table. Run it on an idle machine.")
parser.add_argument(
    "parts",
    nargs="*",
    help="requests, trainer, files, long-files, workers, live, bodies, offers, outcomes, "
    "forgetting, biller or soak; default: the first five",
)
parser.add_argument("--kafka", help="measure the trainer and the biller on this kafka:// address")
parser.add_argument("--redis", help="with --kafka: an empty redis:// database for the models")
parser.add_argument("--minutes", type=float, default=30, help="the length of the soak")
parser.add_argument("--hours", type=float, default=6, help="of clicks, for the outcome store")
parser.add_argument("--seconds", type=float, default=120, help="of traffic, for the biller")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as name:
    parts = {
        "requests": requests.measure(Path(name)),
        "trainer": trainer.measure(Path(name), args.kafka, args.redis),
        "files": files.measure(Path(name)),
        "long-files": files.measure_long(Path(name)),
        "workers": workers.measure(Path(name)),
        "live": live.measure(Path(name)),
        "bodies": bodies.measure(Path(name, "bodies")),
        "offers": offers.measure(),
        "outcomes": outcomes.measure(Path(name), args.hours),
        "forgetting": forgetting.measure(Path(name)),
        "biller": biller.measure(Path(name, "biller"), args.seconds, args.kafka),
        "soak": soak.measure(Path(name, "soak"), args.minutes),
    }
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"no part named {unknown.pop()}")
    print(HEADER)
    for part in args.parts or list(parts)[:5]:
        for line in parts[part]:
            print(line, flush=True)
