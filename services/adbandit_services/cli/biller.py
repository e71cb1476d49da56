"""`adbandit biller`."""

from typing import Annotated

import typer

from adbandit_services.cli.options import Config, DataDir
from adbandit_services.cli.serve import Host, begin, show_metrics

_PORT = 8002


def biller(
    config: Config = None,
    data_dir: DataDir = None,
    host: Host = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"For /metrics. [default: {_PORT}]")
    ] = None,
    listen: Annotated[bool, typer.Option(hidden=True)] = True,
) -> None:
    """Run the biller alone: charge campaigns for the log's events, and pace their bids.

    A second biller is a standby, and takes over when the first dies.
    """
    from threadpoolctl import threadpool_limits

    from adbandit_services.access import refuse_open_door
    from adbandit_services.biller.loop import run_biller
    from adbandit_services.process import stop_on_signals

    settings, stop = begin("biller", config, data_dir=data_dir, host=host), stop_on_signals()
    if listen:
        refuse_open_door(settings)
        show_metrics(settings, port, _PORT)
    threadpool_limits(1)
    run_biller(settings, stop)
