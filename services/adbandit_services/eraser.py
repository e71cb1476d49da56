"""Erasing forgotten users from a machine's data directory (docs/privacy.md).

A trainer at work erases its own state. All else is done here, in a thread of each command that
serves or trains, and by `adbandit forget`.
"""

import json
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from adbandit.core.config import Settings
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.core.forgetting import NO_MARK
from adbandit.storage import open_registry, opening
from adbandit.storage.erasures import Erasures
from adbandit.storage.locks import wait_for_lock
from adbandit.storage.log_erasing import erase_log
from adbandit.storage.rejects import MALFORMED, TOO_LARGE, drop_lines
from adbandit.storage.sqlite_log import SqliteLog
from adbandit_services.process import Trouble

_POLL_SECONDS = 1.0
_REST_SECONDS = 10.0  # between rounds, so that many erasures share one
# An event may have been on its way to the disk, and a standby may have copied an old checkpoint.
_SETTLED_SECONDS = 25.0
_LONGEST_ROUND = 600.0


def erase_machine(settings: Settings, erasures: Erasures, trained: set[str]) -> None:
    """One round. Redis's records of the `trained` arms are left to their trainers.

    A place that fails does not keep the others from being erased.
    """
    with ExitStack() as stack:
        if settings.data_dir.exists():
            stack.enter_context(wait_for_lock(settings.data_dir / "erasing.lock", _LONGEST_ROUND))
        failures = []
        for job in _jobs(settings, erasures, trained, stack):
            try:
                job()
            except (AdbanditError, OSError, sqlite3.Error) as error:
                failures.append(error)
    if failures:
        raise AdbanditError(f"not all is erased yet: {failures[0]}")


def start_eraser(settings: Settings) -> None:
    """It ends with the process. A round that is cut short is made again at the next start."""
    eraser = _Eraser(settings)
    threading.Thread(target=eraser.run, name="eraser", daemon=True).start()


class _Eraser:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._erasures = settings, Erasures(settings)
        self._registry = open_registry(settings)
        self._mark, self._trained = NO_MARK, set[str]()
        self._settled = self._due = math.inf
        self._rested = 0.0

    def run(self) -> None:
        trouble = Trouble("erasing forgotten users")
        while True:
            try:
                self._watch()
                if time.monotonic() >= max(self._due, self._rested):
                    self._round()
                    trouble.clear()
            except Exception as error:  # whatever it is, this thread must outlive it
                trouble.report(error)
            time.sleep(_POLL_SECONDS)

    def _watch(self) -> None:
        # Other parts report that Redis is down or the disk is full. What is known is still erased.
        with suppress(Unavailable):
            self._erasures.read()
            self._erasures.mirror()
        if (mark := self._erasures.known.mark) != self._mark:
            self._mark, self._due, self._settled = mark, 0.0, time.monotonic() + _SETTLED_SECONDS
        with suppress(Unavailable):
            if self._erasures.known:
                before, self._trained = self._trained, self._arms_with_trainers()
                if before - self._trained:  # it may have died before it had erased
                    self._due = 0.0

    def _arms_with_trainers(self) -> set[str]:
        return {arm for arm in _arms(self._settings) if self._registry.store.get(arm, "lease")}

    def _round(self) -> None:
        began = time.monotonic()
        try:
            erase_machine(self._settings, self._erasures, self._trained)
        finally:
            self._rested = time.monotonic() + _REST_SECONDS
        self._due = self._settled if began < self._settled else math.inf


def _folders(settings: Settings) -> list[Path]:
    return list(filter(Path.is_dir, settings.data_dir.glob("arms/*")))


def _arms(settings: Settings) -> set[str]:
    """Also those that the settings no longer name."""
    return {*settings.arms, *(folder.name for folder in _folders(settings))}


def _jobs(
    settings: Settings, erasures: Erasures, trained: set[str], stack: ExitStack
) -> Iterator[Callable[[], None]]:
    """Outcome stores come first, as they add to the list. The log takes longest, and comes last."""
    from adbandit.training.erasing import erase_folders, erase_records  # slow to import

    folders = _folders(settings)
    yield from (partial(erase_folders, folder, erasures) for folder in folders)
    forgotten, arms = erasures.known, _arms(settings)
    if disk := opening.open_models_on_disk(settings):
        stack.enter_context(closing(disk))
        yield from (partial(erase_records, disk, arm, forgotten) for arm in arms)
        yield partial(opening.scrub_models, settings)
    if settings.registry:
        redis = stack.enter_context(closing(open_registry(settings)))
        yield from (partial(erase_records, redis, arm, forgotten) for arm in arms - trained)
    for path in (folder / MALFORMED for folder in folders):
        yield partial(drop_lines, path, lambda line: forgotten.named_in(_unescaped(line)))
    path = settings.data_dir / TOO_LARGE
    yield partial(drop_lines, path, lambda line: forgotten.named_in(line.decode(errors="replace")))
    for log in (SqliteLog(settings.data_dir / opening.OUTBOX), opening.open_embedded_log(settings)):
        if stack.enter_context(closing(log)).exists():
            yield partial(erase_log, log, forgotten)


def _unescaped(line: bytes) -> str:
    """The record that a line of the malformed ones quotes."""
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(line)["value"])
    return line.decode(errors="replace").replace('\\"', '"')  # a full disk has cut it short
