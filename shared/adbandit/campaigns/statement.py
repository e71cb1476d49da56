"""A statement with exact amounts, as JSON, as CSV and as the cells of a table."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, Self

import msgspec

from adbandit.campaigns.schema import MILLION, StatementRow

HEADINGS = (
    *("Day", "Advertiser", "Campaign", "Impressions", "Clicks", "Conversions"),
    *("Charged", "Credited", "Net"),
)
_JSON = msgspec.json.Encoder(decimal_format="number")
# A leading quotation mark is doubled, so that a program can always drop the first.
_FORMULA = re.compile(r"['\t\r\n]|[\s\0-\x1f]*[-=+@#\uff0b\uff0d\uff1d\uff20]")
_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_VALUE = re.compile(
    rf"\s*(?:true|false)\s*|(?=\D*\d)(?:[\W\d]|(?<=[\d.])[et]|[ap]m|{_MONTH})++", re.I
)
"""What a spreadsheet would make a number, a date or a boolean of: 007, 1e5, 3/4, MAR1."""
_UNHARMED = re.compile("0|[1-9][0-9]{0,10}")  # it is shown as it was written


class ExactRow(NamedTuple):
    """As `StatementRow`, whose floats lose millionths of a large amount."""

    day: str
    advertiser: str
    campaign: str
    impressions: int
    clicks: int
    conversions: int
    charged: Decimal
    credited: Decimal

    @classmethod
    def of_millionths(cls, day: str, advertiser: str, campaign: str, *sums: int) -> Self:
        impressions, clicks, conversions, *amounts = map(int, sums)
        charged, credited = (Decimal(one) / MILLION for one in amounts)
        return cls(day, advertiser, campaign, impressions, clicks, conversions, charged, credited)

    def as_floats(self) -> StatementRow:
        return StatementRow.model_validate(self._asdict())


def as_json(rows: Sequence[ExactRow]) -> bytes:
    def amounts(row: ExactRow) -> dict[str, Decimal]:
        return {name: Decimal(f"{getattr(row, name):.6f}") for name in ("charged", "credited")}

    return _JSON.encode([row._asdict() | amounts(row) for row in rows])


def as_csv(rows: Sequence[ExactRow]) -> str:
    lines = [",".join(ExactRow._fields)]
    for row in rows:
        names = _as_text(row.advertiser), _as_text(row.campaign)
        amounts = f"{row.charged:.6f}", f"{row.credited:.6f}"
        lines.append(",".join([row.day, *names, *map(str, row[3:6]), *amounts]))
    return "\r\n".join(lines) + "\r\n"


def as_cells(rows: Sequence[ExactRow], shown: slice = slice(None)) -> list[list[str]]:
    """Under `HEADINGS`: the rows that are shown, and then the totals of all."""
    cents = all(not one * 100 % 1 for row in rows for one in (row.charged, row.credited))
    sums: list[Any] = [sum(getattr(row, name) for row in rows) for name in ExactRow._fields[3:]]

    def cells(row: ExactRow) -> list[str]:
        amounts = row.charged, row.credited, row.charged - row.credited
        counts = (f"{count:,}" for count in row[3:6])
        return [*row[:3], *counts, *(f"{one:,.{2 if cents else 6}f}" for one in amounts)]

    return [cells(row) for row in (*rows[shown], ExactRow("Total", "", "", *sums))]


def _as_text(name: str) -> str:
    if _FORMULA.match(name) or (_VALUE.fullmatch(name) and not _UNHARMED.fullmatch(name)):
        name = f"'{name}"
    # Some spreadsheets split at semicolons and tabs too.
    return '"' + name.replace('"', '""') + '"' if re.search(r'[",;\s]', name) else name
