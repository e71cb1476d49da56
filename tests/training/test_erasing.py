"""Forgetting a user in an arm's state: the totals stay as they would have been."""

import gzip
import time
from contextlib import closing
from pathlib import Path

import pytest

from adbandit.attribution.store import OutcomeStore
from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.core.events import Batch, FeedbackEvent
from adbandit.core.forgetting import Forgotten, erasures_of
from adbandit.core.stored import checkpoint
from adbandit.storage import Publisher, open_registry
from adbandit.storage.erasures import Erasures
from adbandit.training.erasing import erase_records, with_requests
from adbandit.training.pipeline import Pipeline
from tests.support.loop import arm_settings, click, reader
from tests.support.sales import Sales
from tests.support.traces import CONTEXT, USER, files_with_traces, has_trace


class Visits(Sales):
    def visit(self, user=USER, context=CONTEXT):
        self.clock.now += 0.1
        response = self.rank({"user_id": user, "context": context, "candidates": [{"id": "a"}]})
        return {"request_id": response.request_id, "ad_id": "a"}

    def mixed(self, count):
        """Returns the user's impressions."""
        theirs = []
        for n in range(count):
            theirs.append(self.visit())
            another = self.visit(f"other-{n}", {"town": "Oslo", "income": self.rng.uniform(0, 1e5)})
            self.tell(theirs[-1] if n % 2 else another, "click")
        return theirs

    def forgotten(self):
        return Forgotten(erasures_of([USER], self.clock.now))

    def pipeline(self, folder):
        folder.mkdir()
        outcomes = folder / "outcomes.db"
        return Pipeline("default", self.settings, folder, clock=self.clock, outcomes=outcomes)


def test_totals_are_those_of_a_trainer_that_forgot_nobody(tmp_path):
    test = Visits()
    theirs, seen = test.mixed(20), len(test.records)
    with closing(test.pipeline(tmp_path / "arm")) as pipeline:
        pipeline.feed.consume(Batch(test.records))
        test.read()
        assert has_trace(pipeline.checkpoint())
        test.mixed(5)  # which it has yet to read
        pipeline.feed.erase(forgotten := test.forgotten())
        test.tell(theirs[0], "click")
        test.tell(theirs[0], "conversion", value=5)
        test.tell(theirs[1], "conversion", value=7)
        test.tell(theirs[3], "retract")
        test.read()
        pipeline.feed.consume(Batch(forgotten.screen(test.records[seen:])))
        saved = pipeline.checkpoint()
        pipeline.feed.commit()
        assert not has_trace(saved) and b"Oslo" in saved and not files_with_traces(tmp_path)
        assert not has_trace(pipeline.ads.to_bytes())
        assert test.counts() == (49, 25, 2)
        assert pipeline.figures().periods == test.pipelines["default"].figures().periods
    with closing(Pipeline.restore(saved, "default", test.settings)) as heir:
        heir.feed.rebuild(reader(forgotten.screen(test.records)))
        assert not has_trace(heir.join.store.dump())


def test_no_copy_stays_in_an_outcome_store_whose_rows_have_grown(tmp_path):
    test = Visits()
    with closing(test.pipeline(tmp_path / "arm")) as pipeline:
        theirs = test.mixed(300)
        pipeline.feed.consume(test.batch())
        for ids in theirs[1::2]:
            test.tell(ids, "conversion", value=1.5, price=0.25)
        pipeline.feed.consume(test.batch())
        pipeline.feed.commit()
    assert files_with_traces(tmp_path)
    with closing(OutcomeStore(tmp_path / "arm" / "outcomes.db")) as store:
        place = store.reopen()
        store.erase_at_rest(test.forgotten())
        assert not files_with_traces(tmp_path)
        assert store.reopen() == place and store.dump().count(b"Oslo") == 150


def test_a_request_that_only_a_click_shows_to_be_theirs_loses_its_context(tmp_path):
    test = Visits(data_dir=tmp_path)
    test.clock.now = time.time() - 60
    pipeline = test.pipelines["default"]

    def clicked(user, context):
        fields = click(**test.visit(None, context)) | {"user_id": user, "time": test.clock.now}
        test.append(events.encode(FeedbackEvent(**fields)).value)

    clicked(USER, CONTEXT)
    clicked("another", {"town": "Oslo"})
    test.read()
    clicked(USER, CONTEXT)  # the trainer comes to it only after the erasure
    with closing(Erasures(test.settings)) as erasures:
        erasures.add([USER], test.clock.now)
        erasures.read()
        pipeline.feed.erase(with_requests(erasures, pipeline.join.store))
        assert not has_trace(pipeline.checkpoint() + pipeline.join.store.dump())
        pipeline.feed.consume(Batch(erasures.known.screen(test.batch().records)))
        pipeline.feed.erase(forgotten := with_requests(erasures, pipeline.join.store))
    left = b"".join(record.value for record in forgotten.screen(test.records))
    for data in (left, pipeline.checkpoint(), pipeline.join.store.dump()):
        assert b"Oslo" in data and not has_trace(data)
    assert test.counts() == (3, 3, 0)


def stored(folder, data):
    settings = make_settings({"data_dir": folder})
    with Publisher(settings, "default") as publisher:
        publisher.save(data)
    return closing(open_registry(settings))


def test_a_checkpoint_is_erased_without_its_trainer_as_that_would_have_done(tmp_path):
    test = Visits()
    test.mixed(20)
    test.read()
    pipeline = test.pipelines["default"]
    with stored(tmp_path, pipeline.checkpoint()) as registry:
        erase_records(registry, "default", forgotten := test.forgotten())
        pipeline.feed.erase(forgotten)
        assert registry.checkpoint("default") == pipeline.checkpoint()


@pytest.mark.parametrize("name", ["hybrid-bayes-1", "hybrid-bayes-2"])
def test_an_old_checkpoint_s_samples_name_no_users_and_so_go_whole(name, tmp_path):
    data = gzip.decompress(
        Path(__file__).with_name("samples").joinpath(f"{name}.checkpoint.gz").read_bytes()
    )
    settings = arm_settings(model="hybrid-bayes", hash_bits=8, hidden=[16], replay_rows=600)
    with stored(tmp_path, data) as registry:
        erase_records(registry, "default", Forgotten(erasures_of([USER], time.time())))
        erased = registry.checkpoint("default")
    with (
        closing(Pipeline.restore(data, "default", settings)) as before,
        closing(Pipeline.restore(erased, "default", settings)) as after,
    ):
        assert not after.ads.rows and not any(len(s.rows) for s in after.check.samples.values())
        assert checkpoint.dump(after.learner.state()) == checkpoint.dump(before.learner.state())
