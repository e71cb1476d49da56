"""Several workers, one model. Here they are threads; tests/faults has them on several hosts."""

import gc
import threading
import weakref
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from queue import SimpleQueue

import numpy as np
import pytest

from adbandit.attribution.window.shard import shard_of
from adbandit.core import events
from adbandit.core.errors import AdbanditError
from adbandit.core.events import Message, Record
from adbandit.core.workers.process_group import ProcessGroup
from adbandit.core.workers.withheld import Withheld
from adbandit.model.features import outcomes_of
from adbandit.storage import open_log, replay
from adbandit.training.learner import Learner
from adbandit.training.pipeline import Pipeline
from adbandit_services.trainer.scattered_log import ScatteredLog
from tests.support.experiment import settings_of
from tests.support.loop import Log, arm_settings, click, examples
from tests.support.servers import back_end


class QueueLink:
    def __init__(self, rank, queues):
        self.rank, self.size, self._queues = rank, len(queues), queues

    def exchange(self, parts, sources):
        for rank, part in parts.items():
            self._queues[self.rank][rank].put(part)
        return [self._queues[rank][self.rank].get(timeout=120) for rank in sources]


@contextmanager
def process_group_of(size, settings=None):
    queues = [[SimpleQueue() for _ in range(size)] for _ in range(size)]
    leader, *others = (ProcessGroup(QueueLink(rank, queues), settings) for rank in range(size))
    threads = [threading.Thread(target=one.follow, daemon=True) for one in others]
    for thread in threads:
        thread.start()
    yield leader
    leader.dismiss()
    for thread in threads:
        thread.join()


@pytest.fixture(params=[20, 10**9], ids=["withheld", "whole"])
def many(request, monkeypatch):
    """With few rows counting as many, features stay with their workers."""
    monkeypatch.setattr("adbandit.core.workers.withheld._MANY", request.param)


def traffic(settings):
    """In four parts: with a bot, late clicks, sales, repeats, an outage and retractions."""
    log, rng, later, parts = Log(settings), np.random.default_rng(0), {}, []
    for n, row in enumerate(examples(8000)):
        log.clock.now += 1
        bot, ad = n % 20 == 0, {"id": row.ad_id, "features": row.ad}
        body = {"request_id": n, "user_id": "bot" if bot else n % 997, "context": row.context}
        (served,) = log.rank(body | {"candidates": [{"id": "ad0"} if bot else ad]}).ads
        if (row.click or bot) and not 5000 < n < 5800:
            told = [click(n, served.id)] * (1 + (n % 7 == 0))
            later.setdefault(n + int(rng.integers(2)) * 40, []).extend(told)
            if event := "conversion" if n % 3 == 0 else "retract" if n % 10 == 1 else None:
                later.setdefault(n + 900, []).append(click(n, served.id, event=event, price=2))
        log.feedback(later.pop(n, []))
        if n % 2000 == 1999:
            log.append(b"no event")
            parts.append(log.batch().records)
    return parts


