"""The fault run: a real cluster under traffic, with a seeded schedule of kills and freezes.

`make fault-run` gives it more seeds and passes.
"""

import json
import os
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress

import pytest

from adbandit import events
from adbandit.errors import Unavailable
from adbandit.stores import replay
from adbandit.training import Pipeline
from tests.faults.cluster.schedule import rounds
from tests.faults.cluster.servers import Servers
from tests.faults.cluster.traffic import Ranker, Traffic
from tests.support.processes import SMALL_ARMS, System, eventually
from tests.support.servers import need_servers

pytestmark = [pytest.mark.slow, pytest.mark.servers]
SEEDS = [int(seed) for seed in os.environ.get("FAULT_SEEDS", "0").split()]
PASSES = int(os.environ.get("FAULT_PASSES", "1"))


class Run(ExitStack):
    def begin(self, folder, seed):
        self.servers = self.enter_context(closing(Servers()))
        system = System(folder, arms=SMALL_ARMS, storage={"versions": 30}, **self.servers.settings)
        self.system = self.enter_context(closing(system))
        self.registry = self.enter_context(system.registry())
        self.trainers = {name: self.start_trainer(name) for name in ("trainer-1", "trainer-2")}
        self.rankers = [Ranker(system, name) for name in ("ranker-1", "ranker-2")]
        for ranker in self.rankers:
            ranker.start()
        self.traffic = self.enter_context(closing(Traffic(self.rankers, seed)))
        self.promises, self.made = self.traffic.promises, {}

    def start_trainer(self, name):
        return self.system.start("trainer", data_dir=self.system.folder / name)

    def catalog(self):
        """Each look also checks that a number never stands for two models."""
        with suppress(Unavailable):
            catalog = self.registry.catalog("default")
            for known in catalog.versions:
                assert self.made.setdefault(known.version, known.created) == known.created
            return catalog

    def play(self, round):
        self.settle()
        primary = eventually(self.servers.primary)
        with self.servers.client(primary) as server:
            server.save()
        self.order(round.order)
        with ExitStack() as repairs:
            for pause, part, how, pick in round.faults:
                time.sleep(pause)
                repairs.callback(self.fail(part, how, pick, primary))
            until = time.monotonic() + round.seconds
            while time.monotonic() < until:
                self.catalog()
                time.sleep(0.25)

    def settle(self):
        """Until two more versions are published, and the registry has the operator's last word."""
        newest = eventually(self.catalog).newest
        newest = max([newest, *self.made])
        catalog = eventually(lambda: (c := self.catalog()) and c.newest >= newest + 2 and c, 180)
        pinned = self.promises.pinned
        assert (catalog.serving if catalog.pinned else None) == pinned
        assert all(v.held for v in catalog.versions if v.version in self.promises.rolled_back)
        assert not self.promises.broken

    def order(self, command):
        catalog, promises = eventually(self.catalog), self.promises
        good = [known.version for known in catalog.versions if not known.held]
        version = [number for number in good if number != catalog.serving][-1]
        print(f"  {command} {version if command != 'unpin' else ''}")
        promises.pinned = None
        args = ["models", command, *([] if command == "unpin" else [version])]
        process = self.system.start(*args)
        assert process.popen.wait(60) == 0, process.output
        pinned = version if command == "pin" or (command == "rollback" and catalog.pinned) else None
        undone = {number for number in good if number > version and command == "rollback"}
        for ranker in self.rankers:

            def obeys(ranker=ranker):
                shown = ranker.process.http.get("/status").json()
                serving, arm = (
                    shown["arms"]["default"]["model_version"],
                    shown["experiment"]["arms"],
                )
                told = arm["default"]["pinned"] == (pinned is not None)
                return told and serving not in undone and pinned in (None, serving)

            eventually(obeys)
        promises.pinned, promises.rolled_back = pinned, promises.rolled_back | undone

    def fail(self, part, how, pick, primary):
        """Returns the repair."""
        if part == "ranker":
            ranker = self.rankers[pick % 2]
            print(f"  {how} {ranker.name}")
            return freeze(ranker.process) if how == "freeze" else ranker.kill() or ranker.start
        if part == "trainer":
            return self.fail_trainer(how)
        name = primary if part == "redis" else f"kafka-{1 + pick % 3}"
        print(f"  {how} {name}")
        self.servers.tell("freeze" if how == "freeze" else "kill", name)
        if how == "set back":
            self.servers.tell("start", name)
            return lambda: None
        return lambda: self.servers.tell("thaw" if how == "freeze" else "start", name)

    def fail_trainer(self, how):
        name = max(self.trainers, key=lambda n: self.trainers[n].metric("adbandit_trainer_active"))
        print(f"  {how} {name}")
        if how == "freeze":
            return freeze(self.trainers[name])
        self.trainers[name].kill()
        return lambda: self.trainers.update({name: self.start_trainer(name)})

    def finish(self):
        """Returns the log's decisions, its feedback by kind, the report and the last checkpoint."""
        self.settle()
        self.traffic.close()
        for ranker in self.rankers:
            # A 202 flushes what is before it, and the outbox keeps the order.
            last = ranker.process.rank(request_id := f"{ranker.name}-last")
            assert ranker.process.click(last).status_code == 202
            for promised in (self.promises.sent, self.promises.decisions, self.promises.clicks):
                promised.add(request_id)
        last = {f"{ranker.name}-last" for ranker in self.rankers}
        eventually(lambda: last <= self.logged()[1])
        for ranker in self.rankers:
            eventually(lambda r=ranker: not r.process.metric("adbandit_outbox_events"))
        decisions, _ = eventually(lambda: (found := self.logged())[0] and found)
        feedback = eventually(self.feedback)
        pipeline = eventually(self.caught_up, 180)
        report = self.system.start("report", "--json")
        assert report.popen.wait(60) == 0
        return decisions, feedback, json.loads(report.output)["arms"]["default"], pipeline

    def logged(self):
        with suppress(Unavailable):
            return self.system.logged()
        return set(), set()

    def feedback(self):
        found = defaultdict(set)
        with suppress(Unavailable), self.system.log() as log:
            for event in (events.decode(one) for page in replay(log) for one in page.records):
                if isinstance(event, events.FeedbackEvent):
                    found[event.event].add(event.request_id)
            return found

    def caught_up(self):
        time.sleep(1)
        with suppress(Unavailable), self.system.log() as log:
            ends = {name: held.stop for name, held in log.bounds().items() if held}
            checkpoint = self.registry.checkpoint("default")
            pipeline = Pipeline.restore(checkpoint, "default", self.system.settings)
            self.callback(pipeline.close)
            time.sleep(2)  # for its figures
            return pipeline.join.clock.end == ends and pipeline


