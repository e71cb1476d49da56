"""However a log is saved, it gives the same examples."""

import bz2
import gzip
import io
import json
import lzma
import re
import tracemalloc
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest

from adbandit.datasets.log import ClickLog
from adbandit.datasets.options import FileOptions
from adbandit.datasets.source import FileError
from adbandit.model.features import Example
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

EUROPEAN = CLEAN.replace(",", ";").replace("1250.5", "1.250,5")


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


NAMES = HEADER.strip().split(",")
R_TABLE = HEADER + "".join(f'"{n}",{row}' for n, row in enumerate(ROWS, 1))
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": EUROPEAN,
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Clicks, March\n\n" + CLEAN,
    "padded title": "Report;;;;\nExported;2024-03-01;;;\n" + EUROPEAN,
    "index": f",{HEADER}" + "".join(f"{n},{row}" for n, row in enumerate(ROWS)),
    "stray spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace("ad_id", "Ad ID").replace("click", "CLICK"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "repeated header": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "two exports joined": "".join(
        "\ufeff" + part
        for part in [HEADER + ROWS[0], '"Ad ID",City ,SPEND,member,Click,\n' + ROWS[1], ROWS[2]]
    ),
    "yes and no": CLEAN.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "TRUE and FALSE": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",FALSE\n"),
    "floats": CLEAN.replace(",1\n", ",1.0\n").replace(",0\n", ",0.0\n").replace("12,", "12.0,"),
    "gzip": gzip.compress(EUROPEAN.encode("utf-16")),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"10.csv": ROWS[2], "9.csv": HEADER + ROWS[0] + ROWS[1], "__MACOSX/._9": "x"}),
    "xlsx": workbook([["Report"], [], NAMES, *([r.get(name) for name in NAMES] for r in RECORDS)]),
    "row names": R_TABLE,
    "row names, spaces": re.sub("([^,\n]+)", r'"\1"', R_TABLE.replace('"', "")).replace(",", " "),
    "spaces": CLEAN.replace("São Paulo", '"São Paulo"').replace(",", " "),
    "aligned spaces": CLEAN.replace("São Paulo,", '"São Paulo",?').replace(",", "   "),
    "aligned quotes": CLEAN.replace(",Leeds", ',   "Leeds"'),
    "old line ends": CLEAN.replace("\n", "\r"),
    "one or blank": CLEAN.replace(",0\n", ",\n"),
    "json lines": json_lines(RECORDS),
    "gzipped json lines": gzip.compress(json_lines(RECORDS).encode("utf-8-sig")),
    "parquet": parquet(pa.Table.from_pylist(RECORDS)),
    "gzipped parquet": gzip.compress(parquet(pa.Table.from_pylist(RECORDS))),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_examples(tmp_path, way):
    log = opened(tmp_path, SAVED[way], "log")
    assert examples(log) == EXPECTED
    assert (log.rows, log.clicks) == (3, 1)


def test_a_skipped_title_is_reported(tmp_path):
    [warning] = opened(tmp_path, SAVED["title"]).warnings
    assert "line 1: skipped as a title" in warning


def test_windows_1252_may_first_show_far_into_the_file(tmp_path):
    text = "city,click\n" + "Leeds,0\n" * 20_000 + "Köln,1\n"
    assert examples(opened(tmp_path, text.encode("cp1252")))[-1].context == {"city": "Köln"}


def test_a_guessed_encoding_is_shown_and_can_be_set(tmp_path):
    saved = "ad,city,click\na,Москва,1\na,Leeds,0\n".encode("cp1251")
    assert "read as Windows-1252, as in 'Ìîñêâà'; --encoding" in opened(tmp_path, saved).warnings[0]
    log = opened(tmp_path, saved, encoding="Windows-1251")
    assert (examples(log)[0].context, log.warnings) == ({"city": "Москва"}, [])
    with pytest.raises(FileError, match="is not utf-8 throughout"):
        opened(tmp_path, saved, encoding="utf-8")


@pytest.mark.parametrize("save", [json_lines, lambda rows: parquet(pa.Table.from_pylist(rows))])
def test_names_and_paths_stay_text(tmp_path, save):
    context = {'a"); DROP TABLE rows; --': "x'y", "$.b/~[0]*": "$$?"}
    (folder := tmp_path / "it's [*]").mkdir()
    assert examples(opened(folder, save([context | {"click": 1}]), "a'?.x"))[0].context == context


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    text = "".join(ROWS)
    assert examples(opened(tmp_path, text, columns=HEADER.strip().split(","))) == EXPECTED
    first = examples(opened(tmp_path, text, label="4", ad_id="c0"))[0]
    assert first == Example({"c1": "Köln", "c2": 1250.5, "c3": True}, "007", {}, True)


