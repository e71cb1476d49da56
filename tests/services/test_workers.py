"""Several workers, one model. Here they are threads; tests/faults has them on several hosts."""

from contextlib import ExitStack, closing
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from kafka.partitioner import murmur2

from adbandit.core import events
from adbandit.core.errors import ConfigError
from adbandit.core.events import Message, Record
from adbandit.core.process_group import ProcessGroup
from adbandit.model.features import outcomes_of
from adbandit.storage import Publisher, open_log
from adbandit.storage.continuity import ChainedLog
from adbandit.training.learner import Learner
from adbandit_services.trainer.ownership import partitions_of
from adbandit_services.trainer.pages import Pages
from adbandit_services.trainer.training import Training
from tests.support.experiment import settings_of
from tests.support.loop import Log, arm_settings, click, examples
from tests.support.ranks import on_ranks
from tests.support.servers import back_end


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


def train(settings, process_group):
    """To the log's end. Returns the pipeline."""
    with ExitStack() as stack:
        log, publisher = (
            stack.enter_context(closing(open_log(settings))),
            Publisher(settings, "default"),
        )
        stack.enter_context(closing(publisher) if process_group.rank else publisher)
        training = Training(settings, publisher, log, Pages(process_group, kafka=True))
        with closing(training):
            while training.step():
                pass
            training.save()
        return training.pipeline


def learn(settings, parts, sizes, key=events.request_of, page=6000):
    """Each part with its own number of workers, from the checkpoint of the last."""
    for records, size in zip(parts, sizes, strict=True):
        with closing(open_log(settings)) as log:
            log.append([Message(key(record), record.value) for record in records])
        # Pages of one size, as a retraction reaches the holdout or not by the page it comes in.
        limit = page // (2 if size == 1 else max(size, 4))
        with patch("adbandit_services.trainer.source.PAGE_RECORDS", limit):
            pipeline, *_ = on_ranks(size, partial(train, settings))
    return pipeline


def misplacing(record):
    """Some events are under another key than their request's."""
    return events.request_of(record) if record.offset % 3 else f"other {record.offset}"


def in_stores(folder, model="blr", **stores):
    trainer = {"click_window": 600, "conversion_window": 3000}
    return settings_of(
        {"default": {"model": model}}, data_dir=folder, trainer=trainer, random_share=0.05, **stores
    )


