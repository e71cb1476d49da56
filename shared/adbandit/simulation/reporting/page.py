"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Sequence

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from adbandit.simulation.reporting.charts import BAND_SEEDS, charts, colours
from adbandit.simulation.reporting.tables import COLUMNS, Section


def render(title: str, sections: Sequence[Section]) -> str:
    own = PackageLoader("adbandit.simulation.reporting", ".")
    loader = ChoiceLoader([own, PackageLoader("adbandit.evaluation.report")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    return environment.get_template("report.html").render(
        title=title,
        sections=sections,
        charts=charts,
        colours=colours,
        columns=COLUMNS,
        band_seeds=BAND_SEEDS,
    )
