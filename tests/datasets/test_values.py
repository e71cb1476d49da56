"""A value means the same in a file as in a /rank request."""

import json
from itertools import product

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adbandit import Bandit
from adbandit.datasets.cells import CellFormat, examine
from adbandit.datasets.cells import values as values_in
from adbandit.datasets.database import DuckDB
from adbandit.datasets.source import FileError
from tests.support.click_files import examples, opened
from tests.support.encoders import encoder_for


def column(folder, cells, name="x", separator=",", **options):
    rows = "".join(
        f'"{cell}"{separator}a{separator}{int(n % 7 == 1)}\n' for n, cell in enumerate(cells)
    )
    return opened(folder, f"{name}{separator}ad{separator}click\n{rows}", **options)


DATABASE = DuckDB()


def read_number(text, mark):
    [cells] = examine(DATABASE, [pa.array([text])], typed=False)
    [found] = values_in(DATABASE, [(cells, CellFormat("number", mark))])
    return json.loads(str(found[0]))


def values(log):
    return [next(iter(example.context.values()), None) for example in examples(log)]


@pytest.mark.parametrize(
    ("name", "cells", "sent"),
    [
        ("age", ["31", "31.0", "2.5", "-1e3", " 7. "], [31, 31, 2.5, -1000, 7]),
        ("age", ["1", "2", "", "?", "NaN", "NULL", "NA", "None", "\\N"], [1, 2, *[None] * 7]),
        ("site_id", ["7", "8.0", ""], [7, 8, None]),
        ("siteId", ["7", "8"], ["7", "8"]),
        ("area", ["02139", "10001", "10002"], ["02139", "10001", 10002]),
        ("user", ["9007199254740993", "9007199254740992"], [9007199254740993, "9007199254740992"]),
        ("size", ["S", "M", "42"], ["S", "M", 42]),
        ("country", ["NA", "DE", ""], ["NA", "DE", None]),
        ("member", ["TRUE", "false", "NA"], [True, False, None]),
        ("tags", ["['a', 'b']", "[]", "[1]"], [["b", "a"], [], ["1"]]),
        ("tags", [r'[""\ud83d\ude00"", null]', r'[""a\/b"", true]'], [["😀"], ["a/b", "true"]]),
        ("tags", [r"['\ud83d']", "['a']", "['b']"], [r"['\ud83d']", ["a"], ["b"]]),
        ("age", [*range(40), *["unknown"] * 30], [*range(40), *["unknown"] * 30]),
    ],
)
def test_a_cell_gives_the_tokens_of_the_value_in_a_request(tmp_path, name, cells, sent):
    log = column(tmp_path, cells * 100, name)
    rows = [example.context for example in examples(log)]
    encoder = encoder_for(rows, log.categorical)
    from_file = [encoder.context(row) for row in rows[: len(cells)]]
    assert from_file == [encoder.context({name: value}) for value in sent]
    assert len(set(from_file)) == len(set(map(str, sent)))


def test_only_columns_that_look_like_codes_are_stored_as_categorical(tmp_path):
    text = "age,paid,zip,site_id,hour,os,click\n31,3,10001,7,9,ios,1\n"
    assert opened(tmp_path, text).categorical == ["site_id", "zip"]
    log = opened(tmp_path, text, categorical=["HOUR"], known_categorical=["age", "absent"])
    assert log.categorical == ["age", "hour", "site_id", "zip"]


@pytest.mark.parametrize("name", ["siteid", "USERID", "pubid", "countrycode", "homeZip"])
def test_a_name_that_may_be_a_codes_gets_a_warning(tmp_path, name):
    log = column(tmp_path, [7, 8], name)
    assert values(log) == [7, 8]
    assert f"--categorical {name}" in log.warnings[0]
    assert not column(tmp_path, [7, 8], name, categorical=[name]).warnings


@pytest.mark.parametrize("name", ["financial_aid", "prepaid", "maxBid", "centroid"])
def test_a_word_that_ends_in_id_is_a_plain_number(tmp_path, name):
    log = column(tmp_path, [7, 8], name)
    assert (values(log), log.categorical, log.warnings) == ([7, 8], [], [])


@pytest.mark.parametrize("cells", [["1,234", "1,234,567", "999"], ["1.125", "2.100"]])
def test_codes_keep_marks_that_could_be_thousands(tmp_path, cells):
    log = column(tmp_path, cells, separator=";", categorical=["x"])
    assert values(log) == cells
    assert repr(cells[0]) in log.warnings[0]


@pytest.mark.parametrize(("separator", "mark"), [",.", ";,"])
def test_codes_with_fractions_keep_their_digits_and_say_so(tmp_path, separator, mark):
    versions = ["2.0", "2.1", "2.10", "1.125"]
    cells = [version.replace(".", mark) for version in versions]
    log = column(tmp_path, cells, separator=separator, categorical=["x"])
    assert values(log) == versions
    assert "as the string '2.1'" in log.warnings[0]