def test_a_name_given_to_two_columns_is_refused(tmp_path):
    with pytest.raises(FileError, match="--columns gives the name 'age' to several"):
        opened(tmp_path, "1,2,0\n3,4,1\n", columns=["age", "Age", "click"])
    log = opened(tmp_path, "1,2,3,0\n3,4,5,1\n", columns=["a", "x", "x", "click"], ignore=["x"])
    assert [example.context for example in examples(log)] == [{"a": 1}, {"a": 3}]


def test_a_row_that_differs_from_a_numbered_header_by_a_sign_is_kept(tmp_path):
    assert opened(tmp_path, "0,1,2\n0,-1,2\n1,5,2\n0,3,4\n", label="0").rows == 3


def test_a_sparse_first_row_is_no_title(tmp_path):
    assert opened(tmp_path, "1,,,,\n0,a,b,c,d\n0,e,b,c,d\n0,a,f,g,h\n").rows == 4


def test_a_header_is_found_though_a_value_equals_its_name(tmp_path):
    log = opened(tmp_path, "mobile,age,won\nmobile,3,1\ndesktop,4,0\n", label="won")
    assert log.rows == 2


def test_quotation_marks_in_tsv_may_be_text_or_quoting(tmp_path):
    cells = ['"Best" deal', '"open', '5" disk', '"say ""hi"""', '"a\tb"', '"a\nb"']
    log = opened(tmp_path, "title\tclick\n" + "".join(f"{cell}\t1\n" for cell in cells))
    titles = [example.context["title"] for example in examples(log)]
    assert titles == [*cells[:3], 'say "hi"', "a\tb", "a\nb"]


def test_a_stray_zero_byte_does_not_make_text_utf_16(tmp_path):
    assert examples(opened(tmp_path, CLEAN.replace("Leeds", "Leeds\0")))[:2] == EXPECTED[:2]


def test_criteo_categories_stay_categories_and_trailing_cells_may_be_absent(tmp_path):
    full = "\t".join(["1", "-2", *[""] * 12, "12345678", "1e345678", "00001e10", *["ab"] * 23])
    log = opened(tmp_path, gzip.compress(f"0\t5\n{full}\n{full}\n".encode()), format="criteo")
    short, long, _ = examples(log)
    assert short == Example({"I1": 5}, None, {}, False)
    assert long.click and "I2" not in long.context
    wanted = {"I1": -2, "C1": "12345678", "C2": "1e345678", "C3": "00001e10", "C26": "ab"}
    assert wanted.items() <= long.context.items()
    assert "C1" in log.categorical


NESTED = {
    "request_id": "r1",
    "price": 0.4,
    "ad_id": 7,
    "click": 1,
    "context": {"age": 31, "interests": ["cars", "golf"], "size": "big"},
    "features": {"size": 3},
}
AS_TEXT = NESTED | {side: json.dumps(NESTED[side]) for side in ("context", "features")}


@pytest.mark.parametrize(
    "content",
    [json_lines([NESTED]), *(parquet(pa.Table.from_pylist([row])) for row in (NESTED, AS_TEXT))],
    ids=["json lines", "structs", "json text"],
)
def test_rows_may_be_shaped_like_requests(tmp_path, content):
    expected = Example(NESTED["context"], "7", NESTED["features"], True)
    assert examples(opened(tmp_path, content, "log")) == [expected]


def test_parquet_types_become_request_values(tmp_path):
    table = pa.table(
        {
            "click": [True, False],
            "share": pa.array([0.1, float("nan")], pa.float32()),
            "cost": [Decimal("1.50"), None],
            "os": pa.array(["ios", None]).dictionary_encode(),
            "seen": pa.array([1, 2], pa.timestamp("ns", "Asia/Tokyo")),
            "day": pa.array([19_000, 19_001], pa.date32()),
            "until": pa.array([None, 2**31 - 1], pa.date32()),  # a database's "infinity"
            "tags": [[1, 2], None],
            "__index_level_0__": [5, 6],
        }
    )
    first, second = examples(opened(tmp_path, parquet(table)))
    assert first.context == {"share": 0.1, "cost": 1.5, "os": "ios", "tags": [1, 2]}
    assert second.context.keys() <= {"until"}


