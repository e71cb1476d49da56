"""One biller on PostgreSQL, under 5,000 requests a second over 100,000 campaigns.

The traffic's clock is simulated, and only the biller's own work is timed, in CPU seconds. So the
figures hold on a machine that could not also generate the traffic.
"""

import statistics
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from multiprocessing import get_context
from pathlib import Path

import msgspec
import numpy as np
import psutil

from adbandit.campaigns.biller import Biller
from adbandit.campaigns.campaign import NO_LIMIT, Campaign, Period
from adbandit.campaigns.plan import LOST, SPEND, packed
from adbandit.campaigns.store import tables
from adbandit.campaigns.store.bulk import upsert
from adbandit.campaigns.store.database import Database
from adbandit.campaigns.tokens import Tokens
from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.core.events import DecisionEvent, Event, FeedbackEvent, ServedAd, SpendEvent
from adbandit.storage import open_log
from adbandit_services.biller.reader import Reader
from adbandit_services.biller.shift import Shift
from adbandit_services.process import calm_collector
from benchmarks.speed.workload import Workload
from benchmarks.table import Line
from tests.support.daemons import Postgres

_RATE, _CAMPAIGNS, _RANKERS, _SLOTS = 5000, 100_000, 4, 3
_TURN, _CLICK_DELAY, _CTR, _CVR = 0.5, 3.0, 0.03, 0.05
_OLD_HISTORIES = 1_000_000
_RESULTS = """SELECT sum(impressions), count(*), pg_total_relation_size('adbandit_lines'),
    (SELECT avg(pg_column_size(one)) FROM adbandit_histories AS one
        WHERE expires BETWEEN %s AND %s) FROM adbandit_lines"""
_SERVER = ("-c", "shared_buffers=512MB", "-c", "max_wal_size=4GB")


