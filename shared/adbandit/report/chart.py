"""The geometry of the page's line charts. A ranker draws them, so it uses no plotting library."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from adbandit.report import wording
from adbandit.report.figures import Point
from adbandit.report.model import Report

LEFT, RIGHT, TOP, BOTTOM = 48, 492, 10, 170
_SMOOTHING = 2  # steps to each side


class Chart(NamedTuple):
    title: str
    lines: dict[str, str]
    """Each arm's SVG points."""
    levels: list[tuple[float, str]]
    times: tuple[str, str]


def charts(report: Report) -> list[Chart]:
    found = [
        _chart(report, "CTR, %", lambda point: (100 * point.clicks, point.impressions)),
        _chart(report, "Revenue / 1,000 requests", lambda p: (1000 * p.revenue, p.requests)),
    ]
    return list(filter(None, found))


def _chart(report: Report, title: str, sums: Callable[[Point], tuple[float, int]]) -> Chart | None:
    series = {name: _smooth(arm.timeline, sums) for name, arm in report.arms.items()}
    points = [point for line in series.values() for point in line]
    times = sorted({time for time, _ in points})
    if len(times) < 2:
        return None
    step = _round_step(max(value for _, value in points) / 4 or 1)
    count = max(math.ceil(max(value for _, value in points) / step), 1)

    def x(time: float) -> float:
        return LEFT + (RIGHT - LEFT) * (time - times[0]) / (times[-1] - times[0])

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * value / (step * count), 1)

    style = "%H:%M:%S UTC" if times[-1] - times[0] < 86400 else "%b %d, %H:%M UTC"
    return Chart(
        title,
        {name: " ".join(f"{x(t):.1f},{y(v)}" for t, v in line) for name, line in series.items()},
        [(y(step * i), f"{step * i:,g}") for i in range(count + 1)],
        (wording.moment(times[0], style), wording.moment(times[-1], style)),
    )


def _smooth(
    timeline: Sequence[Point], sums: Callable[[Point], tuple[float, int]]
) -> list[tuple[float, float]]:
    line = []
    for i, point in enumerate(timeline):
        near = [sums(one) for one in timeline[max(i - _SMOOTHING, 0) : i + _SMOOTHING + 1]]
        if base := sum(count for _, count in near):
            line.append((point.time, sum(total for total, _ in near) / base))
    return line


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
