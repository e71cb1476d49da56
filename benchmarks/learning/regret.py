"""The default against Vowpal Wabbit's SquareCB, each on its own traffic, in the large worlds."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.regret.agents import DEFAULT
from benchmarks.regret.runs import LARGE, Bench
from benchmarks.regret.tuning import SEED

_PEER, _RESULTS = "vw-squarecb", Path("results/large")
_SHORT = {"requests": 12_000, "update_every": 1000}  # the runs that tune the peer
_TRIED = (0.03, 1000), (0.1, 1000), (0.1, 10_000), (0.5, 1000)  # step sizes and gamma_scale


def measure(requests: int | None) -> Iterator[str]:
    bench = Bench(_RESULTS / str(requests or "whole"), {}, requests=requests)
    yield "| World | Regret | Vowpal Wabbit's | Ratio | Calibration | Coverage |"
    yield "|---|---|---|---|---|---|"
    for world in LARGE:
        spec, settings = bench.spec(world), _tuned(LARGE[0])
        wait = spec.click_delay * bool(spec.late_share)
        ours = bench.result(world, DEFAULT, {}, 0)
        theirs = bench.result(world, _PEER, settings | {"wait": wait}, 0)["regret"]
        predicted, true = ours["calibration"]
        regrets = f"{ours['regret']:,.0f} | {theirs:,.0f} | {ours['regret'] / theirs:.2f}"
        yield f"| `{world}` | {regrets} | {predicted / true:.3f} | {ours['coverage']:.0%} |"


def _tuned(world: str) -> dict[str, float]:
    bench = Bench(_RESULTS / "tuning", {}, **_SHORT)
    fixed = {"decay": 0.5, "wait": 0.0}
    tried = [fixed | {"rate": rate, "amount": amount} for rate, amount in _TRIED]
    return min(tried, key=lambda one: bench.result(world, _PEER, one, SEED)["regret"])
