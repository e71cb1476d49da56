"""Checks on a log's rows: for columns that would leak the label, and for ids and propensities."""

from collections.abc import Iterator

from adbandit.datasets.ads import AdFile
from adbandit.datasets.joins import refuse_rounded
from adbandit.datasets.leaks import WEIGHT_NAMES, after_the_click, is_weight
from adbandit.datasets.options import FileOptions
from adbandit.datasets.reader import Reader
from adbandit.datasets.reports import results_among
from adbandit.datasets.roles import named
from adbandit.datasets.source import FileError


def leave_out_weights(reader: Reader, options: FileOptions) -> None:
    roles, asked = reader.roles, [*map(reader.table.get, options.ignore)]
    free = [c for c in (*roles.context, *roles.ignored) if c.kind == "number" and c not in asked]
    for column in (c for c in free if named([c], [WEIGHT_NAMES])):
        if is_weight(column, reader.clicks(), options.negative_rate, reader.table.database):
            roles.context = [one for one in roles.context if one is not column]
            roles.ignored[column] = "a weight"


def leave_out_leaks(reader: Reader, options: FileOptions) -> Iterator[str]:
    """What lies inside `context` or `features` came with the request."""
    asked = [*map(reader.table.get, options.ad_features + options.categorical + options.sets)]
    columns = [c for c in reader.roles.context if c not in asked and c.name == c.feature]
    late = after_the_click(columns, reader.clicks())
    leaks = dict.fromkeys(late, "set only where there is a click")
    if "impressions" in reader.roles.special:
        results = results_among(columns, *next(reader.blocks()), reader.table.database)
        leaks |= dict.fromkeys(results, "follows the impressions or the clicks")
    for column, why in leaks.items():
        reader.roles.context.remove(column)
        reader.roles.ignored[column] = why
        yield (
            f"column {column.name!r} is left out, as it would leak the label. If it is known "
            "before the ad is shown, name it in --ad-features or --categorical"
        )


def check_ids(reader: Reader, first_without_ad: int | None) -> Iterator[str]:
    if (column := reader.roles.special.get("ad id")) is None:
        if reader.table.sources[0].format != "criteo":
            yield (
                "no column is taken as the ad (--ad-id), so the model will rank ads "
                + ("by their features alone" if reader.roles.ad else "all alike")
            )
        return
    refuse_rounded(column)
    if first_without_ad is not None:
        place = reader.table.at(first_without_ad, column.name)
        yield f"{place}: the ad's id is missing; such rows teach only their features"


def unlisted(reader: Reader, ads: AdFile, length: int) -> Iterator[str]:
    count, first, name = 0, "", reader.roles.special["ad id"].name
    for block, _ in reader.blocks():
        ids = reader.ids(block)
        if (absent := ads.places(ids.texts)[ids.codes] < 0).any():
            row, count = int(absent.argmax()), count + int(absent.sum())
            first = first or f"{block.at(row, name)}: {block.text(row, name)!r}"
    if count == length:
        raise FileError(f"{first} is not in {ads.table.path}, and nor is any other ad of the log")
    if count:
        yield f"{first} is not in {ads.table.path}; {count:,} such rows get no features from it"


def check_propensities(reader: Reader) -> None:
    if (column := reader.roles.special.get("propensity")) is None:
        listing = reader.table.listing()
        raise FileError(f"say which column is the propensity with --propensity; {listing}")
    for block, _ in reader.blocks():
        chances = reader.numbers(block, "propensity")
        what = "propensity, which is above 0 and at most 1"
        block.refuse(~((chances > 0) & (chances <= 1)), column.name, what)
