"""`adbandit statement`, and the statement's formats."""

import csv
import io
import json
from contextlib import closing
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from adbandit.campaigns.statement import ExactRow, as_cells, as_csv, as_json
from adbandit.core.config import make_settings
from adbandit.core.errors import AdbanditError
from adbandit_services.cli import app
from tests.support.books import Books
from tests.support.shop import DAY, HOUR

ZONE = "Asia/Tokyo"
NOON = 1_704_067_200 + 3 * HOUR  # there, on 2024-01-01
ODD = "[bold]\x1b[2J\x9b"


def statement(folder, *flags):
    args = ["statement", "--data-dir", str(folder), *map(str, flags)]
    return CliRunner().invoke(app, args, env={"ADBANDIT_TIMEZONE": ZONE}, catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A click at noon; another at one the next night, when the first is retracted."""
    path = tmp_path_factory.mktemp("statement")
    with closing(Books(make_settings({"data_dir": path, "timezone": ZONE}))) as books:
        books.clock.now = NOON
        books.put()
        books.put("007", advertiser=ODD)
        books.start()
        books.bill(first := books.clicked("r1"))
        books.clock.now += 13 * HOUR
        second = books.clicked("r2", campaign="007", price=0.000001)
        books.bill([*second, books.feedback(first[0], "retract")])
    return path


def test_the_table_has_totals_and_cannot_steer_the_terminal(folder):
    lines = statement(folder).stdout.splitlines()
    assert lines[-1].split() == ["Total", "1", "1", "0", "0.500001", "0.500000", "0.000001"]
    assert repr(ODD) in lines[3] and all(line.isprintable() for line in lines)
    assert len(set(map(len, lines))) == 1
    printed = statement(folder, "--json").stdout.strip()
    assert printed.isprintable() and '"charged":0.000001' in printed
    assert json.loads(printed)[1]["advertiser"] == ODD


@pytest.mark.parametrize(
    ("flags", "amounts"),
    [
        (["--until", "2024-01-01"], [(0.5, 0)]),  # in UTC that day would hold all
        (["--until", "20240101"], [(0.5, 0)]),
        (["--since", "2024-01-02"], [(0, 0.5), (1e-6, 0)]),
        (["--since", "2024-01-01T12:00", "--until", "2024-01-01T03:01Z"], [(0.5, 0)]),
        (["--until", NOON], []),
        (["--since", NOON + DAY], []),
        (["--since", "7d"], []),
        (["--until", "7d", "--advertiser", "acme"], [(0.5, 0.5)]),
    ],
    ids=str,
)
def test_the_period_is_that_of_posting(folder, flags, amounts):
    rows = json.loads(statement(folder, "--json", *flags).stdout)
    assert [(row["charged"], row["credited"]) for row in rows] == amounts


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since", "2024"], "--since '2024' is no time"),
        (["--until", ""], "--until '' is no time"),
        (["--since", "2024-02-01", "--until", "2024-01-01"], "not be before since"),
        (["--advertiser", ""], "--advertiser: "),
        (["--out", "bill.xlsx"], "writes CSV"),
        (["--out", "nowhere/bill.csv"], "there is no folder"),
    ],
    ids=str,
)
def test_a_bad_flag_is_named(folder, flags, message):
    with pytest.raises(AdbanditError, match=message):
        statement(folder, *flags)


def test_a_missing_database_is_named_and_not_created(tmp_path):
    with pytest.raises(AdbanditError, match=r"no campaigns in .*typo; check --data-dir"):
        statement(tmp_path / "typo", "--out", tmp_path / "bill.csv")
    assert not list(tmp_path.iterdir())


def test_the_file_has_the_rows_alone(folder, tmp_path):
    assert statement(folder, "--out", path := tmp_path / "bill.csv").stdout == ""
    assert path.read_text(encoding="utf-8").split("\n") == [
        "day,advertiser,campaign,impressions,clicks,conversions,charged,credited",
        "2024-01-01,acme,c,0,0,0,0.500000,0.500000",
        f"2024-01-02,{ODD},'007,1,1,0,0.000001,0.000000",
        "",
    ]


def in_csv(name):
    text = as_csv([ExactRow.of_millionths("2024-01-01", name, name, 0, 0, 0, 0, 0)])
    _, (_, advertiser, campaign, *_) = csv.reader(io.StringIO(text, newline=""))
    assert advertiser == campaign
    return campaign


def test_names_stay_text_in_a_spreadsheet():
    formulas = ["=1+1", "+a", "-a", "@SUM(A1)", "\t=a", "\r=a", " =a", "\uff1da", "#N/A", "'a"]
    values = ["007", "1e5", "1.50", "3/4", "12:30 pm", "MAR1", "1 Sept", "$5", "(5)", "5%", "True"]
    for name in [*formulas, *values, "2027-01-31T09:00", "1234567890123456789"]:
        assert in_csv(name) == f"'{name}"
    for name in ["acme", "42", "3M", "e5", "may", "sale-2027", 'a,"b"', "a;=1", "a\nb", "żółw"]:
        assert in_csv(name) == name


def test_amounts_are_exact_where_a_float_is_not():
    rows = [ExactRow.of_millionths("2024-01-01", "a", "c", 0, 0, 0, 10**18 - 1, 10**12)]
    assert as_csv(rows).endswith(",999999999999.999999,1000000.000000\r\n")
    read = json.loads(as_json(rows), parse_float=Decimal)
    assert read[0]["charged"] == Decimal("999999999999.999999")
    assert as_cells(rows * 2)[-1][-1] == "1,999,997,999,999.999998"
