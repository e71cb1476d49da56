"""The report as one HTML page that needs no other file, and a ranker's live pages."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from adbandit.evaluation.report import timelines, wording
from adbandit.evaluation.report.ads import AdReport, AdTable
from adbandit.evaluation.report.model import Report

_TEMPLATES = Environment(
    loader=PackageLoader("adbandit.evaluation.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters["grouped"] = "{:,}".format
_STYLE, _SCRIPT = ["page.css"], ["live.js", "campaigns/forms.js"]


def render(report: Report | None, service: Mapping[str, str] | None = None) -> str:
    """With a `service`'s figures the page is live; with no report, it asks for the API key."""
    live = service is not None
    return frame(
        "figures.html" if report else None, live, trial=live, report=report, service=service
    )


def render_ads(table: AdTable | None, query: str, arm: str) -> str:
    title, search = f"Ads: {query}" if query else "Ads", {"query": query, "arm": arm}
    return frame("ads.html" if table else None, title=title, search=search, table=table)


def render_ad(ad: AdReport | None, ad_id: str, arms: Sequence[str]) -> str:
    return frame("ad.html" if ad else None, title=f"Ad {ad_id}", ad=ad, arms=arms)


def render_problem(problem: str) -> str:
    return frame("problem.html", problem=problem)


def frame(content: str | None, live: bool = True, **values: object) -> str:
    """A page around the template `content`; with none, it asks for the API key.

    `above` and `editor` name templates that stay when the figures cannot be read.
    A page that is `still` is not fetched again once it has been shown.
    """
    unset = dict.fromkeys(["search", "trial", "title", "above", "editor", "still"])
    return _TEMPLATES.get_template("page.html").render(
        unset | values,
        content=content,
        live=live,
        wording=wording,
        timelines=timelines,
        style=_asset(*_STYLE),
        script=_asset(*_SCRIPT),
        policy=_policy(),
    )


@cache
def _asset(*names: str) -> str:
    folder = files("adbandit.evaluation.report") / "templates"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


@cache
def _policy() -> str:
    """The browser runs only the page's own script and style, and talks only to the ranker."""
    style, script = (
        base64.b64encode(hashlib.sha256(_asset(*names).encode()).digest()).decode()
        for names in (_STYLE, _SCRIPT)
    )
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; "
        "connect-src 'self'; form-action 'self'; img-src data:"
    )
