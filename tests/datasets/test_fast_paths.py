"""The compiled and the vectorised paths, against slow and plain references."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest

from adbandit.datasets.cells import CellFormat, examine, shape_of, values
from adbandit.datasets.database import DuckDB
from adbandit.datasets.objects import FeatureColumn, hashes, objects, places
from adbandit.datasets.profile import Summary
from adbandit.datasets.splitting import count_lines, is_line_by_line, split
from adbandit.model.features import Encoder, EncoderState, Tokens
from adbandit.model.features.encoder import SideState
from adbandit.model.features.logged import LoggedSide
from adbandit.model.features.numbers import NumberState, Scale
from tests.support.click_files import CLEAN, RECORDS, json_lines, opened


@pytest.mark.parametrize("separator", [",", "\t", "|", " "])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_text_is_split_as_the_csv_module_does(separator, quoting):
    rng, signs = np.random.default_rng(0), list('ab1é",\t| \\')
    rows = [["".join(rng.choice(signs, rng.integers(4))) for _ in range(3)] for _ in range(500)]
    dialect = {"delimiter": separator, "quoting": quoting, "lineterminator": "\n"}
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    data = text.getvalue().encode()
    assert is_line_by_line(data, separator)
    for found, wanted in zip(split(data, separator, 3), zip(*rows, strict=True), strict=True):
        assert found.to_pylist() == list(wanted)
        assert found.dictionary.to_pylist() == list(dict.fromkeys(wanted))


@pytest.mark.parametrize(("width", "longest"), [(1, 27), (3, 27), (40, 2), (2, 200)])
def test_text_without_quotes_is_split_at_each_separator(width, longest):
    rng, signs = np.random.default_rng(0), list("aaaaaaaaab\0é")
    picks = (rng.choice(len(signs), size) for size in rng.integers(longest, size=2000 * width))
    cells = ["".join(signs[i] for i in one) for one in picks]
    rows = list(zip(*[iter(cells)] * width, strict=True))
    data = "".join(",".join(row) + "\n" for row in rows).encode()
    assert count_lines(data) == 2000
    for found, wanted in zip(split(data, ",", width), zip(*rows, strict=True), strict=True):
        assert found.to_pylist() == list(wanted)
        assert found.dictionary.to_pylist() == list(dict.fromkeys(wanted))


def test_other_text_is_left_to_the_full_parser():
    for text in (b'a,"b\nc"\n', b'5" disk,a\n', b'"a"b,c\n', b'a,"b\n'):
        assert not is_line_by_line(text, ",")
    for text in (
        b"a,b\nc\n",
        b"a,b,c\nd\n",
        b"a,b\nc,d,e\n",
        b"a\nb\n" * 200,
        b"a,b\n" * 200 + b"," * 300 + b"\n",
        b"a,\x01\n",
        b"a," + b"b" * 2**21 + b"\n",
    ):
        assert split(text, ",", 2) is None


def test_a_column_has_the_shapes_of_its_cells():
    rng, signs = np.random.default_rng(0), list("0123456789-.,eE/ na")
    cells = ["".join(rng.choice(signs, rng.integers(7))) for _ in range(5000)]
    (found,) = examine(
        DuckDB(), [pa.array([*cells, "TRUE", "2026-01-02", "1" * 100, "1" * 16])], False
    )
    assert found.shapes.tolist() == list(map(shape_of, found.texts.to_pylist()))


@pytest.mark.parametrize(
    ("way", "plain", "odd"),
    [
        ("text", ["a", "é/<", "007", "NA", "1.50", "", "null"], 'q"\\\x07t'),
        ("number", ["0", "-17", "999999999999999", ""], "1.5"),
        ("id", ["0", "-17", "999999999999999", ""], "7.0"),
    ],
)
def test_plain_cells_have_the_same_values_beside_an_odd_one(way, plain, odd):
    database = DuckDB()
    columns = examine(database, [pa.array(plain), pa.array([*plain, odd])], False)
    quick, slow = values(database, [(cells, CellFormat(way)) for cells in columns])
    assert quick == slow[:-1]
    assert json.loads(slow[-1].as_py()) == {"text": odd, "number": 1.5, "id": "7"}[way]


def test_plain_cells_are_the_same_ids_and_numbers_beside_an_odd_one():
    database, plain = DuckDB(), ["0", "-17", "999999999999999", "", "null", "-17"]
    quick, slow = examine(database, [pa.array(plain), pa.array([*plain, "7.0"])], False)
    assert [*quick.ids(database).to_pylist(), "7"] == slow.ids(database).to_pylist()
    np.testing.assert_array_equal([*quick.numbers(database), 7], slow.numbers(database))


def test_a_summary_has_each_shape_s_count_and_first_cell():
    column = np.random.default_rng(0).choice(["", "7", "8", "1.5", "a", "b"], 500).tolist()
    (cells,), shapes = examine(DuckDB(), [pa.array(column)], False), list(map(shape_of, column))
    found = Summary.of(cells, 2 + np.arange(500), None)
    firsts = sorted(map(shapes.index, set(shapes)))
    assert found.shapes == [(shapes[n], shapes.count(shapes[n]), 2 + n, column[n]) for n in firsts]
    distinct = dict.fromkeys(column)
    assert found.values == [(one, column.count(one), 2 + column.index(one)) for one in distinct]


def test_a_string_of_digits_among_numbers_stays_a_string():
    (cells,) = examine(database := DuckDB(), [pa.array(["7", '"7"', "null"])], True)
    assert values(database, [(cells, CellFormat("number"))])[0].to_pylist() == ["7", '"7"', None]


def test_rows_have_equal_hashes_just_where_their_features_are_equal():
    rng, texts = np.random.default_rng(0), pa.array(["x", None, "1", "12", "21", '"1"', None])[1:]
    codes = {name: rng.integers(len(texts), size=2000) for name in "abc"}
    found = hashes({name: FeatureColumn(texts, own) for name, own in codes.items()}, 2000).tolist()
    rows = list(zip(*(texts.take(own).to_pylist() for own in codes.values()), strict=True))
    assert len(set(found)) == len(set(rows)) == len(set(zip(found, rows, strict=True))) == 125


def test_each_row_is_an_object_of_the_values_that_it_has():
    rng, texts = np.random.default_rng(0), pa.array([None, "1.5", '"é"', "[1, 2]"])
    features = {name: FeatureColumn(texts, rng.integers(4, size=99)) for name in ("a", 'b "c"')}
    for row, found in enumerate(objects(features, 99).to_pylist()):
        cells = {name: texts[codes[row]].as_py() for name, (_, codes) in features.items()}
        assert json.loads(found) == {name: json.loads(one) for name, one in cells.items() if one}
    assert objects({}, 2).to_pylist() == [b"{}"] * 2


@pytest.mark.parametrize("odd", [None, '""', '"a\\nb"', "7", '["a", "b"]', f'"{"x" * 200}"'])
@pytest.mark.parametrize("name", ["Site Id", "query", "unknown"])
def test_a_column_of_strings_has_the_tokens_that_a_request_gets(name, odd):
    side = SideState(fields=5, names={"site_id": 3, "query": 4})
    encoder = Encoder(EncoderState(context=side, ad=side, text=["query"]))
    texts = [*(f'"Café {n}"' for n in range(100)), odd]
    column = {name: FeatureColumn(pa.array(["1", *texts])[1:], np.arange(101))}
    for own in (encoder.contexts, encoder.ads):
        found = LoggedSide(own).encode_places(Tokens.from_rows([b""] * 101), places(column, 101))
        wanted = Tokens.from_rows([own.encode({name: json.loads(one or "null")}) for one in texts])
        assert found.items.tolist() == wanted.items.tolist()
        assert found.starts.tolist() == wanted.starts.tolist()


@pytest.mark.parametrize("odd", [None, "-0", "2.5", "1e300", "-1e-9", "1" * 17, '"7"', "true"])
@pytest.mark.parametrize("name", ["recurring", "continuous", "code", "unscaled", "unknown"])
def test_a_column_of_numbers_has_the_tokens_that_a_request_gets(name, odd):
    scales = {"recurring": 9.0, "continuous": 1.0, "code": 9.0}
    numbers = {
        own: NumberState(scale=Scale.fit({n**2: count for n in range(40)}), field=7 + 3 * place)
        for place, (own, count) in enumerate(scales.items())
    }
    names = {own: 3 + place for place, own in enumerate([*scales, "unscaled"])}
    state = EncoderState(context=SideState(names=names, numbers=numbers), categorical=["code"])
    side, texts = Encoder(state).contexts, [*(str(n**3) for n in range(-30, 70)), "1444", None, odd]
    column = {name: FeatureColumn(pa.array(texts), np.arange(103))}
    found = LoggedSide(side).encode_places(Tokens.from_rows([b""] * 103), places(column, 103))
    wanted = Tokens.from_rows([side.encode({name: json.loads(one or "null")}) for one in texts])
    assert found.items.tolist() == wanted.items.tolist()
    assert found.starts.tolist() == wanted.starts.tolist()


@pytest.mark.parametrize("tile", [1, 30, 2**14])
def test_a_row_has_its_head_and_then_the_tokens_of_its_cells(monkeypatch, tile):
    monkeypatch.setattr("adbandit.model.features.cells._TILE", tile)
    rng, side = np.random.default_rng(0), Encoder(EncoderState()).contexts
    sets = [None, *(json.dumps([f"m{n}" for n in range(size)]) for size in range(14))]
    features = {name: FeatureColumn(pa.array(sets), rng.integers(15, size=99)) for name in "abc"}
    heads, picks = [side.encode({"head": n}) * (n % 3) for n in range(50)], rng.permutation(99)[:50]
    found = LoggedSide(side).encode_places(Tokens.from_rows(heads), places(features, 99)[picks])
    rows = map(json.loads, objects(features, 99).take(picks).to_pylist())
    wanted = Tokens.from_rows([a + side.encode(b) for a, b in zip(heads, rows, strict=True)])
    assert found.items.tolist() == wanted.items.tolist()
    assert found.starts.tolist() == wanted.starts.tolist()


def test_the_hashes_that_models_store_stay_the_same_in_any_format(tmp_path):
    for log in (opened(tmp_path, CLEAN), opened(tmp_path, json_lines(RECORDS), "log.jsonl")):
        assert log.hashes().tolist() == [
            12747051415964841155,
            12973781767844455941,
            2266194495844373199,
        ]
