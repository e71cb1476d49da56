"""`adbandit demo`: the whole system, with simulated A/B traffic."""

import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from adbandit.core.errors import AdbanditError, Unavailable
from adbandit_services.cli.supervisor import Child, Supervisor
from adbandit_services.cli.world_options import parse_seconds

ARMS = {
    "control": ("wide-deep", "greedy", "never explores"),
    "hybrid": ("hybrid", "ucb", "explores with dropout heads, as in Guo et al."),
    "default": ("hybrid-bayes", "ucb", "also knows which ads it knows little about"),
}
_CONFIG = '[trainer]\npublish_every = "2s"\nclick_window = "20s"\ndevice = "cpu"\n' + "".join(
    f'[arms.{name}]\nmodel = "{model}"\npolicy = "{policy}"\n'
    for name, (model, policy, _) in ARMS.items()
)
_NEXT = """
What to try next (in a clone, the command is .venv/bin/adbandit):
  adbandit serve                      rank your own ads; see docs/integrate.md
  adbandit train clicks.csv           start from your own click log; see docs/warm-start.md
  adbandit simulate --world turnover  compare models where clicks are rarer; see docs/simulate.md"""


def demo(
    duration: Annotated[str, typer.Option(help="How long the traffic lasts.")] = "90s",
) -> None:
    """Start a ranker and a trainer, and play a simulated A/B test against them."""
    seconds = parse_seconds(duration)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="adbandit-demo-") as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
        Path(folder, "services.log").open("ab") as log,
        Supervisor() as supervisor,
    ):
        flags, env = _prepare(Path(folder))
        port, number = listener.getsockname()[1], listener.fileno()
        ranker = ["ranker", *flags, f"--socket={number}"]
        supervisor.start(Child("ranker", ranker, False, env, log, [number]))
        supervisor.start(Child("trainer", ["trainer", *flags, "--no-listen"], False, env, log))
        listener.close()  # the ranker has it now; should that die, calls fail and do not hang
        _introduce(url := f"http://127.0.0.1:{port}", seconds)

        from adbandit.simulation.worlds import load_world
        from adbandit_services.simulator.traffic import Plan, run_traffic

        plan = Plan(load_world("demo"), seconds=seconds)
        board = run_traffic(url, None, plan, lambda: _check(supervisor, Path(log.name)))
        if board.requests and not any(arm.version for arm in board.arms.values()):
            typer.echo(f"No model was published in that time. {_ending(Path(log.name))}")
        _tell_verdict(url)
        typer.echo(_NEXT)


def _prepare(folder: Path) -> tuple[list[str], dict[str, str]]:
    (folder / "demo.toml").write_text(_CONFIG)
    (folder / "metrics").mkdir()
    # The user's settings may name a real Kafka or Redis, which made-up traffic must never reach.
    env = {name: "" for name in os.environ if name.startswith("ADBANDIT_")}
    env["PROMETHEUS_MULTIPROC_DIR"] = str(folder / "metrics")
    return [f"--config={folder / 'demo.toml'}", f"--data-dir={folder / 'data'}"], env


def _introduce(url: str, seconds: float) -> None:
    typer.echo(f"Three arms learn from nothing for {seconds:.0f} seconds, while ads come and go:")
    for name, (model, policy, about) in ARMS.items():
        typer.echo(f"  {name:<8} {f'{model}:{policy}':<17} {about}")
    typer.echo(f"Watch at {url}/ (the API is at {url}/docs). Ctrl-C stops everything.")


def _tell_verdict(url: str) -> None:
    from adbandit import Client

    with suppress(Unavailable), Client(url, timeout=10) as client:
        if report := client.status().get("experiment"):
            typer.echo(f"From the clicks alone, as on real traffic: {report['verdict']}")
            if report["outcome"] == "decided":
                typer.echo("This world is made for a quick verdict. Real lifts are smaller.")
            else:
                typer.echo("A verdict takes about 10,000 requests: try a longer --duration.")


def _check(supervisor: Supervisor, log: Path) -> None:
    for child in supervisor.children:
        if child.process.poll() is not None:
            raise AdbanditError(f"the {child.name} has stopped. {_ending(log)}")


def _ending(log: Path) -> str:
    return "\n".join(["The log ends:", *log.read_text(errors="replace").splitlines()[-15:]])
