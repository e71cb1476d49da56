"""The table that a benchmark prints."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from threadpoolctl import threadpool_limits

HEADER = "| Measure | Figure | Target | |\n|---|---|---|---|"


class Line(NamedTuple):
    measure: str
    figure: float
    unit: str = ""
    most: float | None = None
    least: float | None = None

    def __str__(self) -> str:
        limits = {"at least": self.least, "at most": self.most}
        target = ", ".join(f"{word} {_number(limit)}" for word, limit in limits.items() if limit)
        met = (self.least or -math.inf) <= self.figure <= (self.most or math.inf)
        verdict = target and ("met" if met else "**missed**")
        return f"| {self.measure} | {_number(self.figure)}{self.unit} | {target} | {verdict} |"


def print_parts(parts: Mapping[str, Callable[[], Iterable[Line]]]) -> None:
    """The table of the parts that the command line names, or of all."""
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"no part named {unknown.pop()}; there are {', '.join(parts)}")
    print(HEADER)
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            for line in parts[part]():
                print(line, flush=True)


def _number(value: float) -> str:
    return (
        f"{value:,.0f}"
        if abs(value) >= 100
        else f"{value:.4g}"
        if 0.99 < value < 1.01
        else f"{value:.3g}"
    )
