"""The report's charts, as SVG. An agent has one colour throughout a section."""

import base64
import io
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from adbandit.simulation.reporting.tables import COLUMNS, Section

_COMMAS = FuncFormatter(lambda value, _: f"{value:,g}")
_FONT: Any = {"font.size": 11.5}  # legible at the width of a phone
BAND_SEEDS = 5
"""With fewer, 95% bands would cover the chart: two seeds give 12.7 standard errors."""


class Chart(NamedTuple):
    title: str
    figure: Figure

    @property
    @mpl.rc_context(_FONT)
    def address(self) -> str:
        svg = io.BytesIO()
        self.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def colours(section: Section) -> dict[str, str]:
    pairs = mpl.colormaps["tab20"]  # ten strong colours, each followed by a pale one
    order = [*range(0, 20, 2), *range(1, 20, 2)]
    return {name: to_hex(pairs(order[i % 20])) for i, name in enumerate(section.results["agents"])}


@mpl.rc_context(_FONT)
def charts(section: Section) -> list[Chart]:
    """Those that this world has figures for."""
    drawings: dict[str, Callable[[Section, Axes], bool]] = {
        "Regret a request": partial(_lines, "regret"),
        "Cumulative regret": partial(_lines, "cumulative_regret"),
        "CTR so far": _ctr,
        "Revenue so far, a thousand requests": partial(_lines, "revenue"),
        "Good new ads found so far": _found,
        "Calibration, in the run's second half": _calibration,
        f"{COLUMNS[section.decisive].heading} less that of {section.results['baseline']}": _paired,
        "CPU time a request: ranking, and learning (pale)": _cost,
    }
    made = []
    for title, draw in drawings.items():
        figure = Figure(figsize=(5, 3.3), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        if draw(section, axes):
            made.append(Chart(title, figure))
    return made


def _lines(
    curve: str, section: Section, axes: Axes, marker: str = "", levels: Iterable[float] = ()
) -> bool:
    drawn, most, alpha = False, 0.0, min(0.15, 0.4 / len(section.results["agents"]))
    for name, colour in colours(section).items():
        points = section.results["agents"][name]["curves"][curve]
        x, y, margin = (np.array(points[key], float) for key in ("x", "y", "margin"))
        axes.plot(x, y, color=colour, linewidth=1.4, marker=marker, markersize=3)
        # However many seeds there are, only a few may have a good new ad.
        if len(section.results["seeds"]) >= BAND_SEEDS and curve != "found":
            axes.fill_between(x, y - margin, y + margin, color=colour, alpha=alpha, linewidth=0)
        drawn |= bool(np.isfinite(y).any())
        most = np.fmax.reduce(y, initial=most)
    top = 1.15 * max([most, *levels])  # the lines set the scale, and not a band's wide start
    axes.set(xlabel="Requests", ylim=(0, top if top > 0 else None))
    axes.xaxis.set_major_formatter(_COMMAS)
    axes.locator_params(axis="x", nbins=4)
    return drawn


def _ctr(section: Section, axes: Axes) -> bool:
    figures = section.results["agents"][section.results["baseline"]]
    levels = {k: level for k in ("random", "oracle") if (level := figures[f"{k}_ctr"]) is not None}
    for name, level in levels.items():
        axes.axhline(level, color="0.4", linestyle=":", linewidth=1)
        axes.annotate(name, (1, level), xycoords=("axes fraction", "data"), ha="right", va="bottom")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _lines("ctr", section, axes, levels=levels.values())


def _found(section: Section, axes: Axes) -> bool:
    if not _lines("found", section, axes, "o"):
        return False
    axes.set(xscale="log", xlabel="Requests since their launch", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_formatter(_COMMAS)
    axes.xaxis.set_major_locator(LogLocator())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return True


def _calibration(section: Section, axes: Axes) -> bool:
    drawn = _lines("calibration", section, axes, "o")
    axes.axline((0, 0), slope=1, color="0.4", linestyle=":", linewidth=1)
    axes.set(xlabel="Predicted CTR", ylabel="True CTR", xlim=(0, None))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return drawn


def _paired(section: Section, axes: Axes) -> bool:
    others, agents = list(colours(section).items())[1:], section.results["agents"]
    baseline = np.array(agents[section.results["baseline"]]["by_seed"][section.decisive], float)
    for row, (name, colour) in enumerate(others):
        paired = agents[name]["paired"][section.decisive]
        difference, margin = np.array(list(paired.values()), float)
        axes.errorbar(difference, row, xerr=np.nan_to_num(margin), color=colour, fmt="o", capsize=3)
        seeds = np.array(agents[name]["by_seed"][section.decisive], float) - baseline
        axes.plot(seeds, np.full(len(seeds), row + 0.2), "|", color=colour)
    axes.set(xlabel="Mean, 95% interval, and each seed")
    axes.xaxis.set_major_formatter(_COMMAS)
    axes.axvline(0, color="0.4", linewidth=1)
    if "%" in COLUMNS[section.decisive].style:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    _name_rows(axes, [name for name, _ in others])
    return bool(others)


def _cost(section: Section, axes: Axes) -> bool:
    for row, (name, colour) in enumerate(colours(section).items()):
        ranking, learning = (section.results["agents"][name][k] for k in ("rank_us", "learn_us"))
        axes.barh(row, ranking, height=0.6, color=colour)
        axes.barh(row, learning, height=0.6, left=ranking, color=colour, alpha=0.35)
    axes.set(xlabel="Microseconds")
    axes.xaxis.set_major_formatter(_COMMAS)
    _name_rows(axes, list(section.results["agents"]))
    return True


def _name_rows(axes: Axes, names: list[str]) -> None:
    short = [name if len(name) < 26 else f"{name[:12]}…{name[-12:]}" for name in names]
    axes.set_yticks(range(len(names)), short, fontsize=10, parse_math=False)
    axes.locator_params(axis="x", nbins=4)
    axes.set_ylim(len(names) - 0.4, -0.6)
