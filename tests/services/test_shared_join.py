"""A trainer's arms share one join, and each learns what it would have learnt alone."""

import logging
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from functools import cache, partial

import numpy as np
import pytest

from adbandit.attribution.window import parsing
from adbandit.core import events
from adbandit.core.errors import FormatError, Unavailable
from adbandit.core.events import Message
from adbandit.core.process_group import ProcessGroup
from adbandit.storage import Publisher, open_registry
from adbandit.storage.erasures import Erasures
from adbandit.storage.sqlite_log import SqliteLog
from adbandit.training.learner import Learner
from adbandit.training.pipeline import Pipeline
from adbandit_services.trainer import loop, source
from adbandit_services.trainer.loop import Trainer
from tests.support.experiment import settings_of
from tests.support.loop import Log, click
from tests.support.ranks import on_ranks

ARMS = {"a": {}, "b": {"learn_from": ["a", "b"]}}
LEARNT = ("shown", "exposure", "clicks", "trials", "conversions")
PARTS = 30


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    for name in ("_RELOAD_SECONDS", "RETRY_SECONDS", "_APART_SECONDS", "_WORK_PER_LOOK"):
        monkeypatch.setattr(loop, name, 0)


@pytest.fixture
def lessons(monkeypatch):
    """For each arm and impression, the sums of all that a learner was given."""
    found, learn = defaultdict(lambda: defaultdict(lambda: np.zeros(len(LEARNT)))), Learner.learn

    def noting(self, outcomes, now):
        rows = outcomes.capped()
        counts = np.array([getattr(rows, name) for name in LEARNT]).T
        counts[:, -1] *= rows.tracked
        for request, own in zip(rows.request_id, counts, strict=True):
            found[self._name][int(request)] += own
        learn(self, outcomes, now)

    monkeypatch.setattr(Learner, "learn", noting)
    return found


def in_folder(folder, **more):
    trainer = {"click_window": 400, "conversion_window": 1500} | more
    return settings_of(ARMS, data_dir=folder, trainer=trainer)


@cache
def traffic():
    """In parts. It has a bot, late clicks, later sales, and retractions of any age."""
    log, rng, later, parts = Log(in_folder("")), np.random.default_rng(0), defaultdict(list), []
    for n in range(100 * PARTS):
        log.clock.now += 1
        user = "bot" if n % 10 == 0 else f"user {n % 499}"
        log.rank({"request_id": n, "user_id": user, "candidates": [{"id": "x"}]})
        if rng.random() < (0.9 if user == "bot" else 0.3):
            later[clicked := n + int(rng.integers(200))].append(click(n, "x"))
            if rng.random() < 0.4:
                later[clicked + int(rng.integers(500))].append(click(n, "x", event="conversion"))
        if n % 7 == 0:
            later[n + int(rng.integers(900))].append(click(n, "x", event="retract"))
        log.feedback(later.pop(n, []))
        if n % 100 == 99:
            parts.append(log.batch().records)
    return parts


def append(settings, parts):
    """The log takes each at its own time, or nothing would leave the click window."""
    for part in filter(None, parts):
        path, clock = settings.data_dir / "events.db", partial(float, part[-1].time)
        with closing(SqliteLog(path, 1e9, 2**30, clock)) as log:
            log.append([Message(events.request_of(one), one.value) for one in part])


def follow(trainer, settings, parts, group=None):
    """As on live traffic, with a save after each part."""
    group = group or ProcessGroup()
    for part in parts:
        group.on_first(partial(append, settings, [part]))
        while trainer.step() | group.on_first(partial(is_sweeping, trainer)):
            pass
        for training in trainer.trainings:
            training.save()


def is_sweeping(trainer):
    return any(len(one.pipeline.join.pending) for one in trainer.trainings)


def train(settings, arms, parts, group=None):
    """Returns the arms of each join at the end."""
    with closing(Trainer(settings, list(arms), group or ProcessGroup())) as trainer:
        follow(trainer, settings, parts, group)
        return sorted("".join(sorted(one.arms)) for one in trainer.trainings)


def saved(settings, arm):
    with closing(open_registry(settings)) as registry:
        pipeline = Pipeline.restore(registry.checkpoint(arm), arm, settings)
    pipeline.close()
    return pipeline


def totals(settings, arm):
    pipeline = saved(settings, arm)
    (period,) = pipeline.figures().periods.values()
    return pipeline.learner.trained, period.requests + period.limited, period.dealt


