import argparse
import multiprocessing
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.regret import checks, discovery, quick, tables
from benchmarks.regret.agents import DEFAULT, ENTRANTS, GREEDY
from benchmarks.regret.runs import FROM_DATA, WORLDS, Bench
from benchmarks.regret.tuning import compete
from benchmarks.table import HEADER


def main() -> None:
    parser = argparse.ArgumentParser(description="Tune the rivals, play everyone, print tables.")
    parser.add_argument("--data", type=Path, help="a folder with coat/, movielens/ and upworthy/")
    parser.add_argument(
        "--worlds", nargs="+", help="default: all; with --quick, those with stored peers"
    )
    parser.add_argument("--seeds", type=int, default=5, help="of the full run")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--out", type=Path, default=Path("results/regret"), help="kept results")
    parser.add_argument("--quick", action="store_true", help="only the default and its greedy twin")
    args = parser.parse_args()
    data = {world: args.data / name for world, name in FROM_DATA.items()} if args.data else {}
    worlds = args.worlds or [w for w in (*WORLDS, *data) if not args.quick or w in quick.stored()]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch) if args.quick else args.out, data)
        seeds = quick.SEEDS if args.quick else dict.fromkeys(ENTRANTS, args.seeds)
        spans = {agent: range(args.first_seed, args.first_seed + seeds[agent]) for agent in seeds}
        tasks = [(bench, world, agent, spans[agent]) for agent in seeds for world in worlds]
        with multiprocessing.get_context("spawn").Pool(args.jobs) as pool:
            results = pool.starmap(compete, tasks, chunksize=1)
    runs: dict[str, dict[str, Any]] = {world: {} for world in worlds}
    for (_, world, agent, _), result in zip(tasks, results, strict=True):
        runs[world][agent] = result
    print(*tables.regrets(runs, [DEFAULT] if args.quick else list(ENTRANTS)), "", sep="\n")
    print(*discovery.table(runs, (DEFAULT, GREEDY)), sep="\n")
    if args.quick:
        peers = () if args.first_seed else quick.over_best_peer(runs)  # stored for seeds 0 to 4
        print(*tables.ratios(runs, [GREEDY]), *peers, "", HEADER, sep="\n")
        print(*tables.calibration(runs), sep="\n")
        return
    if args.seeds == quick.SEEDS[DEFAULT] and not args.first_seed:
        quick.store(runs)
    print(*tables.ratios(runs), "", HEADER, sep="\n")
    print(*tables.targets(runs), *tables.calibration(runs), *checks.measure(), sep="\n")


if __name__ == "__main__":
    main()