@pytest.mark.slow
def test_any_workers_count_and_guard_as_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr("adbandit.training.learner._PAIRING", 1000)  # from which on it is lent
    parts = traffic(in_stores(tmp_path))
    one, several = (
        learn(in_stores(tmp_path / str(sizes)), parts, sizes, misplacing, page=300)
        for sizes in ([1] * 4, [1, 3, 2, 4])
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
    scored, wanted = several.holdout.quality(), one.holdout.quality()
    assert (scored.impressions, scored.clicks) == (wanted.impressions, wanted.clicks) > (0, 0)
    tried, wanted = (set(p.check.samples["random"].rows["key"]) for p in (several, one))
    assert tried == wanted != set()
    rows = outcomes_of(examples(500, seed=1))
    assert np.abs(several.learner.predict(rows) - one.learner.predict(rows)).mean() < 0.04


@pytest.mark.servers
@pytest.mark.slow
def test_feedback_reaches_its_owner_from_any_partition(tmp_path):
    with back_end("kafka+redis") as stores:
        settings = in_stores(tmp_path, **stores).model_copy(update={"random_share": 0})
        log = Log(settings)
        for n in range(3000):
            log.rank({"request_id": n, "candidates": [{"id": "a"}]})
            if n % 4 == 0:
                log.append(b'{"request_id": %d, "ad_id": "a", "event": "click"}' % n)
        halves = log.records[:2001], log.records[2001:]
        found = learn(
            settings.model_copy(update={"trainer": arm_settings().trainer}),
            halves,
            [9, 2],
            misplacing,
        )
    assert found.join.tally["unknown"] == found.join.tally["early"]
    assert found.join.tally["joined"] + found.join.tally["early"] == 750


@pytest.mark.parametrize("size", [2, 8])
def test_a_file_gives_the_same_weights_with_any_number_of_workers(size):
    rows = outcomes_of(examples(6000))

    def weights(group):
        settings = arm_settings(model="blr", hash_bits=14, replay_rows=300)
        learner = Learner("default", settings, process_group=group)
        learner.survey(rows.between(0, 1000))
        own = range(0, len(rows), 250)[group.rank :: group.size]
        learner.warm_start(lambda: (rows.between(n, n + 250) for n in own), 1)
        learner.share()
        return learner.snapshot(1, 0).wide.means, learner.predict(rows)

    (means, rates), *_, (_, last) = on_ranks(size, weights)
    assert (means == weights(ProcessGroup())[0]).all()
    assert last == pytest.approx(rates, rel=1e-4)


@pytest.mark.parametrize("size", [3, pytest.param(2, marks=pytest.mark.slow)])
def test_other_ranks_encode_and_learn_as_rank_0_would(tmp_path, monkeypatch, size):
    monkeypatch.setattr("adbandit.training.learner._PAIRING", 100)  # from which on it is lent
    log = Log(in_stores(tmp_path))
    for n, row in enumerate(examples(900)):
        ads = [{"id": row.ad_id, "features": row.ad}, {"id": "other", "features": {"n": n % 3}}]
        log.rank({"request_id": n, "k": 2, "context": row.context, "candidates": ads})
        log.feedback([click(n, row.ad_id)] * row.click)
    parts = log.records[:500], log.records[500:]
    one, several = (
        learn(in_stores(tmp_path / str(n), "hybrid-bayes"), parts, [n] * 2) for n in (1, size)
    )
    assert several.learner.trained == one.learner.trained
    deep, wanted = (p.learner.state()["model"]["deep"] for p in (several, one))
    assert deep["rng"] == wanted["rng"] and deep["gate"] == pytest.approx(wanted["gate"], rel=1e-3)
    layers, wanted = deep["network"]["layers"], wanted["network"]["layers"]
    assert layers["steps"] == wanted["steps"] > 20
    assert layers["weights"] == pytest.approx(wanted["weights"], abs=1e-3)
    unseen, wanted = (np.sort(p.check.samples["recent"].rows, order="key") for p in (several, one))
    assert unseen["unseen"] == pytest.approx(wanted["unseen"], rel=1e-3)
    rows = outcomes_of(examples(200, seed=1))
    assert several.learner.predict(rows) == pytest.approx(one.learner.predict(rows), rel=1e-3)


def test_each_record_goes_to_one_rank_also_when_read_ahead(tmp_path):
    settings = in_stores(tmp_path)
    with closing(open_log(settings)) as log:
        log.append([Message(str(n % 50), b'{"request_id": %d}' % (n % 70)) for n in range(200)])
        (name,) = log.bounds()

    def read(group):
        pages, found = Pages(group), []
        with closing(open_log(settings)) as log:
            for start in (0, 40, 40, 80, 10, 50, 90):
                found.append((start, pages.next(log, {name: start}, 10)))
                pages.fetch(log, {name: start + 40}, 10)
        return found

    ranks, owners = on_ranks(3, read), set()
    for turn in zip(*ranks, strict=True):
        start, offsets = turn[0][0], [r.offset for _, page in turn for r in page.records]
        assert sorted(offsets) == list(range(start, start + 40))
        assert {(page.count, page.lag) for _, page in turn} == {(40, 160 - start)}
        owners |= {(r.value, n) for n, (_, page) in enumerate(turn) for r in page.records}
    assert len(owners) == 70


def test_an_id_has_kafka_s_partition_however_it_is_written():
    texts = [b'{"request_id": 7}', b'{"request_id": "\\u0037", "ad_id": "a", "event": "click"}']
    assert {events.request_of(Record("0", 0, text, 0.0)) for text in texts} == {"7"}
    keys = [f"{n}é{'x' * n}"[: n % 23] for n in range(200)]
    wanted = [(murmur2(key.encode()) & 0x7FFFFFFF) % 24 for key in keys]
    assert partitions_of(keys).tolist() == wanted


def test_only_the_first_worker_needs_the_log_that_was_left_behind(tmp_path):
    events_of = [
        [Message(str(n), b'{"request_id": %d}' % n) for n in range(size)] for size in (90, 40)
    ]
    old, new = (open_log(in_stores(tmp_path / name)) for name in ("old", "new"))
    with closing(old), closing(new):
        for log, messages in zip((old, new), events_of, strict=True):
            log.append(messages)

    def read(group):
        old, new = (open_log(in_stores(tmp_path / name)) for name in ("old", "new"))
        with closing(old), closing(new):
            pages, log, offsets, found = (
                Pages(group),
                new if group.rank else ChainedLog(old, new),
                {},
                [],
            )
            while (page := pages.next(log, offsets, 10)).count:
                offsets, found = page.offsets, found + [one[:2] for one in page.records]
        return found

    found = [place for own in on_ranks(4, read) for place in own]
    assert len(found) == len(set(found)) == 130


def test_workers_with_different_logs_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="different event logs"):
        on_ranks(2, lambda group: train(in_stores(tmp_path / str(group.rank)), group))
