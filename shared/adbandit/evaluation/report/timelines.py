"""The report's charts: each arm's figures, and one ad's predicted rate, over time."""

from collections.abc import Callable, Sequence

from adbandit.evaluation.report import wording
from adbandit.evaluation.report.ads import AdReport
from adbandit.evaluation.report.chart import Axis, Chart, Points, Shape, round_axis
from adbandit.evaluation.report.figures import Point
from adbandit.evaluation.report.model import Report

COLOURS, _BLUE = 10, 2  # as in page.css
_SMOOTHING = 2  # steps to each side


def of_arms(report: Report) -> list[Chart]:
    rates: dict[str, Callable[[Point], tuple[float, int]]] = {
        "CTR, %": lambda point: (100 * point.clicks, point.impressions),
        "Revenue / 1,000 requests": lambda point: (1000 * point.revenue, point.requests),
    }
    charts = []
    for title, sums in rates.items():
        lines = [_smooth(arm.timeline, sums) for arm in report.arms.values()]
        charts.append(
            _chart(title, [Shape("line", one, i % COLOURS) for i, one in enumerate(lines)])
        )
    return list(filter(None, charts))


def of_an_ad(ad: AdReport) -> Chart | None:
    low, line, high = (
        [(one.time, 100 * min(max(one.ctr + sign * one.uncertainty, 0), 1)) for one in ad.history]
        for sign in (-1, 0, 1)
    )
    band = Shape("band", low + high[::-1], _BLUE)
    return _chart("Predicted CTR", [band, Shape("line", line, _BLUE)])


def _chart(title: str, shapes: list[Shape]) -> Chart | None:
    points = [point for shape in shapes if shape.kind == "line" for point in shape.points]
    times = sorted({time for time, _ in points})
    if len(times) < 2:
        return None
    # An uncertain start must not flatten the rest, so a band may be cut off.
    highest = max(value for shape in shapes for _, value in shape.points)
    top = min(highest, 2 * max(value for _, value in points))
    first, last = times[0], times[-1]
    style = "%H:%M:%S UTC" if last - first < 86400 else "%b %d, %H:%M UTC"
    ticks = {time: wording.moment(time, style) for time in (first, last)}
    return Chart(title, Axis(first, last, ticks), round_axis([top]), shapes)


def _smooth(timeline: Sequence[Point], sums: Callable[[Point], tuple[float, int]]) -> Points:
    line = []
    for i, point in enumerate(timeline):
        near = [sums(one) for one in timeline[max(i - _SMOOTHING, 0) : i + _SMOOTHING + 1]]
        if base := sum(count for _, count in near):
            line.append((point.time, sum(total for total, _ in near) / base))
    return line
