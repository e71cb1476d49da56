"""Which rows are one impression, and which impression has the click."""

import pytest

from adbandit.datasets.log import ClickLog
from adbandit.datasets.source import FileError
from adbandit.model.features import Example
from tests.support.click_files import examples, opened, write

ROWS = [(n, f"a{n % 3}", int(n % 4 == 3)) for n in range(120)]
WANTED = [Example({}, ad, {}, bool(click)) for _, ad, click in ROWS]


def lines(header, line):
    return f"{header}\n" + "".join(line(*row) for row in ROWS)


@pytest.mark.parametrize(
    ("key", "header", "line"),
    [
        ("id", "id,impression_id", lambda n, ad, y: f"{n // 4},{n}\n" * y),
        ("request_id", "request_id,clicks", lambda n, ad, y: f"{n},{y * (1 + n % 3)}\n"),
        ("request_id", "request_id,was_clicked", lambda n, ad, y: f"{n},{y}\n"),
        ("request_id", "request_id,click", lambda n, ad, y: f"{n},{y or ''}\n"),
        ("request_id", "request_id,target", lambda n, ad, y: f"{n},{n % 3 % 2}\n" * y),
        ("request_id", "request_id,ad", lambda n, ad, y: f"{n},{ad * (n % 3 == 0)}\n" * y),
    ],
)
def test_files_of_clicks(tmp_path, key, header, line):
    clicks = write(tmp_path, lines(header, line), "clicks.csv")
    shown = lines(f"{key},ad", lambda n, ad, y: f"{n},{ad}\n")
    assert examples(opened(tmp_path, shown, clicks=clicks)) == WANTED


def test_each_click_without_an_id_matches_nothing(tmp_path):
    clicks = write(tmp_path, "request_id,ts\n1,5\n,6\n,7\n", "clicks.csv")
    with pytest.raises(FileError, match="2 of 3 clicks match no impression"):
        opened(tmp_path, "request_id,ad\n1,a\n2,a\n", clicks=clicks)


def test_a_file_of_clicks_among_the_log_names_the_flag(tmp_path):
    clicks = write(tmp_path, "request_id,ad,click\n1,a,1\n", "clicks.csv")
    with pytest.raises(FileError, match=r"has no column 'click'.* --clicks"):
        ClickLog([write(tmp_path, "request_id,ad\n1,a\n2,a\n"), clicks])


@pytest.mark.parametrize(
    ("header", "shown", "click", "options"),
    [
        ("event,is_click", ["impression,0"], "click,1", {}),
        ("impression,click", ["1,0"], "0,1", {}),
        ("event", ["impression", "view"], "click", {}),
        ("event", ["impression", "impression"], "click", {}),
        ("e", ["view_promotion"], "select", {"event": "e", "click_value": "select"}),
    ],
)
def test_the_events_of_an_impression_are_one_row(tmp_path, header, shown, click, options):
    def line(n, ad, y):
        return "".join(f"{n},{9 * n + k},{ad},{e}\n" for k, e in enumerate(shown + [click] * y))

    log = opened(tmp_path, lines(f"impression_id,ts,ad,{header}", line), **options)
    assert examples(log) == WANTED


def test_ids_may_lie_among_the_properties_of_an_event(tmp_path):
    line = '{"event": "%s", "properties": {"request_id": 1, "ad_id": "a"}}\n'
    log = opened(tmp_path, line % "Ad Viewed" + line % "Ad Clicked")
    assert examples(log) == [Example({}, "a", {}, True)]


@pytest.mark.parametrize("name", ["display_id", "event_id", "bid_id", "request_id", "row_id"])
def test_equal_rows_all_count_where_the_id_is_none(tmp_path, name):
    log = opened(tmp_path, lines(f"{name},ad,click", lambda n, ad, y: f"{n % 2},{ad},{y}\n"))
    assert (log.rows, log.clicks) == (120, 30)
    assert log.context == [name] * (name in ("display_id", "bid_id"))
    twice = lines(f"{name},ad,click", lambda n, ad, y: f"{n},{ad},{y}\n" * 2)
    assert examples(opened(tmp_path, twice)) == WANTED


def test_a_rounded_id_matters_only_to_a_join(tmp_path):
    text = "request_id,ad,click\n" + "1.2E+15,a,0\n" * 2 + "1.2E+15,a,1\n"
    assert opened(tmp_path, text).rows == 3
    with pytest.raises(FileError, match="a spreadsheet has rounded"):
        opened(tmp_path, "request_id,ad,event\n1.2E+15,a,view\n1.2E+15,a,click\n")
