from contextlib import closing

import pytest

from adbandit.core.errors import Unavailable
from adbandit.core.events import Message
from adbandit.storage.outbox import Outbox
from adbandit.storage.sqlite_log import SqliteLog
from tests.support.stores import numbered, values


@pytest.fixture
def outbox(tmp_path):
    with closing(Outbox(tmp_path / "outbox.db", max_bytes=200_000)) as outbox:
        yield outbox


def test_messages_leave_in_order_and_once(outbox, log):
    outbox.append(numbered(3000, keys=1))
    while outbox.waiting():
        outbox.forward(log)
    assert outbox.forward(log) == (0, 0)
    assert list(map(int, values(log))) == list(range(3000))


def test_a_failed_send_leaves_them_waiting(outbox, tmp_path):
    outbox.append(numbered(10))
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable):
        outbox.forward(SqliteLog(tmp_path / "file" / "log.db"))
    assert outbox.waiting() == 10


def test_a_full_outbox_refuses_until_it_is_emptied(outbox, tmp_path):
    outbox.append([Message("key", b"x" * 250_000)])
    with pytest.raises(Unavailable, match="outbox is full"):
        outbox.append(numbered(1))
    with closing(SqliteLog(tmp_path / "log.db")) as log:
        outbox.forward(log)
    outbox.append(numbered(1))
    assert outbox.waiting() == 1


def test_one_forwards_at_a_time(outbox, tmp_path):
    with closing(Outbox(tmp_path / "outbox.db", 1)) as other:
        assert (outbox.take_turn(), other.take_turn()) == (True, False)
        outbox.close()
        assert other.take_turn()