def test_json_values_are_kept_as_they_are(tmp_path):
    context = {"a": "?", "b": " NA", "c": "31", "d": 31, "e": True, "f": "TRUE", "g": ""}
    [example] = examples(opened(tmp_path, json.dumps({"click": 1, "context": context})))
    assert json.dumps(example.context) == json.dumps(context)


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_is_read_back_exactly_with_either_decimal_mark(number):
    for mark in ".,":
        text = repr(number).replace(".", mark)
        assert read_number(text, mark) == number


@pytest.mark.parametrize(("mark", "thousands"), [".,", ",.", ", ", ".'"])
def test_a_number_is_read_back_at_any_size_and_precision(mark, thousands):
    for number, places, grouped in product(
        [0.875, -0.125, 12.375, 1234.5, 7e6], range(6), ["", ","]
    ):
        text = f"{number:{grouped}.{places}f}".translate(str.maketrans(".,", mark + thousands))
        assert read_number(text, mark) == round(number, places), text


@pytest.mark.parametrize(
    ("cells", "separator", "options", "expected"),
    [
        (["1,234", "0,5"], ",", {}, 1.234),
        (["0,875", "5"], ";", {}, 0.875),
        (["1,234", "0.5"], ",", {}, 1234),
        (["1.234", "0,5"], ";", {}, 1234),
        (["1.234", "5"], ",", {}, 1.234),
        (["1,234", "5"], ";", {}, 1.234),
        (["1,234", "5"], ",", {"decimal": "."}, 1234),
    ],
)
def test_the_file_decides_what_a_lone_mark_means(tmp_path, cells, separator, options, expected):
    assert values(column(tmp_path, cells, separator=separator, **options))[0] == expected


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1.234", ";")])
def test_a_mark_that_nothing_explains_is_refused(tmp_path, cell, separator):
    with pytest.raises(FileError, match=r"line 3, column 'x'.*--decimal"):
        column(tmp_path, ["5", cell], separator=separator)


@pytest.mark.parametrize(("cell", "read"), [("about 5", "about 5"), ("inf", None)])
def test_a_stray_cell_is_reported_and_leaves_the_column_numbers(tmp_path, cell, read):
    log = column(tmp_path, [*range(20), cell])
    assert values(log) == [*range(20), read]
    assert "line 22, column 'x'" in log.warnings[0]


@pytest.mark.parametrize("form", ["${}.50", "-£{}", "{},50\N{NO-BREAK SPACE}€", "{}%"])
def test_amounts_with_a_unit_stay_text_and_say_so(tmp_path, form):
    cells = [form.format(n) for n in range(50)]
    log = column(tmp_path, cells)
    assert values(log) == cells
    assert "line 2, column 'x': amounts such as" in log.warnings[0]


def test_price_bands_are_plain_categories(tmp_path):
    assert not column(tmp_path, ["$", "$$", "$0-$10", "under $5"]).warnings


@pytest.mark.parametrize("form", ["a|b", "{a,b}", "a; b", "a,b"])
def test_tags_get_a_warning_that_names_the_flag_that_splits_them(tmp_path, form):
    cells = [form, form.replace("a", "c"), form.replace("b", "c"), "a", ""]
    assert "--sets x" in column(tmp_path, cells).warnings[0]
    log = column(tmp_path, cells, sets=["x"])
    assert (values(log), log.warnings) == ([["a", "b"], ["c", "b"], ["a", "c"], ["a"], None], [])


def test_places_with_commas_and_hexadecimal_codes_get_no_warning(tmp_path):
    assert not column(tmp_path, ["Paris, France", "Lyon, France", "Leeds, UK"]).warnings
    assert not column(
        tmp_path, ["241546e0", "12345678", "68fd1e64", "0a1b2c3d", "beefbeef"]
    ).warnings


def test_a_list_of_whole_numbers_is_a_set_of_codes_in_a_request_too(tmp_path):
    path, bandit = tmp_path / "log.csv", Bandit(model="blr")
    path.write_text("x,ad,click\n" + '"[1, 20]",a,0\n"[3]",a,1\n' * 200)
    bandit.train(path)
    rates = [
        bandit.rank({"context": {"x": sent}, "candidates": [{"id": "a"}]}).ads[0].ctr
        for sent in ([3], ["3"], [20, 1], ["1", "20"])
    ]
    assert rates[0] == rates[1] > 0.9 and rates[2] == rates[3] < 0.1


def test_a_set_may_show_its_separator_late_or_be_written_by_numpy(tmp_path):
    for last in ("cars|golf", "['cars' 'golf']"):
        text = "x,click\n" + "".join(f"t{n},0\n" for n in range(50)) + f"{last},1\n"
        assert examples(opened(tmp_path, text, sets=["x"]))[-1].context == {"x": ["cars", "golf"]}
