"""The charts of `report.html`. An agent has one colour throughout a section."""

import math
from collections.abc import Callable, Iterable, Mapping

from adbandit.evaluation.report.chart import Axis, Chart, Shape, round_axis, short
from adbandit.simulation.reporting.tables import COLUMNS, Section

BAND_SEEDS = 5
"""With fewer, 95% bands would cover the chart: two seeds give 12.7 standard errors."""
_COLOURS = 20  # as in report.html


def colours(section: Section) -> dict[str, int]:
    return {name: i % _COLOURS for i, name in enumerate(section.results["agents"])}


def charts(section: Section) -> list[Chart]:
    """Those that this world has figures for."""
    baseline = section.results["agents"][section.results["baseline"]]
    levels = {name: baseline[f"{name}_ctr"] for name in ("random", "oracle")}
    made = [
        _over_time("Regret a request", _curves(section, "regret")),
        _over_time("Cumulative regret", _curves(section, "cumulative_regret")),
        _over_time("CTR so far", _curves(section, "ctr"), _percent, levels),
        _over_time("Revenue so far, a thousand requests", _curves(section, "revenue")),
        _found(section),
        _calibration(section),
        _paired(section),
        _cost(section),
    ]
    return [chart for chart in made if any(shape.kind != "guide" for shape in chart.shapes)]


def _percent(value: float) -> str:
    return f"{100 * value:g}%"


def _curves(section: Section, name: str, bands: bool = True, dots: bool = False) -> list[Shape]:
    shapes = []
    for agent, colour in colours(section).items():
        curve = section.results["agents"][agent]["curves"][name]
        points = list(zip(curve["x"], curve["y"], curve["margin"], strict=True))
        if bands and len(section.results["seeds"]) >= BAND_SEEDS:
            known = [point for point in points if None not in point]
            low, high = ([(x, y + sign * margin) for x, y, margin in known] for sign in (-1, 1))
            shapes.append(Shape("band", low + high[::-1], colour))
        line = [(x, y) for x, y, _ in points if None not in (x, y)]
        shapes += [Shape("line", line, colour), Shape("dots", line if dots else [], colour)]
    return [shape for shape in shapes if shape.points]


def _values(shapes: Iterable[Shape], axis: int) -> list[float]:
    """Those that set an axis. A band's wide start must not."""
    return [point[axis] for shape in shapes if shape.kind != "band" for point in shape.points]


def _over_time(
    title: str,
    shapes: list[Shape],
    label: Callable[[float], str] = short,
    levels: Mapping[str, float | None] = {},
) -> Chart:
    x = round_axis(_values(shapes, 0), steps=5)
    for name, level in levels.items():
        if level is not None:
            shapes.append(Shape("guide", [(x.start, level), (x.end, level)], label=name))
    return Chart(title, x, round_axis(_values(shapes, 1), label), shapes, "Requests")


def _found(section: Section) -> Chart:
    # However many seeds there are, only a few may have a good new ad, so it has no bands.
    shapes = [
        shape._replace(points=[(math.log10(age), share) for age, share in shape.points])
        for shape in _curves(section, "found", bands=False, dots=True)
    ]
    x = Axis(1, 4.5, {power: short(10**power) for power in range(1, 5)})
    y = round_axis([1], _percent)
    return Chart("Good new ads found so far", x, y, shapes, "Requests since their launch")


def _calibration(section: Section) -> Chart:
    shapes = _curves(section, "calibration", dots=True)
    x, y = (round_axis(_values(shapes, axis), _percent) for axis in (0, 1))
    reach = min(x.end, y.end)
    shapes.append(Shape("guide", [(0, 0), (reach, reach)]))
    return Chart(
        "Calibration, in the run's second half", x, y, shapes, "True against predicted CTR"
    )


def _paired(section: Section) -> Chart:
    figure = section.decisive
    agents = section.results["agents"]
    baseline = section.results["baseline"]
    others = {name: colour for name, colour in colours(section).items() if name != baseline}
    shapes = [Shape("guide", [(0, -1), (0, len(others))])]
    for row, (name, colour) in enumerate(others.items()):
        mean, margin = (agents[name]["paired"][figure][key] for key in ("difference", "margin"))
        if mean is None:
            continue
        pairs = zip(
            agents[name]["by_seed"][figure], agents[baseline]["by_seed"][figure], strict=True
        )
        seeds = [(own - other, row + 0.25) for own, other in pairs if None not in (own, other)]
        interval = [(mean + sign * (margin or 0), row) for sign in (-1, 1)]
        shapes += [Shape("line", interval, colour), Shape("dots", [(mean, row)], colour)]
        shapes.append(Shape("dots", seeds, colour, pale=True))
    covered = _values(shapes, 0)
    room = max(map(abs, covered)) / 20 or 1  # so that neither 0 nor an interval ends on the edge
    label = _percent if "%" in COLUMNS[figure].style else short
    x = round_axis([min(covered) - room, max(covered) + room], label)
    title = f"{COLUMNS[figure].heading} less that of {baseline}"
    return _by_agent(title, x, others, shapes, "Mean, 95% interval, and each seed (pale)")


def _cost(section: Section) -> Chart:
    shapes = []
    for row, (name, colour) in enumerate(colours(section).items()):
        ranking, learning = (section.results["agents"][name][k] for k in ("rank_us", "learn_us"))
        shapes.append(Shape("bar", [(0, row), (ranking, row)], colour))
        shapes.append(Shape("bar", [(ranking, row), (ranking + learning, row)], colour, pale=True))
    title = "CPU time a request: ranking, and learning (pale)"
    return _by_agent(
        title, round_axis(_values(shapes, 0)), colours(section), shapes, "Microseconds"
    )


def _by_agent(
    title: str, x: Axis, agents: Iterable[str], shapes: list[Shape], x_name: str
) -> Chart:
    """With a row for each, from the top down."""
    names = [name if len(name) < 22 else f"{name[:10]}…{name[-10:]}" for name in agents]
    y = Axis(len(names) - 0.4, -0.6, dict(enumerate(names)))
    return Chart(title, x, y, shapes, x_name, left=185, bottom=max(170, 20 * len(names)))
