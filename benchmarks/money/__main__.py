"""`python -m benchmarks.money [PART...]`: sales, abuse, marketplace and cpu; by default, all."""

from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.money import cpu, marketplace
from benchmarks.money.shop import DAY, Shop, farm, late_sales, one_user
from benchmarks.table import Line, print_parts

_SEEDS = range(3)


def _sales() -> Iterator[Line]:
    for days in (3, 10):
        every, young = zip(*(late_sales(Shop(seed), days, 1500) for seed in _SEEDS), strict=True)
        yield Line(
            f"cvr over the truth after {days} days, worst seed", _worst(every), least=0.9, most=1.1
        )
    yield Line("the same for ads younger than the window", _worst(young), least=0.8, most=1.2)


def _abuse() -> Iterator[Line]:
    for clicks, does in ((True, "clicks it 1,000 times"), (False, "ignores it 3,000 times")):
        moves = [
            one_user(Shop(), rate, clicks, 1000 if clicks else 3000) for rate in (0.01, 0.05, 0.2)
        ]
        yield Line(f"ctr after one user {does}, over before", _worst(moves), least=0.8, most=1.2)
    for name, rows, later in (("in", 100_000, 500), ("long out of", 2000, 1000)):
        runs = [farm(partial(Shop, seed, replay_rows=rows), later, DAY) for seed in _SEEDS]
        label = f"ctr after retracting a farm {name} the memory, over a clean run's"
        yield Line(label, _worst([after for _, after in runs]), least=0.9, most=1.1)


def _worst(ratios: Sequence[float]) -> float:
    return max(ratios, key=lambda ratio: abs(ratio - 1))


if __name__ == "__main__":
    parts = {
        "sales": _sales,
        "abuse": _abuse,
        "marketplace": marketplace.measure,
        "cpu": cpu.measure,
    }
    print_parts(parts)
