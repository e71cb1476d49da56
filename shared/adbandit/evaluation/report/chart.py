"""The geometry of the page's line charts. A ranker draws them, so it uses no plotting library."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from adbandit.evaluation.report import wording
from adbandit.evaluation.report.ads import AdReport
from adbandit.evaluation.report.figures import Point
from adbandit.evaluation.report.model import Report

LEFT, RIGHT, TOP, BOTTOM = 56, 492, 12, 170
COLOURS = 10  # as in page.css
_SMOOTHING = 2  # steps to each side
_Line = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    lines: dict[str, str]
    """Each arm's SVG points."""
    levels: list[tuple[float, str]]
    times: tuple[str, str]
    band: str


def charts(report: Report) -> list[Chart]:
    sums: dict[str, Callable[[Point], tuple[float, int]]] = {
        "CTR, %": lambda point: (100 * point.clicks, point.impressions),
        "Revenue / 1,000 requests": lambda point: (1000 * point.revenue, point.requests),
    }
    found = [
        _chart(title, {name: _smooth(arm.timeline, own) for name, arm in report.arms.items()})
        for title, own in sums.items()
    ]
    return list(filter(None, found))


def of_an_ad(ad: AdReport) -> Chart | None:
    low, line, high = (
        [(one.time, 100 * min(max(one.ctr + sign * one.uncertainty, 0), 1)) for one in ad.history]
        for sign in (-1, 0, 1)
    )
    return _chart("Predicted CTR", {ad.id: line}, low + high[::-1])


def _chart(title: str, series: Mapping[str, _Line], band: _Line = ()) -> Chart | None:
    points = [point for line in series.values() for point in line]
    times = sorted({time for time, _ in points})
    if len(times) < 2:
        return None
    # An uncertain start must not flatten the rest, so the band may be cut off.
    most = max(value for _, value in points)
    most = min(max([most, *(value for _, value in band)]), 2 * most)
    step = _round_step(most / 4 or 1)
    count = max(math.ceil(most / step), 1)

    def x(time: float) -> float:
        return LEFT + (RIGHT - LEFT) * (time - times[0]) / (times[-1] - times[0])

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * min(value / (step * count), 1), 1)

    def path(line: _Line) -> str:
        return " ".join(f"{x(time):.1f},{y(value)}" for time, value in line)

    style = "%H:%M:%S UTC" if times[-1] - times[0] < 86400 else "%b %d, %H:%M UTC"
    return Chart(
        title,
        {name: path(line) for name, line in series.items()},
        [
            (y(step * i), f"{step * i / 1000:g}k" if step >= 1000 else f"{step * i:g}")
            for i in range(count + 1)
        ],
        (wording.moment(times[0], style), wording.moment(times[-1], style)),
        path(band),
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
