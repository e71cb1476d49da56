"""Which column is taken as what."""

import json
import random

import pytest

from adbandit.datasets.source import FileError
from adbandit.model.features import Example
from tests.support.click_files import examples, opened, write

LOG = """,timestamp,item_id,position,click,propensity_score,user,size
0,2019-11-24 00:00:17+00:00,79,2,0,0.125,a,big
1,2019-11-24 00:00:19+00:00,14,1,1,1.000,b,small
"""


def test_usual_names_are_recognised_and_the_rest_is_context(tmp_path):
    log = opened(tmp_path, LOG, ad_features=["SIZE"])
    [chunk] = log.chunks(propensities=True)
    assert chunk.examples == [
        Example({"user": "a"}, "79", {"size": "big"}, False, 1),
        Example({"user": "b"}, "14", {"size": "small"}, True, 0),
    ]
    assert chunk.propensities == [0.125, 1.0]
    assert [told.role for told in log.roles] == [
        *("ignored", "time", "ad id", "position", "label", "propensity", "context"),
        "ad feature",
    ]


def test_positions_count_from_zero_where_the_file_has_a_zero(tmp_path):
    log = opened(tmp_path, "slot,os,click\n0,a,1\n2,b,0\n", position="slot")
    assert [example.position for example in examples(log)] == [0, 2]


def test_positions_may_be_json_strings(tmp_path):
    text = "".join(f'{{"position": "{n}", "ad_id": "a", "click": "0"}}\n' for n in (1, 2))
    assert [example.position for example in examples(opened(tmp_path, text))] == [0, 1]


def test_a_bad_propensity_matters_only_to_those_who_ask_for_it(tmp_path):
    log = opened(tmp_path, LOG.replace("0.125", "0"))
    assert len(examples(log)) == 2
    with pytest.raises(FileError, match="line 2, column 'propensity_score'"):
        list(log.chunks(propensities=True))


def test_the_rarer_of_two_unknown_labels_is_the_click(tmp_path):
    text = "39, a, <=50K\n50, b, <=50K.\n38, ?, >50K.\n40, c, <=50K\n41, d, >50K\n"
    log = opened(tmp_path, text)
    assert [example.click for example in examples(log)] == [False, False, True, False, True]
    assert "'c2' is taken as the label" in log.warnings[0]
    assert "'>50K.' in column 'c2' is taken as a click" in log.warnings[1]
    assert opened(tmp_path, text, click_value="<=50K").clicks == 3


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LOG + "2,,1,1,maybe,1,a,b\n", {}, "line 4, column 'click': 'maybe' is no label"),
        ("a,click\n1,0\n2,0\n3,maybe\n", {}, "line 4, column 'click': 'maybe' is no label"),
        (LOG + "2,,1,1,2,1,a,b\n", {}, "line 4, column 'click': '2' is no label"),
        (LOG + "2,,1,1,,1,a,b\n", {}, "line 4, column 'click': the label is missing"),
        (
            '{"a": 1}\n{"a": 1, "click": 1}\n{"click": 0}\n',
            {},
            "line 1, column 'click': the label is missing",
        ),
        (LOG + "2,,1,1.5,0,1,a,b\n", {"position": "3"}, "line 4, column 'position': '1.5'"),
        (LOG + "2,,1.2E+17,1,0,1,a,b\n", {}, "line 4, column 'item_id': a spreadsheet has"),
        ('{"ad_id": ["a", "b"], "click": 1}\n', {}, "line 1, column 'ad_id': the ad id is a list"),
        ('{"a": 1, "click": [0, 1]}\n', {}, "line 1, column 'click': the label is a list"),
        (LOG, {"label": "clik"}, "--label: .* no column 'clik'; did you mean 'click'"),
        (LOG, {"label": "8"}, "numbered 0 to 7"),
        (LOG, {"ignore": ["nothing"]}, "--ignore: .* no column 'nothing'"),
        (LOG, {"label": "click", "ad_id": "click"}, "both label and ad id"),
        (LOG, {"click_value": "yes"}, "holds '0', '1', not 'yes'"),
        (LOG, {"columns": ["a", "b"]}, "has one"),
        ("a,b,c\n1,5,0\n0,6,1\n", {}, "say which column is the label"),
        ("timestamp,click\n5,1\n", {}, "no feature and no ad id"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_be_settled_is_refused(tmp_path, text, options, message):
    with pytest.raises(FileError, match=message):
        opened(tmp_path, text, **options)


def test_ad_features_are_joined_by_id(tmp_path):
    ads = write(tmp_path, ";Item_ID;cost;brand_id\n0;79;1,5;4\n1;079;2;5\n", "ads.csv")
    log = opened(tmp_path, LOG, ads=ads)
    assert [example.ad for example in examples(log)] == [{"cost": 1.5, "brand_id": "4"}, {}]
    assert log.categorical == ["brand_id"]
    assert "line 3, column 'item_id': '14' is not in" in log.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,cost\n79,1\n79,2\n", "line 3, column 'id': the ad '79' is listed twice"),
        ("id,cost\n1,1\n", "nor is any other ad"),
        ("key,cost\n79,1\n", "no column 'item_id'"),
    ],
)
def test_an_ad_file_that_cannot_be_joined_is_refused(tmp_path, text, message):
    with pytest.raises(FileError, match=message):
        opened(tmp_path, LOG, ads=write(tmp_path, text, "ads.csv"))


def test_columns_that_give_the_label_away_are_named(tmp_path):
    rng = random.Random(0)

    def row(n):
        score = rng.gauss(0, 1)
        click = score + rng.gauss(0, 1) > 3
        context = {
            "strong": score,
            "row": f"r{n}",
            "clock": n,
            "dwell": rng.expovariate(0.1) * click,
            "receipt": f"c{n}" if click else None,
        }
        features = {"outcome": "won" if click else "lost"}
        return json.dumps({"context": context, "features": features, "click": click}) + "\n"

    warnings = opened(tmp_path, "".join(map(row, range(20_000)))).leaks()
    assert [warning.split("'")[1] for warning in warnings] == ["dwell", "receipt", "outcome"]


