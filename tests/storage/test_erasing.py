"""The list of forgotten users, and their events in the stores."""

import json
import random
import socket
from contextlib import closing

import numpy as np
import pytest

from adbandit.core import events
from adbandit.core.config import make_settings
from adbandit.core.errors import Unavailable
from adbandit.core.events import DecisionEvent, Message, OrderEvent, Record
from adbandit.core.forgetting import Forgotten, erasures_of
from adbandit.core.users import id_hash, is_stand_in
from adbandit.ranking import Ranker
from adbandit.storage import sqlite_records
from adbandit.storage.erasures import Erasures, read_forgotten
from adbandit.storage.log_erasing import erase_log
from adbandit.storage.opening import open_existing_log
from adbandit.storage.sqlite_log import SqliteLog
from tests.support.loop import Clock
from tests.support.servers import back_end
from tests.support.stores import values
from tests.support.traces import CONTEXT, USER, files_with_traces, has_trace


def decision(user=USER, context=CONTEXT, time=1.0):
    (clock := Clock()).now = time
    ranker = Ranker(make_settings({"candidate_sample": 1}), clock)
    return ranker.rank({"user_id": user, "context": context, "candidates": [{"id": "a"}]}).message


def screen(value, user=USER, until=2.0):
    (record,) = Forgotten(erasures_of([user], until, [b"twelve bytes"])).screen(
        [Record("0", 0, value, 0.0)]
    )
    return record


def test_an_earlier_event_keeps_its_length_its_ads_and_its_user_s_hash():
    for user, context in ((USER, CONTEXT), ("7", {})):
        value = decision(user, context).value
        before, after = events.decode(screen(value, "another")), events.decode(screen(value, user))
        assert before.user_id == user and before.candidates
        assert is_stand_in(after.user_id) and id_hash(after.user_id) == id_hash(user)
        assert (bytes(after.context), after.candidates, after.ads) == (b"{}", None, before.ads)
        assert len(screen(value, user).value) == len(value)
    later = decision(time=2.001).value
    assert screen(later).value == later


def test_orders_and_broken_events_lose_the_id_too():
    order = events.encode(OrderEvent(time=1, order_id="o", user_id=USER, items=[])).value
    assert is_stand_in(events.decode(screen(order)).user_id)
    assert not has_trace(screen(decision().value[:-5]).value)
    another_s = decision("another", {}).value[:-5]
    assert screen(another_s).value == another_s


def test_a_store_that_has_missed_an_erasure_out_of_order_is_given_all():
    first, late, last = (erasures_of([name], time) for time, name in enumerate("abc", 1))
    assert len(Forgotten(first, late, last).since(Forgotten(first).mark)) == 2
    assert len(Forgotten(first, late, last).since(Forgotten(first, last).mark)) == 3


@pytest.mark.slow
def test_erasures_one_after_another_leave_no_byte_in_a_log_that_grows_and_is_trimmed(tmp_path):
    rng, clock, parts, written = random.Random(0), Clock(), [], []
    template = decision("<who>", {"of": "<who>"}, time=7.25).value

    def event(user):
        return template.replace(b"<who>", user.encode()).replace(b"7.25", b"%r" % clock.now)

    with closing(SqliteLog(tmp_path / "events.db", retention=250, clock=clock)) as log:
        for turn in range(4):
            for _ in range(100):
                clock.now += 1
                users = [f"<u{rng.randrange(turn, 30)}>" for _ in range(rng.randrange(1, 90))]
                log.append([Message("", event(user)) for user in users])
                written += users
            parts.append(erasures_of([f"<u{turn}>"], clock.now))
            erase_log(log, Forgotten(*parts))
            stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
            assert b"<u%d>" % turn not in stored and b"<u%d>" % (turn + 1) in stored
        (held,) = log.bounds().values()
        found = [json.loads(value)["user_id"] for value in values(log)]
    assert held.start and list(map(id_hash, found)) == list(map(id_hash, written[held.start :]))
    assert {user for user in found if not is_stand_in(user)} == {f"<u{n}>" for n in range(4, 30)}


def test_an_outbox_s_sent_events_leave_no_byte(tmp_path):
    with closing(SqliteLog(tmp_path / "outbox.db")) as log:
        log.append([decision()] * 50)
        log.discard(50)
        assert files_with_traces(tmp_path)
        erase_log(log, Forgotten(erasures_of([USER], 2.0)))
        assert not files_with_traces(tmp_path)


def test_a_reader_gets_what_the_log_still_holds_without_the_user(settings, log):
    log.append([decision(), decision("another", {"town": "Oslo"})])
    with closing(Erasures(settings)) as erasures:
        erasures.add([USER], 2.0)
    with closing(open_existing_log(settings)) as reader:
        seen = [events.decode(Record("0", 0, value, 0.0)) for value in values(reader)]
    assert all(isinstance(one, DecisionEvent) for one in seen)
    assert {bytes(one.context) for one in seen} == {b"{}", b'{"town":"Oslo"}'}


@pytest.mark.servers
def test_machines_give_redis_back_the_list_that_it_has_lost(tmp_path):
    import redis

    users = [str(n) for n in range(1500)]
    with back_end("kafka+redis") as stores:
        machine, laptop = (make_settings({"data_dir": tmp_path / n, **stores}) for n in "ab")
        with closing(Erasures(machine)) as erasures:
            erasures.add(users[:-1], 1.0)
            erasures.read()
            erasures.mirror()
        with redis.Redis.from_url(stores["registry"]) as client:
            client.flushdb()
        with closing(Erasures(machine)) as erasures:
            erasures.add(users[-1:], 2.0)
            erasures.read()
            erasures.mirror()
        covered = read_forgotten(laptop).covers(np.array(list(map(id_hash, [*users, "x"])), "u8"))
    assert covered.tolist() == [True] * len(users) + [False]


def test_a_reader_that_cannot_learn_who_is_forgotten_reads_nothing(tmp_path):
    with closing(SqliteLog(tmp_path / "events.db")) as log:
        log.append([decision()])
    with closing(socket.socket()) as unused:
        unused.bind(("127.0.0.1", 0))
        registry = f"redis://127.0.0.1:{unused.getsockname()[1]}/0"
        with pytest.raises(Unavailable):
            open_existing_log(make_settings({"data_dir": tmp_path, "registry": registry}))


def test_a_short_id_hides_no_other_user_s_malformed_event():
    forgotten = Forgotten(erasures_of(["1"], 0.0))
    assert not forgotten.named_in('{"format":1,"user_id":"bob","ads":')
    assert forgotten.named_in('{"user_id": 1, "ads":') and forgotten.named_in('{"user_id":"1')


def test_a_large_registry_is_rebuilt_once_and_then_overwrites_what_it_replaces(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sqlite_records, "_MOST_REBUILT", 0)
    with closing(sqlite_records.SqliteRecords(tmp_path / "models.db")) as records:
        for secret in (b"first secret", b"second secret"):
            for value in (secret * 100_000, b"erased"):
                records.swap("arm", {}, {"checkpoint": value})
            records.scrub()
            assert not any(secret in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.servers
def test_a_damaged_list_is_made_anew_from_redis(tmp_path):
    with back_end("kafka+redis") as values:
        settings = make_settings(values | {"data_dir": tmp_path})
        (tmp_path / "forgotten.db").write_bytes(b"not a database" * 1000)
        with closing(Erasures(settings)) as erasures:
            erasures.add(["u"], 1.0)
            assert len(erasures.read()) == 1
            erasures.mirror()
    assert len(read_forgotten(make_settings({"data_dir": tmp_path}))) == 1
