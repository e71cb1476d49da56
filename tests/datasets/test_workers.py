"""Several workers that open one log find what one does, and share its rows."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

from adbandit.datasets import delimited, records, sorting, source
from adbandit.datasets.log import ClickLog
from adbandit.datasets.options import FileOptions
from adbandit.datasets.source import FileError
from tests.support.click_files import json_lines, parquet, write
from tests.support.ranks import on_ranks

ROWS = [
    {"request_id": f"r{n}", "ad_id": f"a{n % 7}", "position": 1 + n % 3, "age": n % 50}
    | {"city": ["Köln", "Leeds", "NA"][n // 50], "click": int(n % 5 == 0)}
    for n in range(120)
]


def text_of(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in (rows[0], *map(dict.values, rows)))


TEXT = text_of(ROWS)
UNLABELLED = [{name: row[name] for name in row if name != "click"} for row in ROWS]
FORMS = {
    "gzip": (
        gzip.compress(f"A title\n{TEXT}\n{TEXT}".replace("r99,a1,1,49", "r99,,1,x").encode()),
        {},
    ),
    "line break": (TEXT.replace("r60,a4,1,10,Leeds", 'r60,a4,1,10,"Le\neds"'), {}),
    "late key": (json_lines([*ROWS, ROWS[0] | {"request_id": "s", "os": "ios"}]), {}),
    "parquet": (parquet(pa.Table.from_pylist(ROWS)), {"ads": "ad_id,size\na1,3\na2,4\n"}),
    "sorted": (text_of([row | {"time": 1_700_000_000 - row["age"]} for row in ROWS]), {}),
    "joined": (text_of(UNLABELLED), {"clicks": "request_id\nr3\nr3\nr77\nr110\nlost\n"}),
}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(source, "READ_BYTES", 700)
    monkeypatch.setattr(delimited, "_MOST_CELLS", 200)
    monkeypatch.setattr(records, "_MOST_CELLS", 200)
    monkeypatch.setattr(sorting, "BATCH_ROWS", 16)


def opened_by(group, path, others):
    """Only the first worker has the log."""
    paths = [path.with_name("absent") if group.rank else path]
    return ClickLog(paths, FileOptions(**others), process_group=group)


def rows_of(batches):
    names = ("ad_id", "context", "ad", "position", "clicks")
    return [row for rows in batches for row in zip(*(vars(rows)[n] for n in names), strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_three_workers_find_what_one_does(tmp_path, small_pieces, form):
    content, more = FORMS[form]
    path = write(tmp_path, content, "log")
    others = {name: write(tmp_path, text, f"{name}.csv") for name, text in more.items()}

    def read(group):
        log = opened_by(group, path, others)
        told = log.rows, log.clicks, log.roles, log.order, log.warnings, list(log.leaks())
        shared = told, log.hashes().tolist(), rows_of([log.sample()])
        held = log.parts.places(5, 110), rows_of(log.outcomes(5, 110))
        log.parts.deal(np.arange(log.length) >= 45, range(group.size)[-2:])
        return shared, *held, [rows.ad_id.tolist() for rows in log.parts.batches(45, 110)]

    ((wanted, _, rows, parts),) = on_ranks(1, read)
    found = on_ranks(3, read)
    assert sorted(np.concatenate([places for _, places, *_ in found])) == list(range(5, 110))
    for shared, places, own, _ in found:
        assert shared == wanted
        assert len(own) > 10 and own == [rows[place - 5] for place in places]
    assert [dealt for *_, dealt in found] == [[], parts[::2], parts[1::2]]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (",Leeds,", ",Leeds,x,y,", "line 52: expected 6 cells, found 8"),
        ("r70,a0,2", "r70,a0,2.0e9", "line 72, column 'position'"),
        ("r70,a0,2,20,Leeds", 'r70,a0,2,20,"Leeds', "line 7[12]"),
        ("r110,a5,3,10,NA,1", "r110,a5,3,10,NA,", "line 112, column 'click': the label is missing"),
    ],
)
def test_every_worker_reports_the_first_fault(tmp_path, small_pieces, right, wrong, message):
    path = write(tmp_path, TEXT.replace(right, wrong))

    def fault(group):
        with pytest.raises(FileError, match=message) as raised:
            ClickLog([path], FileOptions(position="position"), process_group=group)
        return str(raised.value)

    assert on_ranks(3, fault) == on_ranks(1, fault) * 3
