"""Rankers under traffic, and the check that all they promised was counted once."""

import json
import re
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress

import pytest

from adbandit.core import events
from adbandit.core.errors import Unavailable
from adbandit.storage import replay
from adbandit.training.pipeline import Pipeline
from tests.faults.cluster.bills import CAMPAIGNS, billed
from tests.faults.cluster.traffic import Ranker, Traffic
from tests.support.processes import SMALL_ARMS, System, eventually


class Run(ExitStack):
    def serve(self, folder, seed, **settings):
        system = System(folder, arms=SMALL_ARMS, storage={"versions": 30}, **settings)
        self.system = self.enter_context(closing(system))
        self.registry = self.enter_context(system.registry())
        self.start_trainers()
        self.rankers = [Ranker(system, name) for name in ("ranker-1", "ranker-2")]
        for ranker in self.rankers:
            ranker.start()
        if campaigns := "database" in settings:
            for id, fields in CAMPAIGNS.items():
                ranker.process.http.put(f"/campaigns/{id}", json=fields).raise_for_status()
        self.traffic = self.enter_context(closing(Traffic(self.rankers, seed, campaigns)))
        self.promises, self.made = self.traffic.promises, {}

    def catalog(self):
        """Each look also checks that a number never stands for two models."""
        with suppress(Unavailable):
            catalog = self.registry.catalog("default")
            for known in catalog.versions:
                assert self.made.setdefault(known.version, known.created) == known.created
            return catalog

    def settle(self):
        """Until two more versions are published, and the registry has the operator's last word."""
        newest = eventually(self.catalog).newest
        newest = max([newest, *self.made])
        catalog = eventually(lambda: (c := self.catalog()) and c.newest >= newest + 2 and c, 180)
        pinned = self.promises.pinned
        assert (catalog.serving if catalog.pinned else None) == pinned
        assert all(v.held for v in catalog.versions if v.version in self.promises.rolled_back)
        assert not self.promises.broken

    def finish(self):
        """Returns the log's decisions, its feedback by kind, the report and the last checkpoint."""
        self.settle()
        self.traffic.close()
        for body in self.traffic.bills.unanswered:
            self.rankers[0].process.http.post("/feedback", json=body).raise_for_status()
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
        """By kind, the requests. That on an answer which a kill has lost is only `unknown`."""
        found, answers, told = defaultdict(set), set(), []
        with suppress(Unavailable), self.system.log() as log:
            for event in (events.decode(one) for page in replay(log) for one in page.records):
                if isinstance(event, events.FeedbackEvent):
                    told.append(event)
                elif isinstance(event, events.DecisionEvent):
                    answers.add((event.request_id, event.ads[0].id))
            for event in told:
                known = (event.request_id, event.ad_id) in answers
                found[event.event if known else f"unknown {event.event}"].add(event.request_id)
            return found

    def caught_up(self):
        time.sleep(1)
        with suppress(Unavailable), self.system.log() as log:
            ends = {name: held.stop for name, held in log.bounds().items() if held}
            checkpoint = self.registry.checkpoint("default")
            pipeline = Pipeline.restore(checkpoint, "default", self.system.settings)
            self.callback(pipeline.close)
            time.sleep(2)  # for its figures
            return pipeline.join.watermark.end == ends and pipeline

    def check(self, seed):
        decisions, feedback, report, pipeline = self.finish()
        promises, outcomes, clicks = self.promises, pipeline.join.tally, feedback["click"]
        assert not promises.broken
        assert promises.decisions <= decisions <= promises.sent
        assert promises.clicks <= clicks | feedback["unknown click"]
        assert promises.conversions <= feedback["conversion"] | feedback["unknown conversion"]
        assert promises.retractions <= feedback["retract"] | feedback["unknown retract"]

        real = decisions - feedback["retract"]
        converted = len(real & feedback["conversion"])
        clicked = len(real & (clicks | feedback["conversion"]))
        assert 0 < converted < clicked and len(real) < len(decisions)
        assert (report["impressions"], report["clicks"]) == (len(real), clicked)
        assert report["conversions"] == converted
        assert report["value_per_thousand"] == pytest.approx(2500 * converted / len(real))
        assert outcomes["joined"] + outcomes["early"] == len(clicks)
        assert outcomes["unknown"] - outcomes["early"] == len(feedback["unknown click"])
        assert outcomes["retraction"] == len(decisions) - len(real)
        unmatched = outcomes["unmatched_retraction"] - outcomes["early_retraction"]
        assert unmatched + len(pipeline.join.pending) == len(feedback["unknown retract"])
        assert outcomes["repeated_decision"] > len(decisions) / 50
        aside, clicks_aside = pipeline.view.set_aside
        trained, undone = pipeline.learner.trained, pipeline.lineage.rolled_back
        assert trained.impressions + undone.impressions + aside == len(real)
        assert trained.clicks + undone.clicks + clicks_aside == clicked
        assert trained.conversions + undone.conversions == converted
        # torchrun's own output has one for a host that it has lost.
        traces = (
            re.findall(r"(?m)^Traceback.*(?:\n .*)+", p.output) for p in self.system.processes
        )
        assert not [trace for found in traces for trace in found if "adbandit" in trace]
        print(
            f"Seed {seed}: {len(decisions):,} decisions, of which {undone.impressions:,} rolled "
            f"back and {aside:,} set aside; {len(clicks):,} clicks, and "
            f"{len(feedback['unknown click'])} more on lost decisions; {converted:,} conversions; "
            f"{len(decisions) - len(real):,} retractions; "
            f"{outcomes['repeated_decision'] + outcomes['duplicate']:,} repeats counted once"
        )
        self.check_bills(decisions)
        self.system.quiet = True

    def check_bills(self, decisions):
        if self.system.settings.database:
            owed, ranker = self.traffic.bills.owed(decisions), self.rankers[0].process
            with suppress(AssertionError):
                eventually(lambda: billed(ranker) == owed)
            assert billed(ranker) == owed and len(owed) > 1
            print(f"  billed, in millionths: {dict(sorted(owed.items()))}")
