"""`adbandit simulate`: agents against a world, offline."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adbandit.core.errors import ConfigError
from adbandit_services.cli.world_options import Data, Keys, check_click_files, parse_keys

if TYPE_CHECKING:
    from adbandit.simulation.reporting.tables import Section
    from adbandit.simulation.study import Experiment

_WORLD = "turnover"
_AGENTS = "wide-deep:greedy,hybrid:ucb,hybrid-bayes:ucb,random"


def simulate(
    world: Annotated[
        str | None, typer.Option(help=f"A built-in world or a TOML file. [default: {_WORLD}]")
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option(help=f"model:policy, ...; the first is the baseline. [default: {_AGENTS}]"),
    ] = None,
    seeds: Annotated[str, typer.Option(help="How many, or which: 5, 10-14 or 3,7.")] = "5",
    out: Annotated[Path, typer.Option(help="For report.html and results.json.")] = Path("results"),
    requests: Annotated[int | None, typer.Option(min=1, help="The length of each run.")] = None,
    data: Data = None,
    keys: Keys = None,
    preset: Annotated[
        str | None, typer.Option(help="Hyperparameters: guo, guo-online or antonelli.")
    ] = None,
    paper: Annotated[
        str | None, typer.Option(help="Run the experiments of guo or antonelli on --data.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="With --paper: at its length.")] = False,
    jobs: Annotated[int, typer.Option(min=0, help="Processes; 0 is one for each core.")] = 0,
) -> None:
    """Compare agents offline, in a world that knows the true click rates."""
    chosen = _seeds(seeds)
    overrides = parse_keys(keys) | ({"requests": requests} if requests else {})
    data = Path(str(overrides.pop("data"))) if "data" in overrides else data
    if paper and (world or preset):
        raise ConfigError("--paper chooses the world and the preset itself")
    if full and not paper:
        raise ConfigError("--full goes with --paper; --requests sets the length of other runs")

    from adbandit.simulation.agents import agent_factory
    from adbandit.simulation.study import plain_experiment, save
    from adbandit.simulation.worlds import load_world

    if paper is None:
        spec = load_world(world or _WORLD, data=data, **overrides)
        factories = {name: agent_factory(name, preset) for name in _names(agents or [_AGENTS])}
        experiments = [plain_experiment(world or _WORLD, spec, factories)]
    else:
        experiments = _of_paper(paper.lower(), data, full, overrides, agents)
    if out.is_file():
        raise ConfigError(f"--out names a folder for two files, and {out} is a file")
    check_click_files(experiment.world for experiment in experiments)
    out.mkdir(parents=True, exist_ok=True)
    title, sections = f"adbandit simulate{f': {paper.title()}' if paper else ''}", []
    for experiment in experiments:
        sections.append(_run(experiment, chosen, jobs))
        _print(sections[-1])
    save(title, sections, out, nested=paper is not None)
    typer.echo(f"Wrote {out / 'report.html'} and {out / 'results.json'}")


def _of_paper(
    paper: str, data: Path | None, full: bool, keys: dict[str, object], agents: list[str] | None
) -> list["Experiment"]:
    from adbandit.simulation.papers import PAPERS

    if paper not in PAPERS:
        raise ConfigError(f"--paper is {' or '.join(PAPERS)}")
    experiments = PAPERS[paper](data, full, keys)
    for name in (names := _names(agents) if agents else []):
        if not any(experiment.only([name]).agents for experiment in experiments):
            raise ConfigError(f"--paper {paper} runs no agent {name}")
    kept = [experiment.only(names) for experiment in experiments] if names else experiments
    return [experiment for experiment in kept if experiment.agents]


def _names(lists: list[str]) -> list[str]:
    if names := " ".join(lists).replace(",", " ").split():
        return names
    raise ConfigError("--agents names no agent")


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    try:
        for part in filter(None, text.split(",")):
            first, dash, last = part.partition("-")
            seeds += range(int(first), int(last if dash else first) + 1)
        seeds = list(range(seeds[0])) if text.strip().isdecimal() else seeds
    except (ValueError, OverflowError):
        seeds = []
    if not seeds:
        raise ConfigError(f"--seeds is a count (5), a range (10-14) or a list (3,7), not {text!r}")
    return list(dict.fromkeys(seeds))


def _run(experiment: "Experiment", seeds: list[int], jobs: int) -> "Section":
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

    console, total = Console(stderr=True, markup=False), len(seeds) * len(experiment.agents)
    if not console.is_terminal:
        console.print(f"{experiment.title}: {total} runs")
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(escape(experiment.title), total=total)
        return experiment.run(seeds, jobs, lambda: bar.advance(task))


def _print(section: "Section") -> None:
    """As Markdown, which reads well in a terminal and can be pasted."""
    from rich import box
    from rich.console import Console

    from adbandit.evaluation.report.terminal import as_rich

    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    seeds = ", ".join(map(str, section.results["seeds"]))
    console.print(f"{section.title}: means ± 95% intervals; seeds {seeds}\n{section.note}".strip())
    for table in (section.table(), section.paired()):
        if table.rows:
            console.print(as_rich(table, box.MARKDOWN))
