"""Several files are one log, and none is lost or read twice."""

import gzip

import pyarrow as pa
import pytest

from adbandit.datasets.log import ClickLog
from adbandit.datasets.source import FileError
from tests.support.click_files import (
    CLEAN,
    EXPECTED,
    HEADER,
    RECORDS,
    ROWS,
    examples,
    json_lines,
    opened,
    parquet,
    write,
    zipped,
)


def test_the_names_of_folders_are_columns(tmp_path):
    for day, country, click in [(2, "de", 1), (10, "New%20Zealand", 0)]:
        (folder := tmp_path / f"day_of_month={day}" / f"country={country}").mkdir(parents=True)
        write(folder, parquet(pa.table({"ad_id": ["a"], "click": [click]})), "part-0.parquet")
        write(folder, b"\0\1", ".part-0.parquet.crc")
    write(tmp_path, "", "_SUCCESS")
    wanted = [{"day_of_month": 2, "country": "de"}, {"day_of_month": 10, "country": "New Zealand"}]
    assert [row.context for row in examples(ClickLog([tmp_path]))] == wanted
    assert examples(ClickLog([folder / "part-0.parquet"]))[0].context == wanted[1]


def test_several_files_are_one_log(tmp_path):
    paths = [
        write(tmp_path, HEADER + ROWS[0], "a.csv"),
        write(tmp_path, ROWS[1], "b.csv"),
        write(tmp_path, json_lines([{k.upper(): v for k, v in RECORDS[2].items()}]), "c.jsonl"),
    ]
    assert examples(ClickLog(paths)) == EXPECTED


def test_folders_are_columns_at_any_depth_and_in_a_zip(tmp_path):
    files = {f"country={name}/data/x/p.csv": "ad,click\na,1\n" for name in ("de", "fr")}
    for name, text in files.items():
        (tmp_path / "log" / name).parent.mkdir(parents=True)
        write(tmp_path / "log", text, name)
    for log in (ClickLog([tmp_path / "log"]), opened(tmp_path, zipped(files), "log.zip")):
        assert [row.context for row in examples(log)] == [{"country": "de"}, {"country": "fr"}]
        assert log.files == 2


def test_a_folder_may_hold_a_compressed_copy_and_an_empty_part(tmp_path):
    write(tmp_path, CLEAN)
    write(tmp_path, gzip.compress(CLEAN.encode()), "log.csv.gz")
    write(tmp_path, gzip.compress(b""), "part.csv.gz")
    log = ClickLog([tmp_path])
    assert examples(log) == EXPECTED and "its copy log.csv.gz is left out" in log.warnings[0]
    write(tmp_path, '{"entries": 2}', "manifest.json")
    with pytest.raises(FileError, match=r"manifest\.json has no column 'click'"):
        ClickLog([tmp_path])


def test_only_what_is_surely_no_data_is_skipped_and_it_is_named(tmp_path):
    (tmp_path / "_old").mkdir()
    (tmp_path / "licensed").symlink_to(tmp_path / "_old")
    for name in ("licensed_games.csv", "license.csv", "readme_clicks.csv", "licensed/a.csv"):
        write(tmp_path, CLEAN, name)
    skipped = ["LICENSE", "README.md", "_log.csv", ".hidden.csv", "~$log.xlsx"]
    for name in skipped:
        write(tmp_path, "some words", name)
    write(tmp_path, "", "empty.csv")
    log = ClickLog([tmp_path])
    assert (log.files, log.rows) == (4, 12)
    assert all(str(tmp_path / name) in log.warnings[0] for name in [*skipped, "_old", "empty.csv"])


@pytest.mark.parametrize(
    ("plain", "name", "packed", "rows", "said"),
    [
        (9_000, "log.csv.gz", range(12_000), 12_000, "its copy log.csv is left out"),
        (12_000, "log.csv.gz", range(9_000), 12_000, "its copy log.csv.gz is left out"),
        (9_000, "log.csv.gz", [*range(8_999), 7], 18_000, "differ, so both are read"),
        (9, "log.zip", range(9), 9, "its copy log.csv is left out"),
    ],
)
def test_a_packed_twin_loses_and_doubles_no_row(tmp_path, plain, name, packed, rows, said):
    def text(numbers):
        return "ad,click\n" + "".join(f"advert {n % 10},{n % 2}\n" for n in numbers)

    write(tmp_path, text(range(plain)))
    data = text(packed).encode()
    write(tmp_path, gzip.compress(data) if "gz" in name else zipped({"log.csv": data}), name)
    log = ClickLog([tmp_path])
    assert log.rows == rows and said in log.warnings[0]


@pytest.mark.parametrize(
    ("mark", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_that_keeps_its_old_files_is_refused_by_name(tmp_path, mark, name):
    for part in (mark, "day=1/old.parquet", "day=1/compacted.parquet"):
        (tmp_path / part).parent.mkdir(exist_ok=True)
        write(tmp_path, parquet(pa.Table.from_pylist(RECORDS)), part)
    inside = [[tmp_path / "day=1"], list(tmp_path.glob("day=1/*"))]
    for paths in [[tmp_path], *inside * (name != "Iceberg")]:
        with pytest.raises(FileError, match=name):
            ClickLog(paths)


def test_a_file_that_is_given_twice_is_reported(tmp_path):
    log = ClickLog([write(tmp_path, CLEAN)] * 2)
    assert "is given 2 times" in log.warnings[0] and log.rows == 3


def test_a_column_that_one_file_lacks_is_reported(tmp_path):
    paths = [write(tmp_path, CLEAN), write(tmp_path, "ad_id,city,click\n1,Rome,0\n", "b.csv")]
    assert "lacks spend, member" in ClickLog(paths).warnings[0]