def freeze(process):
    process.popen.send_signal(signal.SIGSTOP)
    return lambda: process.popen.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_call_fails_no_order_is_undone_and_everything_counts_once(seed, tmp_path):
    need_servers()
    print(f"\nSeed {seed}; again with: make fault-run SEEDS={seed} PASSES={PASSES}")
    with Run() as run:
        run.begin(tmp_path, seed)
        for number, round in enumerate(rounds(seed, PASSES), 1):
            print(f"Round {number}")
            run.play(round)
        decisions, feedback, report, pipeline = run.finish()
        promises, outcomes, clicks = run.promises, pipeline.join.tally, feedback["click"]
        assert not promises.broken
        assert promises.decisions <= decisions <= promises.sent
        assert promises.clicks <= clicks
        assert promises.conversions <= feedback["conversion"]
        assert promises.retractions <= feedback["retract"]

        real = decisions - feedback["retract"]
        converted = len(real & feedback["conversion"])
        clicked = len(real & (clicks | feedback["conversion"]))
        assert 0 < converted < clicked and len(real) < len(decisions)
        assert (report["impressions"], report["clicks"]) == (len(real), clicked)
        assert report["conversions"] == converted
        assert report["value_per_thousand"] == pytest.approx(2500 * converted / len(real))
        assert outcomes["joined"] + outcomes["early"] == len(clicks & decisions)
        assert outcomes["unknown"] - outcomes["early"] == len(clicks - decisions)
        assert outcomes["retraction"] == len(decisions) - len(real)
        assert pipeline.join.unmatched()["retract"] == len(feedback["retract"] - decisions)
        aside, clicks_aside = pipeline.join.outage.set_aside(least=0)
        trained, undone = pipeline.learner.trained, pipeline.rolled_back
        assert trained.impressions + undone.impressions + aside == len(real)
        assert trained.clicks + undone.clicks + clicks_aside == clicked
        assert trained.conversions + undone.conversions == converted
        assert not any("Traceback" in process.output for process in run.system.processes)
        print(
            f"Seed {seed}: {len(decisions):,} decisions, of which {undone.impressions:,} rolled "
            f"back and {aside:,} set aside; {len(clicks):,} clicks, of which "
            f"{len(clicks - decisions)} on lost decisions; {converted:,} conversions; "
            f"{len(decisions) - len(real):,} retractions; "
            f"{outcomes['repeated_decision'] + outcomes['duplicate']:,} repeats counted once"
        )
        run.system.quiet = True
