"""The same events, given to the learner in every way that it can get them."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from adbandit import Bandit
from adbandit.core.config import load_settings, make_settings
from adbandit.core.events import Batch, Message, Record
from adbandit.model.snapshot import Snapshot
from adbandit.ranking import Ranker
from adbandit.simulation.world import Visit
from adbandit.simulation.worlds import load_world
from adbandit.storage import open_log, open_registry
from adbandit.training.pipeline import Pipeline
from benchmarks.learning.probe import Probe
from benchmarks.speed.servers import environment, running
from benchmarks.table import Line

_SHOWN, _PAGE = 3, 2000
_LIVE = 4000  # requests a second that are added to the log of a running trainer


class Traffic(NamedTuple):
    probe: Probe
    visits: list[Visit]
    events: list[list[Message]]
    """Of each visit."""


def make_traffic(name: str, requests: int) -> Traffic:
    """Slates of random ads, all equally visible."""
    slots = _SHOWN if name == "matching" else [1.0] * _SHOWN
    visits = load_world(name, candidates=_SHOWN, slots=slots).build(0).visits()
    probe, visits, events = Probe(visits, 5000), list(islice(visits, requests)), []
    settings = make_settings({"random_share": 0, "arms": {"default": {"policy": "passthrough"}}})
    ranker = Ranker(settings, lambda: visits[len(events)].time, seed=0)
    for number, visit in enumerate(visits):
        decision = ranker.rank(visit.request | {"request_id": number}).message
        clicked = (ad for ad, hit in zip(visit.ids, visit.coins < visit.truth, strict=True) if hit)
        clicks = [{"request_id": number, "ad_id": ad, "event": "click"} for ad in clicked]
        events.append([decision, *(ranker.feedback(clicks) if clicks else ())])
    return Traffic(probe, visits, events)


def with_versions(traffic: Traffic, every: int) -> Snapshot:
    """In one process, with a version after every so many requests. None may be held back."""
    offset, settings = 0, make_settings({})
    with closing(Pipeline("default", settings)) as pipeline:
        for version, start in enumerate(range(0, len(traffic.events), every), 1):
            values = [one.value for own in traffic.events[start : start + every] for one in own]
            records = [Record("0", offset + n, value, 0.0) for n, value in enumerate(values)]
            for first in range(0, len(records), _PAGE):
                pipeline.feed.consume(Batch(records[first : first + _PAGE]))
            offset += len(records)
            pipeline.feed.pause(10)
            snapshot, failed_check = pipeline.propose(version, pipeline.join.watermark.now)
            if failed_check:
                raise SystemExit(f"version {version} was held back: {failed_check.reason}")
            pipeline.holdout.serve(snapshot)
    return snapshot


def from_a_file(traffic: Traffic) -> Bandit:
    rows = [
        {"timestamp": visit.time, "ad_id": ad["id"], "position": slot, "click": int(click)}
        | {"context": visit.request["context"], "features": ad["features"]}
        for visit in traffic.visits
        for slot, (ad, click) in enumerate(
            zip(visit.request["candidates"], visit.coins < visit.truth, strict=True)
        )
    ]
    bandit = Bandit(random_share=0)
    bandit.train(pa.Table.from_pylist(rows), holdout=0)
    return bandit


def from_a_trainer(traffic: Traffic, folder: Path, workers: int, live: bool) -> Snapshot:
    """A real process, which follows the log as it grows, or finds it whole."""
    env = environment(folder, arms__default__hidden=[64, 32])
    settings, wanted = load_settings(environ=env), _SHOWN * len(traffic.visits)
    with closing(open_log(settings)) as log, closing(open_registry(settings)) as registry:

        def write(start: int, stop: int, pause: float = 0) -> None:
            for first in range(start, stop, 500):
                log.append([one for own in traffic.events[first : first + 500] for one in own])
                time.sleep(pause)

        def wait_for(impressions: float) -> Snapshot:
            for _ in range(1200):
                catalog = registry.catalog("default")
                if (
                    catalog.serving
                    and catalog.find(catalog.serving).trained.impressions >= impressions
                ):
                    return Snapshot.from_bytes(registry.snapshot("default", catalog.serving))
                time.sleep(0.5)
            raise SystemExit("the trainer did not finish within ten minutes")

        write(0, 500 if live else len(traffic.events))
        with running(["adbandit_services", "trainer", f"--workers={workers}"], env):
            if live:
                wait_for(1)
                write(500, len(traffic.events), 500 / _LIVE)
            return wait_for(0.999 * wanted)


def measure(folder: Path, name: str, requests: int) -> Iterator[Line]:
    traffic, losses = make_traffic(name, requests), []

    def line(way: str, excess: float) -> Line:
        losses.append(excess)
        return Line(f"excess loss, {way}", excess)

    for every in (500, 16_000, 200_000):
        found = traffic.probe.score(with_versions(traffic, every))
        yield line(f"a version every {every:,} requests", found.excess)
    yield line("from a file", traffic.probe.ask(from_a_file(traffic).rank).excess)
    for workers, live in ((1, True), (1, False), (2, True), (4, False)):
        way = f"{'live' if live else 'a backlog'}, --workers {workers}"
        snapshot = from_a_trainer(traffic, folder / f"{workers}-{live}", workers, live)
        yield line(way, traffic.probe.score(snapshot).excess)
    yield Line("the most over the least", max(losses) / min(losses), most=1.25)
