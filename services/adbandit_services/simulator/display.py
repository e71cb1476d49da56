"""Progress: a live table on a terminal, and a line now and then anywhere else."""

import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from adbandit_services.simulator.scoreboard import Scoreboard

_REDRAW_SECONDS, _LINE_SECONDS = 0.5, 10.0


class Display:
    """Leaving the block prints the final table."""

    def __init__(self, board: Scoreboard) -> None:
        self._board = board
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._started = self._shown = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        if self._board.requests:
            self._console.print(self._board.table())
            self._console.print(
                f"{self._pace()}. Expected is CTR without the luck of the clicks.", soft_wrap=True
            )

    def show(self, done: float | None) -> None:
        """`done` is the share of the run that is over, where that is known."""
        now, live = time.monotonic(), self._live.is_started
        if now - self._shown < (_REDRAW_SECONDS if live else _LINE_SECONDS):
            return
        self._shown = now
        if live:
            bar = ProgressBar(total=None if done is None else 1, completed=done or 0, width=60)
            self._live.update(Group(self._board.table(), self._pace(), bar), refresh=True)
        else:
            self._console.print(
                f"{now - self._started:4.0f} s: {self._board.line()}", soft_wrap=True
            )

    def _pace(self) -> str:
        seconds, requests = time.monotonic() - self._started, self._board.requests
        return f"{requests:,} requests in {seconds:.0f} s, {requests / seconds:,.0f} a second"
