"""Run the Locust scenario for a set time, by default against an `adbandit serve` of its own."""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.speed.servers import serving

parser = argparse.ArgumentParser(prog="python -m loadtest", description=__doc__)
parser.add_argument("--url", help="a ranker to test; it will learn from this made-up traffic")
parser.add_argument("--users", type=int, default=20, help="each sends ten requests a second")
parser.add_argument("--seconds", type=int, default=60)
parser.add_argument("--report", type=Path, default=Path("results/loadtest.html"))
args = parser.parse_args()

with ExitStack() as stack:
    if not (url := args.url):
        env = os.environ | {"ADBANDIT_TRAINER__PORT": "0"}
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        command = ["adbandit_services", "serve", "--data-dir", folder, "--port"]
        url = f"http://127.0.0.1:{stack.enter_context(serving(command, env)).port}"
    args.report.parent.mkdir(parents=True, exist_ok=True)
    options = {
        "locustfile": Path(__file__).with_name("locustfile.py"),
        "host": url,
        "users": args.users,
        "spawn-rate": max(args.users // 5, 1),
        "run-time": args.seconds,
        "html": args.report,
    }
    # In a process of its own, since importing Locust patches the standard library.
    flags = [f"--{name}={value}" for name, value in options.items()]
    locust = subprocess.run(
        [sys.executable, "-m", "locust", "--headless", "--only-summary", *flags]
    )
print(f"The report is {args.report}")
sys.exit(locust.returncode)