def weighted(name, other, click):
    return f"ad_id,click,{name}\n" + f"a,0,{other}\na,0,{other}\na,0,{other}\na,1,{click}\n" * 5


@pytest.mark.parametrize(
    "text",
    [weighted("sample_weight", 10, 1), weighted("W", 5, 0.5), weighted("Sample Rate", 0.1, 1)],
)
def test_weights_of_non_clicks_name_the_rate_and_are_no_feature(tmp_path, text):
    with pytest.raises(FileError, match=r"add --negative-rate 0\.1$"):
        opened(tmp_path, text)
    assert opened(tmp_path, text, negative_rate=0.1).context == []


def test_other_weights_are_refused_unless_they_may_be_a_products(tmp_path):
    with pytest.raises(FileError, match="--negative-rate cannot undo"):
        opened(tmp_path, weighted("sample_weight", 10, 1) + "a,0,20\n")
    assert opened(tmp_path, weighted("weight", 10, 1) + "a,1,20\n").context == ["weight"]


@pytest.mark.parametrize(("values", "context"), [(40, []), (4, ["id"])])
def test_an_id_that_never_recurs_is_no_feature(tmp_path, values, context):
    rows = "".join(f"{10**18 + n % values},7,{n % 3},{n % 2}\n" for n in range(40))
    log = opened(tmp_path, f"id,item_id,Promoted Item ID,click\n{rows}")
    assert log.context == [*context, "item_id"] and examples(log)[1].ad_id == "1"


@pytest.mark.parametrize("name", ["banner_id", "Banner ID", "listingId", "creative", "Ad name"])
def test_other_names_of_the_ad_are_recognised(tmp_path, name):
    log = opened(tmp_path, f"{name},os,click\nb1,ios,1\n")
    assert (examples(log), log.warnings) == ([Example({"os": "ios"}, "b1", {}, True)], [])


def test_a_file_with_no_ad_says_what_that_means(tmp_path):
    assert "will rank ads all alike" in opened(tmp_path, "os,click\nios,1\n").warnings[0]


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), ("", "12.5"), ("false", "true"), ("", "sold")])
def test_a_column_that_is_set_only_on_clicks_is_left_out_unless_named(tmp_path, no, yes):
    rows = [
        f"a,{yes if n % 100 == 0 else no},{int(n == 10)},{int(n % 10 == 0)}\n" for n in range(900)
    ]
    text = "ad,converted,rare,click\n" + "".join(rows)
    log = opened(tmp_path, text)
    assert log.context == ["rare"] and "'converted' is left out" in log.warnings[0]
    assert opened(tmp_path, text, categorical=["converted"]).context == ["converted", "rare"]


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), ("not_converted", "converted")])
def test_a_few_conversions_are_left_out_too(tmp_path, no, yes):
    rows = [f"a,{yes if n in (5, 10) else no},{int(n % 5 == 0)}\n" for n in range(100)]
    assert opened(tmp_path, "ad,converted,click\n" + "".join(rows)).context == []


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("request_id,ad,action\n1,a,skip\n2,a,skip\n3,a,click\n", "action"),
        ("ad,type,outcome\na,click,0\na,view,0\na,view,1\n", "outcome"),
        ("mobile,ad,was_clicked\n1,a,\n0,a,\n1,a,1\n", "was_clicked"),
    ],
)
def test_a_label_is_found_among_its_lookalikes(tmp_path, text, label):
    log = opened(tmp_path, text)
    assert [told.column for told in log.roles if told.role == "label"] == [label]
    assert [row.click for row in examples(log)] == [False, False, True]


def test_a_creative_is_the_ad_rather_than_the_article_that_it_is_on(tmp_path):
    assert examples(opened(tmp_path, "article_id,creative,click\n7,c,1\n"))[0].ad_id == "c"


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("published", lambda n: f"2026-03-0{1 + n % 3}"),
        ("created_at", lambda n: f"2026-03-0{1 + n % 3}"),
        ("renewal", lambda n: f"2026-03-0{1 + n % 5}"),
        ("created_at,date", lambda n: f"2026-03-0{1 + n % 5},2026-04-{1 + n:02}"),
        ("timestamp", lambda n: f"{7 * n % 24:02}3000"),
    ],
)
def test_other_dates_and_times_of_day_order_nothing(tmp_path, names, cells):
    text = "".join(f"{cells(n)},a{n % 3},{n},{n % 2}\n" for n in range(30))
    log = opened(tmp_path, f"{names},ad,age,click\n{text}")
    assert [row.context for row in examples(log)] == [{"age": n} for n in range(30)]


@pytest.mark.parametrize(("first", "kept"), [(202601, False), (1, True)])
def test_a_week_with_its_year_is_a_time_and_no_feature(tmp_path, first, kept):
    text = "".join(f"{first + n},a{n % 3},{n % 2}\n" for n in range(30))
    rows = examples(opened(tmp_path, f"week,ad,click\n{text}"))
    assert {"week" in row.context for row in rows} == {kept}


@pytest.mark.parametrize(
    ("name", "start"), [("unix_time", 1772323200), ("timestamp_ms", 1772323200000), ("day", 46083)]
)
def test_times_may_be_numbers(tmp_path, name, start):
    log = opened(tmp_path, f"{name},ad,click\n{start + 1},b,0\n{start},a,1\n")
    assert examples(log) == [Example({}, "a", {}, True), Example({}, "b", {}, False)]
