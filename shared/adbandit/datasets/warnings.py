"""Warnings about columns that may be read otherwise than their author meant."""

import re
from collections import Counter
from collections.abc import Iterator

from adbandit.datasets.cells import FRACTIONS, NUMBERS, Shape
from adbandit.datasets.profile import CODE_NAME, Profile

_CODE_ENDING = re.compile(r"(?i)(?:id|code|zip)$")  # `siteid` is a code, and `centroid` is not
_PLAIN_ENDING = re.compile(r"(?i)(?:aid|valid|grid|oid|(?:^|[\W_]|max|min)bid)$")
_AMOUNT = re.compile(r"[-+(]?(?:[$€£¥₹]\s?-?\d[\d.,\s]*|\d[\d.,\s]*[$€£¥₹%])\)?")
_WORDS = (Shape.TEXT, Shape.QUOTED, Shape.BOOLEAN, Shape.TIME, Shape.LIST)


def warnings_of(column: Profile) -> Iterator[str]:
    if column.kind == "number" and (seen := column.seen(*_WORDS)):
        yield (
            f"{seen.place}: {seen.cell!r} is no number, unlike the rest of the column; "
            f"such cells ({column.count(*_WORDS):,}) are categories, as strings are in a request"
        )
    if column.kind in ("set", "number") and (seen := column.seen(Shape.INFINITE)):
        what = "infinite numbers" if column.kind == "number" else "vectors with NaN or infinity"
        yield f"{seen.place}: {what} ({column.count(Shape.INFINITE):,}) are read as missing"
    if column.kind == "category" and (seen := column.seen(Shape.BLANK)):
        yield f"{seen.place}: {seen.cell!r} is read as a category; empty the cell if missing"
    if column.kind == "category" and column.many and column.count(*NUMBERS) > column.count(*_WORDS):
        seen = column.seen(*_WORDS)
        assert seen
        yield f"{seen.place}: {seen.cell!r} and its like make a column of numbers a category"
    amounts = [cell for cell in column.places if _AMOUNT.fullmatch(str(cell).strip())]
    if column.kind == "category" and len(amounts) > len(column.places) / 2:
        yield (
            f"{column.places[amounts[0]]}: amounts such as {amounts[0]!r} are categories, as "
            "strings are in a request; remove the unit if requests send numbers"
        )
    if column.kind == "category" and (tags := _tags(column)):
        yield (
            f"{column.places[tags]}: each combination such as {tags!r} is one category; "
            f"if a cell holds several values, add --sets {column.feature}"
        )
    yield from _of_codes(column)


def _tags(column: Profile) -> str | None:
    """A cell of several values, where those turn up in other combinations too."""
    parts = {cell: set(re.split(r"\s*[|;,]\s*", cell.strip("{}"))) for cell in column.places}
    several = [cell for cell in parts if len(parts[cell]) > 1]
    uses = Counter(part for one in parts.values() for part in one)
    plain = [cell for cell in several if "|" in cell or cell[0] + cell[-1] == "{}"]
    shared = [cell for cell in several if all(uses[part] > 1 for part in parts[cell])]
    return next((found[0] for found in (plain, shared) if len(found) > len(parts) / 5), None)


def _of_codes(column: Profile) -> Iterator[str]:
    unsure = _CODE_ENDING.search(column.name) and not _PLAIN_ENDING.search(column.name)
    whole = None if column.count(*FRACTIONS) else column.seen(Shape.WHOLE)
    if column.kind == "number" and unsure and whole:
        yield (
            f"{whole.place}: {whole.cell!r} is read as a quantity; "
            f"if it is a code, add --categorical {column.name}"
        )
    for (source, shape), (place, cell) in column.first.items():
        # A hexadecimal code such as 241546e0 is no fraction.
        if column.coded and shape in FRACTIONS and not cell.isalnum() and not source.typed:
            sent = cell.replace(",", ".") if column.cell_format(source).mark == "," else cell
            yield (
                f"{place}: codes keep their digits, so 2.50 is not 2.5; a request must send "
                f"this one as the string {sent!r}"
            )
            break
    quoted = column.seen(Shape.QUOTED)
    if column.kind == "code" and quoted and column.many and not CODE_NAME.search(column.name):
        yield f"{quoted.place}: numbers in quotes are categories, as they are in a request"
