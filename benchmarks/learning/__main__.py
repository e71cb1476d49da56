import argparse
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.learning import batching, curve, live, regret, returning
from benchmarks.table import HEADER


def main() -> None:
    parser = argparse.ArgumentParser(description="Whether the model gets better with traffic.")
    parser.add_argument("part", choices=["curve", "batching", "returning", "regret", "live"])
    parser.add_argument("--world", default="large", help="one that never changes, as `matching`")
    parser.add_argument("--impressions", type=int, default=10_000_000, help="of the curve")
    parser.add_argument("--requests", type=int, help="of batching (200,000) or regret")
    parser.add_argument("--minutes", type=float, default=60, help="of the live run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        folder = Path(scratch)
        lines = {
            "curve": curve.measure(folder, args.world, args.impressions),
            "batching": batching.measure(folder, args.world, args.requests or 200_000),
            "returning": returning.measure(),
            "regret": regret.measure(args.requests),
            "live": live.measure(folder, args.world, args.minutes),
        }
        if args.part in ("batching", "returning"):
            print(HEADER)
        for line in lines[args.part]:
            print(line, flush=True)


if __name__ == "__main__":
    main()
