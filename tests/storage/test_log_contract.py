"""What every event log does, embedded or on Kafka."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from adbandit.core.events import Message
from adbandit.storage import open_log
from tests.support.stores import numbered, values


def pages_of(log, limit):
    pages = [log.read({}, limit=limit)]
    while pages[-1].behind:
        pages.append(log.read(pages[-1].offsets, limit=limit))
    return pages


def test_a_new_log_is_empty(log):
    page = log.read({})
    assert (page.records, page.behind, page.lag, page.expired) == ([], frozenset(), 0, 0)


def test_each_message_is_read_once_and_a_key_keeps_its_order(log):
    log.append(numbered(300))
    log.append(numbered(300, start=300))
    records = [record for page in pages_of(log, 64) for record in page.records]
    assert sorted(int(record.value) for record in records) == list(range(600))
    for key in range(7):
        own = [record for record in records if int(record.value) % 7 == key]
        assert [int(record.value) for record in own] == list(range(key, 600, 7))
        assert len({record.partition for record in own}) == 1
    assert all(abs(record.time - time.time()) < 600 for record in records)


def test_a_page_names_the_partitions_with_unread_records(log):
    log.append(numbered(100))
    page = log.read({}, limit=10)
    assert page.behind == {name for name, held in log.bounds().items() if held}
    assert page.lag == 100 - len(page.records)
    assert 10 <= len(page.records) < 10 + len(page.offsets)


def test_another_reader_gets_the_same_pages_from_any_of_them(log, settings):
    log.append(numbered(200))
    pages = pages_of(log, 50)
    with closing(open_log(settings)) as other:
        assert other.read(pages[1].offsets, limit=50) == pages[2]
        assert other.read({}, limit=50) == pages[0]


def test_until_ends_a_read_and_leaves_the_rest_for_later(log):
    log.append(numbered(40))
    first = log.read({}).offsets
    log.append(numbered(40, start=40))
    second = log.read(first).offsets
    log.append(numbered(40, start=80))
    assert sorted(map(int, values(log, first, second))) == list(range(40, 80))
    assert sorted(map(int, values(log, second))) == list(range(80, 120))
    assert values(log, until={}) == []


def test_offsets_of_another_log_are_ignored(log):
    log.append(numbered(5))
    page = log.read({"another-log": 3})
    assert (len(page.records), page.expired) == (5, 0)


def test_an_offset_past_the_end_reads_what_comes_next(log):
    page = log.read(dict.fromkeys(log.bounds(), 1000))
    log.append(numbered(5))
    assert len(log.read(page.offsets).records) == 5


def test_any_bytes_survive_and_so_do_three_megabytes(log):
    sent = [b"", b"\xff\x00", b"x" * 3_000_000]
    assert log.append([Message("ключ", value) for value in sent]) == 0
    assert values(log) == sent


def test_writers_that_start_together_lose_nothing(log, settings):
    def write(start):
        with closing(open_log(settings)) as own:
            for offset in range(0, 50, 10):
                own.append(numbered(10, start + offset))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [0, 50, 100]))
    assert sorted(map(int, values(log))) == list(range(150))