def test_parquet_bytes_are_text_and_wide_decimals_are_numbers(tmp_path):
    city, wide = "münchen".encode(), pa.decimal256(76, 38)
    columns = {
        "request_id": [b"\xff\0"],
        "ad_id": pa.array([Decimal(2**62 + 1)], wide),
        "click": pa.array([Decimal(0)], wide),
        "price": pa.array([Decimal("0.1")], wide),
        "city": [city],
        "coded": pa.array([city]).dictionary_encode(),
        "tags": [[city]],
        "m": pa.array([[(b"k", city)]], pa.map_(pa.binary(), pa.binary())),
    }
    context = dict.fromkeys(["city", "coded", "m.k"], "münchen") | {
        "price": 0.1,
        "tags": ["münchen"],
    }
    wanted = [Example(context, str(2**62 + 1), {}, False)]
    assert examples(opened(tmp_path, parquet(pa.table(columns)))) == wanted
    saved = parquet(pa.table(columns | {"old": ["münchen".encode("cp1252")]}))
    with pytest.raises(FileError, match=r"column 'old' cannot be read .* --ignore"):
        opened(tmp_path, saved)
    assert examples(opened(tmp_path, saved, ignore=["old"])) == wanted


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows of data"),
        ("{}\n{}\n", "no rows of data"),
        (CLEAN + "1,Rome\n", r"line 5: expected 5 cells, found 2.*column 'spend'"),
        (CLEAN + "1,Rome,1,5,true,0\n", "line 5: expected 5 cells, found 6"),
        (CLEAN + '1,"Rome,2,true,0\n' + ROWS[0], "line 5: a quotation mark"),
        (CLEAN + '1,"Rome,2,true,0\n2,Pisa",2,true,0\n', "line 5, column 'city': a quotation"),
        ("a,A,click\n1,2,0\n", "line 1, column 'a': several columns have this name"),
        ("a~b~click\n1~2~0\n", "no columns separated by"),
        ("0 3:1 17:1\n1 4:1 17:1\n", "libsvm"),
        ("+1 qid:2 3:0.5 # a\r\n-1 qid:2 4:1e-3 9:1\r\n", "libsvm"),
        ("0\t1:3:1\t2:17:1", "libsvm"),
        (
            HEADER + '1,"a\nb",2,true,0\n1,Rome,1,5,true,0,7,8\n',
            "line 4: expected 5 cells, found 8",
        ),
        ('{"click": 1}\n\n{"click": \n', "line 3: not one JSON object"),
        ('{"click": 1}\n[1]\n', "line 2: should be a JSON object"),
        ('[{"click": 1}]', "JSON array"),
        (SAVED["gzip"][:-12], "compressed data is damaged"),
        (SAVED["parquet"][:-12], "no Parquet file, or is damaged"),
        ("1 |user age:3 ios |ad a1\n-1 |user age:4 |ad a2\n", "Vowpal Wabbit's format"),
        ("0 | price:.23 sqft:.25\n1 2 'second | price:.18\n", "Vowpal Wabbit's format"),
        ("1|u de|a a1\n-1|u fr|a a2\n-1|u de|a a2\n", "Vowpal Wabbit's format"),
        (HEADER + '1,"a\n\nb",2,true,0\n\n\n1,Rome\n', "line 7: expected 5 cells"),
        (CLEAN + ROWS[0] * 400 + "1,Rome,1,5,true,0,7,8\n", "line 405: expected 5 cells"),
        (b"a,click\n\x81\x8d,1\n", "given with --encoding"),
        (SAVED["zstd"][:-9], "compressed data is damaged"),
        (b"PK\x03\x04 and so on", "spreadsheet"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_broken_file_is_refused_with_the_place_and_cause(tmp_path, content, message):
    with pytest.raises(FileError, match=message):
        opened(tmp_path, content)


def test_a_range_of_rows_spans_chunks_and_reports_progress(tmp_path):
    path = write(tmp_path, "n,click\n" + "".join(f"{n},{n % 2}\n" for n in range(23_000)))
    scanned, read = [], []
    log = ClickLog([path], FileOptions(extra=["n"], ad_id="n"), scanned.append)
    chunks = list(log.chunks(7_001, 22_000, progress=read.append))
    assert [len(chunk.examples) for chunk in chunks] == [10_000, 4_999]
    assert [n for chunk in chunks for n in chunk.extra] == list(range(7_001, 22_000))
    assert scanned == sorted(scanned) and scanned[-1] == read[-1] == 1


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(tmp_path):
    def peak(rows):
        path = write(tmp_path, "u,click\n" + "".join(f"u{n},{n % 2}\n" for n in range(rows)))
        tracemalloc.start()
        assert sum(len(chunk.examples) for chunk in ClickLog([path]).chunks()) == rows
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1000)  # the first call also loads the compiled loops
    assert peak(390_000) < 1.1 * peak(130_000)  # both are cut into blocks of 65,000
