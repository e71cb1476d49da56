import argparse
import multiprocessing
from pathlib import Path
from typing import Any

from benchmarks.regret import checks, tables
from benchmarks.regret.agents import ENTRANTS
from benchmarks.regret.runs import WORLDS, Bench
from benchmarks.regret.tuning import compete
from benchmarks.table import HEADER


def main() -> None:
    parser = argparse.ArgumentParser(description="Tune the rivals, play everyone, print tables.")
    parser.add_argument("--coat", type=Path, help="the Coat folder, for the world `fitted`")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--out", type=Path, default=Path("results/regret"), help="kept results")
    args = parser.parse_args()
    worlds = [world for world in WORLDS if args.coat or world != "fitted"]
    bench = Bench(args.out, args.coat)
    tasks = [(bench, world, agent, args.seeds) for agent in ENTRANTS for world in worlds]
    with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
        results = pool.starmap(compete, tasks, chunksize=1)
    runs: dict[str, dict[str, Any]] = {world: {} for world in worlds}
    for (_, world, agent, _), result in zip(tasks, results, strict=True):
        runs[world][agent] = result
    print(*tables.regrets(runs), "", *tables.ratios(runs), "", HEADER, sep="\n")
    print(*tables.targets(runs), *checks.measure(), sep="\n")


if __name__ == "__main__":
    main()