def measure(folder: Path, seconds: float, kafka: str | None) -> Iterator[Line]:
    """In a new process, whose memory has none of the other benchmarks' imports."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield from pool.submit(_listed, folder, seconds, kafka).result()


def _listed(folder: Path, seconds: float, kafka: str | None) -> list[Line]:
    return list(_measure(folder, seconds, kafka))


def _measure(folder: Path, seconds: float, kafka: str | None) -> Iterator[Line]:
    with Postgres(folder, *_SERVER, durable=True) as server:
        values = {"data_dir": folder, "database": server.url, "log": kafka}
        settings = make_settings(values | {"kafka": {"topic_prefix": f"bench-{time.time_ns()}"}})
        with (
            closing(Database.open(settings)) as database,
            closing(open_log(settings)) as log,
            closing(Reader(settings)) as reader,
        ):
            now = time.time()
            _fill(database, now)
            biller = Biller(database, settings, lambda: now)
            reader.resume(biller.progress, now)
            shift, traffic = Shift(biller, lambda: now), _Traffic(biller.tokens)
            calm_collector()
            ours, before, sizes = 0.0, _cpu_seconds(server, database), []
            for _ in range(int(seconds / _TURN)):
                log.append([events.encode(event) for event in traffic.turn(now)])
                now, began, behind = now + _TURN, time.process_time(), True
                while behind:
                    behind = (read := reader.read()).behind
                    biller.progress.taken = dict.fromkeys(biller.progress.taken, now)
                    shift.turn(read._replace(logged=[], until=now))
                ours += time.process_time() - began
                sizes.append(psutil.Process().memory_info().rss / 1e6)
            (waited, theirs), requests = _cpu_seconds(server, database) - before, seconds * _RATE
            now += 60
            biller.bill([], None)  # the impressions that still wait
            with database.transaction() as db:
                billed, lines, ledger, history = db.exec_driver_sql(
                    _RESULTS, (now + 3600, now + 86400)
                ).one()
            assert billed == requests * _SLOTS
    yield Line("Biller: requests a CPU second", requests / ours)
    yield Line("PostgreSQL: requests a CPU second", requests / theirs)
    yield Line("Its process for the biller's connection alone", requests / waited)
    yield Line(
        "The biller and that process, which take turns", requests / (ours + waited), least=_RATE
    )
    thirds = [statistics.median(part) for part in np.array_split(sizes, 3)]
    for name, size in zip(("first", "middle", "last"), thirds, strict=True):
        yield Line(f"Biller's memory in the {name} third of {seconds:g} seconds", size, " MB")
    yield Line("The last third over the middle one", thirds[2] / thirds[1], most=1.05)
    yield Line("The ledger: a line, with its indexes", ledger / lines, " bytes")
    yield Line("A request's history, without its indexes", float(history), " bytes")


def _fill(database: Database, now: float) -> None:
    """Campaigns with daily budgets, and old histories that expire as fast as new ones come."""
    rows = []
    for number in range(_CAMPAIGNS):
        period = Period(-np.inf, f"seller-{number // 3}", -np.inf, np.inf, 50 * 10**6)
        one = Campaign(f"campaign-{number}", number, 1.0, "click", 0.0, NO_LIMIT, None, [period], 1)
        rows.append((one.id, number, 1, "{}", msgspec.msgpack.encode(one)))
    with database.transaction(write=True) as db:
        upsert(db, tables.campaigns, rows)
        db.execute(tables.revisions.insert(), {"number": 1, "time": now})
        db.exec_driver_sql(
            f"""INSERT INTO adbandit_histories
            SELECT decode(md5(i::text), 'hex'), {now} + i::float8 / {_RATE}, 0,
                repeat('x', 640)::bytea
            FROM generate_series(1, {_OLD_HISTORIES}) AS i"""
        )


class _Traffic:
    """Every ad has a campaign, drawn evenly: the fewest wins can then share a row."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._rng, self._serial = tokens, np.random.default_rng(0), 0
        request = Workload().request()
        self._context = msgspec.Raw(msgspec.json.encode(request["context"]))
        self._features = msgspec.Raw(msgspec.json.encode(request["candidates"][0]["features"]))
        self._clicks = deque[list[FeedbackEvent]]([[]] * int(_CLICK_DELAY / _TURN))

    def turn(self, now: float) -> list[Event]:
        rng, self._serial = self._rng, self._serial + 1
        won = rng.integers(_CAMPAIGNS, size=(int(_RATE * _TURN), _SLOTS))
        decisions = [self._decision(now, campaigns) for campaigns in won.tolist()]
        clicked = np.argwhere(rng.random(won.shape) < _CTR).tolist()
        self._clicks.append(
            [one for i, slot in clicked for one in self._feedback(decisions[i], slot)]
        )
        reports = [self._report(now, i, won[i::_RANKERS]) for i in range(_RANKERS)]
        return [*decisions, *self._clicks.popleft(), *reports]

    def _decision(self, now: float, campaigns: list[int]) -> DecisionEvent:
        terms = 1, _CTR, 0.01, _CTR, 1, 0.4, self._features
        ads = [
            ServedAd(f"ad-{one}-{slot}", slot, *terms, campaign=f"campaign-{one}")
            for slot, one in enumerate(campaigns)
        ]
        request, user = self._rng.bytes(16).hex(), f"user-{self._rng.integers(10**6)}"
        named = {"request_id": request, "user_id": user, "arm": "default", "model_version": 1}
        return DecisionEvent(time=now, context=self._context, ads=ads, **named)

    def _feedback(self, decision: DecisionEvent, slot: int) -> Iterator[FeedbackEvent]:
        win = self._tokens.win(decision, decision.ads[slot])
        named = {"request_id": decision.request_id, "ad_id": win.ad_id}
        named["token"] = self._tokens.seal(decision.request_id, win)
        for kind in ("click", "conversion")[: 1 + (self._rng.random() < _CVR)]:
            yield FeedbackEvent(time=decision.time + _CLICK_DELAY, event=kind, **named)

    def _report(self, now: float, ranker: int, won: np.ndarray) -> SpendEvent:
        campaigns, wins = np.unique(won, return_counts=True)
        spend, lost = np.zeros(len(campaigns), SPEND), np.zeros(won.size, LOST)
        spend["campaign"], spend["wins"] = campaigns, wins
        spend["charges"], spend["spend"] = wins * _CTR, wins * _CTR * 0.4
        lost["campaign"] = self._rng.choice(_CAMPAIGNS, len(lost), replace=False)
        lost["counts"][:, 0] = 30
        named = {"request_id": f"spend-{ranker}", "serial": self._serial, "arms": {"default": 1}}
        sums = {"requests": [len(won)], "spend": packed(spend), "lost": packed(lost)}
        return SpendEvent(time=now, **named, **sums)


def _cpu_seconds(server: Postgres, database: Database) -> np.ndarray:
    """Of the one connection, and of all processes, with those that have ended."""
    with database.transaction() as db:
        connection = psutil.Process(db.exec_driver_sql("SELECT pg_backend_pid()").scalar())
    total, parent = 0.0, psutil.Process(server.process.pid)
    for process in (*parent.children(), parent):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return np.array([sum(connection.cpu_times()[:2]), total])
