"""The geometry of a chart, which the macro in `templates/plot.html` draws as SVG.

Rankers draw charts too, and must start quickly, so no plotting library is used.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

Points: TypeAlias = Sequence[tuple[float, float]]
_TOP, _RIGHT = 12, 492  # in a picture that is 500 wide


class Axis(NamedTuple):
    start: float
    end: float
    ticks: Mapping[float, str]

    def share(self, value: float) -> float:
        """How far along the axis it lies. What lies beyond is drawn at the edge."""
        return min(max((value - self.start) / (self.end - self.start), 0), 1)


class Shape(NamedTuple):
    kind: Literal["line", "band", "dots", "bar", "guide"]
    points: Points
    colour: int = 0
    """The page's style sheet has a class for each: c0, c1 and so on."""
    pale: bool = False
    label: str = ""


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    shapes: Sequence[Shape]
    x_name: str = ""
    left: int = 56
    bottom: int = 170

    def across(self, value: float) -> float:
        return round(self.left + (_RIGHT - self.left) * self.x.share(value), 1)

    def down(self, value: float) -> float:
        return round(self.bottom - (self.bottom - _TOP) * self.y.share(value), 1)

    def path(self, points: Points) -> str:
        return " ".join(f"{self.across(x)},{self.down(y)}" for x, y in points)


def short(value: float) -> str:
    return f"{value / 1000:g}k" if abs(value) >= 1000 else f"{value:g}"


def round_axis(
    values: Iterable[float], label: Callable[[float], str] = short, steps: int = 4
) -> Axis:
    """It covers 0 and these values, in about so many round steps."""
    covered = [0, *values]
    least = (max(covered) - min(covered)) / steps or 1
    power = 10.0 ** math.floor(math.log10(least))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    first = math.floor(min(covered) / step)
    last = max(math.ceil(max(covered) / step), first + 1)
    ticks = {step * i: label(step * i) for i in range(first, last + 1)}
    return Axis(step * first, step * last, ticks)