def stores(settings):
    return sorted(path.parts[-3] for path in settings.data_dir.glob("arms/*/*/outcomes.db"))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Each arm by a trainer of its own."""
    found = {arm: in_folder(tmp_path_factory.mktemp(arm)) for arm in ARMS}
    for arm, settings in found.items():
        train(settings, arm, traffic())
    return found


def assert_as_alone(settings, alone, arms=ARMS):
    for arm in arms:
        assert totals(settings, arm) == totals(alone[arm], arm)


def test_arms_read_the_log_once_and_learn_as_they_would_alone(tmp_path, alone, monkeypatch):
    settings, decoded, parse = in_folder(tmp_path), Counter(), parsing.Parsed.__init__

    def counting(self, records, window):
        decoded.update(record.offset for record in records)
        parse(self, records, window)

    monkeypatch.setattr(parsing.Parsed, "__init__", counting)
    assert train(settings, "ab", traffic()[:3]) == ["ab"]
    assert set(decoded.values()) == {1}
    assert train(settings, "ba", traffic()[3:]) == ["ab"]
    assert stores(settings) == ["b"]
    assert_as_alone(settings, alone)
    for arm in ARMS:
        own, wanted = (saved(one, arm).learner.snapshot(1, 0) for one in (settings, alone[arm]))
        assert own.wide.means == pytest.approx(wanted.wide.means, abs=0.05)
        assert own.conversion.means == pytest.approx(wanted.conversion.means, abs=0.05)


@pytest.mark.parametrize("size", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_an_arm_that_has_caught_up_learns_each_impression_once(tmp_path, alone, lessons, size):
    """It has read the backlog in other batches, so its own join has other verdicts."""
    settings, parts = in_folder(tmp_path), traffic()

    def run(group):
        train(settings, "a", parts[:12], group)
        return train(settings, "ab", parts[12:], group)

    assert on_ranks(size, run)[0] == ["ab"] and stores(settings) == ["a"]
    assert_as_alone(settings, alone)
    for arm in ARMS:
        requests, counts = np.array([*lessons[arm]]), np.array([*lessons[arm].values()])
        shown, exposure, clicks, trials, conversions = counts.T
        assert set(np.unique(counts)) == {0, 1}
        assert (exposure == shown)[requests < 100 * PARTS - 500].all()
        assert (trials == clicks)[requests < 100 * PARTS - 1700].all()
        assert (conversions <= trials).all() and conversions.sum() > 50
        assert not counts[(requests % 7 == 0) & (requests < 100 * PARTS - 900)].any()


@pytest.mark.slow
def test_an_arm_that_is_behind_stops_where_the_other_is(tmp_path, alone, monkeypatch):
    settings, parts = in_folder(tmp_path), iter(traffic()[5:])
    train(settings, "a", traffic()[:5])
    step = loop.Training.step

    def with_more_traffic(self, most):
        append(settings, [next(parts, [])])
        busy = step(self, most)
        self.save()
        return busy

    monkeypatch.setattr(loop.Training, "step", with_more_traffic)
    with closing(Trainer(settings, ["a", "b"], ProcessGroup())) as trainer:
        for _ in range(10):
            trainer.step()
        assert len(trainer.trainings) == 1 and next(iter(trainer.trainings)).offsets
        follow(trainer, settings, [[]] * PARTS)
    assert_as_alone(settings, alone)


@pytest.mark.slow
@pytest.mark.parametrize("left", ["a", "b"])
def test_an_arm_goes_on_with_the_store_that_it_shared(tmp_path, alone, monkeypatch, left):
    settings = in_folder(tmp_path)
    train(settings, "ab", traffic()[:15])
    monkeypatch.setattr("adbandit.attribution.join.Join.twin", None)  # which would fill it again
    train(settings, left, traffic()[15:])
    assert_as_alone(settings, alone, left)


def test_an_arm_whose_lease_comes_free_a_moment_later_shares_the_join(tmp_path, monkeypatch):
    settings, start = in_folder(tmp_path), loop.Training.__init__
    train(settings, "ab", traffic()[:3])
    with ExitStack() as lease, closing(Trainer(settings, "ba", ProcessGroup())) as trainer:
        lease.enter_context(Publisher(settings, "b"))
        monkeypatch.setattr(loop.Training, "__init__", lambda *a: (lease.close(), start(*a))[1])
        monkeypatch.setattr("adbandit.attribution.join.Join.twin", None)
        trainer.step()
        assert [sorted(one.arms) for one in trainer.trainings] == [["a", "b"]]


@pytest.mark.parametrize("arms", ["ab", "ba"])
def test_the_store_outlasts_the_checkpoint_of_the_arm_that_has_it(tmp_path, monkeypatch, arms):
    settings, restore = in_folder(tmp_path), Publisher.restore
    train(settings, "ab", traffic()[:3])
    assert stores(settings) == ["a"]
    monkeypatch.setattr(
        Publisher, "restore", lambda self, load: restore(self, load) if self.arm == "b" else None
    )
    monkeypatch.setattr("adbandit.attribution.join.Join.twin", None)
    assert train(settings, arms, traffic()[3:6]) == ["ab"]


def test_an_arm_that_cannot_save_an_erasure_holds_up_no_other(tmp_path, monkeypatch):
    settings, save = in_folder(tmp_path, publish_every=1e-6), Publisher.save
    train(settings, "ab", traffic()[:3])
    with closing(Erasures(settings)) as erasures:
        erasures.add(["bot"], 2e9)

    def refusing(self, *args, **options):
        if self.arm == "a":
            raise FormatError("damaged")
        return save(self, *args, **options)

    monkeypatch.setattr(Publisher, "save", refusing)
    append(settings, traffic()[3:5])
    with closing(Trainer(settings, "ab", ProcessGroup())) as trainer:
        for _ in range(4):
            trainer.step()
    assert sum(saved(settings, "b").join.watermark.end.values()) == sum(map(len, traffic()[:5]))


@pytest.mark.slow
def test_workers_merge_with_an_arm_that_has_read_nothing_since_its_start(tmp_path):
    settings = in_folder(tmp_path)
    train(settings, "a", traffic()[:12])
    with closing(Erasures(settings)) as erasures:  # for which it saves
        erasures.add(["bot"], 2e9)
    assert on_ranks(2, partial(train, settings, "ab", [[], [], []]))[0] == ["ab"]


@pytest.mark.slow
@pytest.mark.parametrize("failing", ["a", "b"])
def test_an_arm_that_cannot_save_holds_up_no_other(tmp_path, alone, monkeypatch, failing):
    settings, parts, save = in_folder(tmp_path), traffic(), Publisher.save
    (sound,) = set(ARMS) - {failing}
    train(settings, "ab", parts[:10])

    def refusing(self, *args, **options):
        if self.arm == failing:
            raise Unavailable("no room")
        return save(self, *args, **options)

    settings = in_folder(tmp_path, publish_every=1e-6)
    with closing(Trainer(settings, ["a", "b"], ProcessGroup())) as trainer:
        with monkeypatch.context() as patch:
            patch.setattr(Publisher, "save", refusing)
            for part in parts[10:20]:
                append(settings, [part])
                trainer.step()
                trainer.step()
            assert len(trainer.trainings) == 2
            ends = [saved(settings, arm).join.watermark.end for arm in (failing, sound)]
            assert [sum(one.values()) for one in ends] == [
                sum(map(len, parts[:count])) for count in (10, 20)
            ]
        follow(trainer, settings, parts[20:])
        assert len(trainer.trainings) == 1
    assert_as_alone(settings, alone)


def test_an_arm_that_keeps_crashing_holds_up_no_other(tmp_path, alone, monkeypatch, caplog):
    settings, learn = in_folder(tmp_path), Learner.learn
    train(settings, "ab", traffic()[:10])

    def crashing(self, outcomes, now):
        if self._name == "a" and self.trained.impressions > 100:
            raise ZeroDivisionError
        learn(self, outcomes, now)

    monkeypatch.setattr(Learner, "learn", crashing)
    monkeypatch.setattr(source.Quarantine, "search", lambda self, pages: None)
    append(settings, traffic()[10:])
    with (
        caplog.at_level(logging.ERROR),
        closing(Trainer(settings, "ab", ProcessGroup())) as trainer,
    ):
        for _ in range(4):
            trainer.step()
    assert "ZeroDivisionError" in caplog.text
    assert totals(settings, "b") == totals(alone["b"], "b")


@pytest.mark.slow
def test_a_rollback_to_before_the_merge_applies_each_retraction_once(tmp_path):
    def rolled_back(folder, arms):
        settings, parts = in_folder(folder), traffic()
        train(settings, "a", parts[:6])
        train(settings, "b", parts[6:7])
        with closing(open_registry(settings)) as registry:
            version = registry.catalog("b").serving
            train(settings, "b", parts[7:10])
            assert train(settings, arms, parts[10:14]) == [arms]
            registry.amend("b", lambda catalog: catalog.rolling_back(version), {})
        train(settings, arms, [[]])
        return saved(settings, "b").learner.trained

    trained = rolled_back(tmp_path / "shared", "ab")
    assert trained == rolled_back(tmp_path / "alone", "b") and 550 < trained.impressions < 650


def test_an_erasure_reaches_all_arms_and_their_store(tmp_path):
    settings, parts = in_folder(tmp_path), traffic()
    train(settings, "a", parts[:3])
    with closing(Trainer(settings, ["a", "b"], ProcessGroup())) as trainer:
        follow(trainer, settings, parts[3:6])
        (training,) = trainer.trainings

        def files():
            return b"".join(p.read_bytes() for p in tmp_path.glob("arms/**/*") if p.is_file())

        assert b"\xa3bot" in files()
        with closing(Erasures(settings)) as erasures:
            erasures.add(["bot"], 2e9)
        training.finish()
        assert b"\xa3bot" not in files()
