"""Forgetting users: what it costs the embedded log, and what it costs the log's readers."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from adbandit.attribution.window.parsing import Parsed
from adbandit.core import events
from adbandit.core.events import DecisionEvent, Message, Record
from adbandit.core.forgetting import Forgotten, erasures_of
from adbandit.ranking import Ranker
from adbandit.storage.log_erasing import erase_log
from adbandit.storage.sqlite_log import SqliteLog
from benchmarks.speed.workload import Workload, settings
from benchmarks.table import Line

_EVENTS, _USERS, _LISTED, _AT_ONCE = 500_000, 50_000, 100_000, 2500


def measure(folder: Path) -> Iterator[Line]:
    now = time.time() + 3600  # after all the events
    listed = erasures_of([f"gone-{n}" for n in range(_LISTED)], now)
    with closing(SqliteLog(folder / "forgetting.db")) as log:
        _fill(log)
        yield Line("the log", log.used_bytes() / 1e9, " GB")
        first = Forgotten(listed, erasures_of(["user-1"], now + 1))
        yield Line("CPU of its first erasure", _cpu(lambda: erase_log(log, first)), " s")
        later = Forgotten(first.erasures, erasures_of(["user-2"], now + 2))
        yield Line("CPU of a later one", _cpu(lambda: erase_log(log, later)), " s")
        records = log.read({}).records
    parsing = min(_cpu(lambda: Parsed(records, 0)) for _ in range(5))
    for name, forgotten in (("no", Forgotten()), (f"{_LISTED:,}", later)):
        screening = min(_cpu(lambda own=forgotten: own.screen(records)) for _ in range(5))
        yield Line(
            f"a reader's CPU an event, {name} erasures", 1e6 * screening / len(records), " µs"
        )
    yield Line("for comparison, the trainer's parsing of it", 1e6 * parsing / len(records), " µs")


def _fill(log: SqliteLog) -> None:
    rng, workload, ranker = (
        np.random.default_rng(0),
        Workload(3),
        Ranker(settings("random"), seed=0),
    )
    message = ranker.rank(workload.request(3)).message
    assert message is not None
    decision = events.decode(Record("", 0, message.value, 0.0))
    assert isinstance(decision, DecisionEvent)
    for _ in range(_EVENTS // _AT_ONCE):
        messages: list[Message] = []
        for user in rng.integers(_USERS, size=_AT_ONCE).tolist():
            decision.user_id = f"user-{user}"
            messages.append(events.encode(decision))
        log.append(messages)


def _cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began
