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
_TRAINER = '[trainer]\npublish_every = "2s"\nclick_window = "20s"\ndevice = "cpu"\n'
_ARMS_CONFIG = "".join(
    f'[arms.{name}]\nmodel = "{model}"\npolicy = "{policy}"\n'
    for name, (model, policy, _) in ARMS.items()
)
_NEXT = """
What to try next (in a clone, the command is .venv/bin/adbandit):
  adbandit demo --campaigns           budgets, pacing and bills
  adbandit serve                      rank your own ads; see docs/integrate.md
  adbandit train clicks.csv           start from your own click log; see docs/warm-start.md
  adbandit simulate --world turnover  compare models where clicks are rarer; see docs/simulate.md"""
_NEXT_WITH_CAMPAIGNS = """
What to try next (in a clone, the command is .venv/bin/adbandit):
  adbandit serve       run your own campaigns; see docs/campaigns.md
  adbandit statement   print their bills; see docs/billing.md"""
_CAMPAIGNS_RATE = 200.0  # requests a second


def demo(
    duration: Annotated[str, typer.Option(help="How long the traffic lasts.")] = "90s",
    campaigns: Annotated[
        bool, typer.Option("--campaigns", help="Play sellers with budgets instead, and bill them.")
    ] = False,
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
        flags, env = _prepare(Path(folder), _TRAINER if campaigns else _TRAINER + _ARMS_CONFIG)
        port, number = listener.getsockname()[1], listener.fileno()
        ranker = ["ranker", *flags, f"--socket={number}"]
        supervisor.start(Child("ranker", ranker, False, env, log, [number]))
        supervisor.start(Child("trainer", ["trainer", *flags, "--no-listen"], False, env, log))
        if campaigns:
            supervisor.start(Child("biller", ["biller", *flags, "--no-listen"], False, env, log))
        listener.close()  # the ranker has it now; should that die, calls fail and do not hang
        _introduce(url := f"http://127.0.0.1:{port}", seconds, campaigns)

        from adbandit.simulation.worlds import load_world
        from adbandit_services.simulator.traffic import Plan, run_traffic

        plan = Plan(load_world("demo"), seconds=seconds)
        if campaigns:
            plan = Plan(load_world("budgets", flat=True), rate=_CAMPAIGNS_RATE, seconds=seconds)
        board = run_traffic(url, None, plan, lambda: _check(supervisor, Path(log.name)))
        if board.requests and not any(arm.version for arm in board.arms.values()):
            typer.echo(f"No model was published in that time. {_ending(Path(log.name))}")
        if not campaigns:
            _tell_verdict(url)
        typer.echo(_NEXT_WITH_CAMPAIGNS if campaigns else _NEXT)


def _prepare(folder: Path, config: str) -> tuple[list[str], dict[str, str]]:
    (folder / "demo.toml").write_text(config)
    (folder / "metrics").mkdir()
    # The user's settings may name a real Kafka or Redis, which made-up traffic must never reach.
    env = {name: "" for name in os.environ if name.startswith("ADBANDIT_")}
    env["PROMETHEUS_MULTIPROC_DIR"] = str(folder / "metrics")
    return [f"--config={folder / 'demo.toml'}", f"--data-dir={folder / 'data'}"], env


def _introduce(url: str, seconds: float, campaigns: bool) -> None:
    if campaigns:
        typer.echo(
            f"Sellers have budgets for {seconds:.0f} seconds, and most could spend far more."
        )
        typer.echo("The biller lowers their bids, so that each budget lasts to the end.")
    else:
        typer.echo(f"Three arms learn from nothing for {seconds:.0f} seconds, as ads come and go:")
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