def learn(settings, parts, sizes):
    """Each part with its own number of workers, from the checkpoint of the last."""
    checkpoint = None
    for records, size in zip(parts, sizes, strict=True):
        with ExitStack() as stack:
            whole = log = stack.enter_context(closing(open_log(settings)))
            log.append([Message(f"other {r.offset}", r.value) for r in records])
            process_group = stack.enter_context(process_group_of(size, settings))
            log = (
                stack.enter_context(closing(ScatteredLog(process_group, log, set())))
                if size > 1
                else log
            )
            pipeline = Pipeline("default", settings, process_group=process_group)
            if checkpoint:
                pipeline = Pipeline.restore(
                    checkpoint, "default", settings, process_group=process_group
                )
                pipeline.rebuild(partial(replay, whole), partial(replay, log))
            while (page := log.read(pipeline.join.watermark.end, limit=600 // size)).count:
                pipeline.consume(page)
            checkpoint = pipeline.checkpoint()
            pipeline.close()
    return Pipeline.restore(checkpoint, "default", settings)


def in_stores(folder, **stores):
    trainer = {"click_window": 600, "conversion_window": 3000}
    return settings_of(
        {"default": {}}, data_dir=folder, trainer=trainer, random_share=0.05, **stores
    )


@pytest.mark.slow
def test_any_workers_count_and_guard_as_one_does(tmp_path, many):
    parts = traffic(in_stores(tmp_path))
    one, several = (
        learn(in_stores(tmp_path / str(sizes)), parts, sizes) for sizes in ([1] * 4, [1, 3, 2, 4])
    )
    assert several.join.tally == one.join.tally
    assert several.join.tally["retraction"] > 100 < several.join.tally["conversion"]
    assert several.learner.trained == one.learner.trained
    assert several.figures().set_aside == one.figures().set_aside > 500
    (own,), (wanted,) = (pipeline.figures().periods.values() for pipeline in (several, one))
    assert (own.dealt, own.users) == (wanted.dealt, wanted.users)
    # Which of a bot's impressions are the first depends on their order within a batch.
    assert own.limited == pytest.approx(wanted.limited, rel=0.1) and own.limited > 200
    assert own.requests + own.limited == wanted.requests + wanted.limited
    assert own.revenue.total == pytest.approx(wanted.revenue.total, rel=0.03)
    assert several.holdout.quality() == one.holdout.quality()
    tried, wanted = (set(p.check.samples["random"].rows["key"]) for p in (several, one))
    assert tried == wanted != set()
    rows = outcomes_of(examples(500, seed=1))
    assert np.abs(several.learner.predict(rows) - one.learner.predict(rows)).mean() < 0.04


@pytest.mark.servers
@pytest.mark.slow
def test_feedback_reaches_its_owner_from_any_partition(tmp_path, many):
    with back_end("kafka+redis") as stores:
        settings = in_stores(tmp_path, **stores).model_copy(update={"random_share": 0})
        log = Log(settings)
        for n in range(3000):
            log.rank({"request_id": n, "candidates": [{"id": "a"}]})
            if n % 4 == 0:
                log.append(b'{"request_id": %d, "ad_id": "a", "event": "click"}' % n)
        halves = log.records[:2001], log.records[2001:]
        found = learn(
            settings.model_copy(update={"trainer": arm_settings().trainer}), halves, [9, 2]
        )
    assert found.join.tally["unknown"] == found.join.tally["early"]
    assert found.join.tally["joined"] + found.join.tally["early"] == 750


@pytest.mark.parametrize("size", [2, 8])
def test_a_file_gives_the_same_weights_with_any_number_of_workers(size):
    rows = outcomes_of(examples(6000))

    def weights(process_group):
        settings = arm_settings(model="blr", hash_bits=14, replay_rows=300)
        learner = Learner("default", settings, withheld=Withheld(process_group))
        learner.survey(rows.between(0, 1000))
        learner.warm_start(lambda: (rows.between(n, n + 250) for n in range(0, len(rows), 250)), 1)
        return learner.snapshot(1, 0).wide.means

    with process_group_of(size) as process_group:
        assert (weights(process_group) == weights(ProcessGroup())).all()


def test_a_page_that_was_read_ahead_serves_only_its_own_offsets(tmp_path):
    settings = in_stores(tmp_path)
    with closing(open_log(settings)) as log, process_group_of(3, settings) as process_group:
        log.append([Message("", b'{"request_id": %d}' % n) for n in range(100)])
        (name,) = log.bounds()
        with closing(ScatteredLog(process_group, log, set())) as scattered:
            for start in (0, 30, 30, 60, 10, 40, 70):
                page = scattered.read({name: start}, limit=10)
                found = sorted(r.offset for own in page.scattered.each(_records) for r in own)
                assert found == list(range(start, start + 30))


def _records(inbox):
    return inbox.records


def test_an_id_has_one_owner_however_it_is_written():
    texts = [b'{"request_id": 7}', b'{"request_id": "\\u0037", "ad_id": "a", "event": "click"}']
    records = [Record("0", 0, text, 0.0) for text in texts]
    assert {events.request_of(one) for one in records} == {"7"}
    with process_group_of(5) as process_group:
        assert shard_of(process_group)(Record("0", 0, b"\xff", 0.0)) in range(5)


def test_a_start_that_fails_leaves_nothing_with_the_workers(monkeypatch):
    checkpoint = Pipeline("default", arm_settings(hash_bits=10)).checkpoint()
    with process_group_of(2) as process_group:
        monkeypatch.setattr(process_group, "make", partial(process_group.make, _make_watched))
        with pytest.raises(AdbanditError, match="hash_bits"), process_group.undoing_on_error():
            Pipeline.restore(
                checkpoint, "default", arm_settings(hash_bits=11), process_group=process_group
            )
        gc.collect()
        assert WATCHED and all(made() is None for made in WATCHED)


WATCHED = []


def _make_watched(kind, *args):
    WATCHED.append(weakref.ref(made := kind(*args)))
    return made


def _fail_on_the_second(process_group):
    if process_group.rank == 1:
        raise OSError("no space left")
    return process_group.rank


def test_a_worker_s_error_names_it_and_leaves_the_group_in_step():
    with process_group_of(3) as process_group:
        with pytest.raises(AdbanditError, match="worker 1: no space left"):
            process_group.each(_fail_on_the_second, process_group)
        assert process_group.each(ProcessGroup.is_stopping, process_group) == [False] * 3
