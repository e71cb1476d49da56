"""`ClickLog`: click files read as `Outcomes`, with features as a /rank request would send them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Array, Floats
from adbandit.core.config import Settings
from adbandit.core.outcomes import Outcomes
from adbandit.datasets.ads import AdFile
from adbandit.datasets.blocks import Block
from adbandit.datasets.database import DuckDB
from adbandit.datasets.impressions import Impressions, slots
from adbandit.datasets.joins import refuse_rounded
from adbandit.datasets.leaks import WEIGHT_NAMES, after_the_click, find_leaks, is_weight
from adbandit.datasets.objects import FeatureColumn, feature_columns, objects, places
from adbandit.datasets.options import FileOptions
from adbandit.datasets.prefetch import prefetch
from adbandit.datasets.reports import results_among
from adbandit.datasets.roles import assign_features, assign_roles, named, unused_counts
from adbandit.datasets.source import FileError
from adbandit.datasets.table import FileTable, Progress
from adbandit.datasets.warnings import warnings_of
from adbandit.model.features import Example, examples_of

CHUNK_ROWS = 10_000
_SAMPLED_CELLS = 1_000_000
_CLICKS, _OTHERS = 2_000, 10_000  # rows that are searched for leaks, at most


class Chunk(NamedTuple):
    """Rows as Python objects, for the simulator and off-policy evaluation."""

    examples: list[Example]
    counts: list[int]
    """The impressions that each stands for."""
    propensities: list[float] | None
    """Where they were asked for; each is in (0, 1]."""
    extra: list[float]
    """The column `FileOptions.extra`, or NaN."""


class ClickLog:
    """Opening reads, types, checks, joins and orders all rows; `outcomes` then streams them.

    `rows` and `clicks` count impressions and clicks. `length` counts the rows that hold them, and
    is less in a file of counts. `files`, `roles`, `order` and `warnings` are for the user.
    `categorical` names the features that a model must take as categories even if they come as
    numbers.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        options: FileOptions | None = None,
        progress: Progress | None = None,
        settings: Settings | None = None,
    ) -> None:
        options, self._database = options or FileOptions(), DuckDB()
        if options.decimal not in (None, ".", ","):
            raise FileError(f"--decimal is . or , and not {options.decimal!r}")
        self._table = table = FileTable(paths, options, self._database, settings, progress)
        self._roles = roles = assign_roles(table, options)
        self._ads = self._open_ads(options)
        self._check_names(options)
        self._impressions = impressions = Impressions(table, roles, options, settings)
        sums = ", ".join(f"sum({name})::BIGINT" for name in ("shown", "clicks", "conversions"))
        found = self._database.one(f"SELECT count(*), {sums} FROM impressions")
        self.length, self.rows, self.clicks, self.conversions = found
        if not self.length:
            raise FileError(f"{table.path} has no impressions")
        if options.conversion and not self.conversions:
            raise FileError(f"--conversion: no click has a conversion in {options.conversion!r}")
        self.files = len(table.sources)
        assign_features(roles, table, options, impressions.of_events)
        self._leave_out_weights(options)
        late = [*self._leave_out_leaks(options), *unused_counts(roles)]
        for column in (*roles.context, *roles.ad):
            table.choose_decimal_mark(column)
        features = [*roles.context, *roles.ad, *(self._ads.columns if self._ads else ())]
        if not features and "ad id" not in roles.special:
            raise FileError(f"{paths[0]} has a label, but no feature and no ad id to learn from")
        self.has_propensities = "propensity" in roles.special
        self.context = [column.feature for column in roles.context]
        self.ad_features = [column.feature for column in features if column not in roles.context]
        self.categorical = sorted({column.feature for column in features if column.coded})
        self.roles = roles.described(table, impressions.first_position)
        self.warnings = [*table.warnings, *impressions.warnings, *late, *self._check_ids()]
        self.warnings += [warning for column in features for warning in warnings_of(column)]
        if ads := self._ads:
            self.roles += ads.described
            self.warnings += [*ads.table.warnings, *self._unlisted(ads)]
        unsorted, self.order = impressions.times.order("impressions" in roles.special)
        self._sorted = self._sort() if unsorted else None

    def outcomes(
        self, start: int = 0, stop: int | None = None, by_column: bool = False
    ) -> Iterator[Outcomes]:
        """Rows `start` to `stop` of `length`, in batches that no format or split changes.

        Features are JSON, unless they may be `by_column`, which is quicker to learn.
        """
        waiting: list[Outcomes] = []
        for rows, _ in self._between(start, self.length if stop is None else stop, by_column):
            while (room := CHUNK_ROWS - sum(map(len, waiting))) <= len(rows):
                yield Outcomes.join([*waiting, rows.between(0, room)])
                waiting, rows = [], rows.between(room, len(rows))
            waiting += [rows] if len(rows) else []
        if waiting:
            yield Outcomes.join(waiting)

    def blocks(self, start: int, stop: int) -> Iterator[Outcomes]:
        """As `outcomes` by column, but cut where the files are, so that workers share no cells."""
        return prefetch(rows for rows, _ in self._between(start, stop, by_column=True))

    def leaks(self) -> Iterator[str]:
        """Warnings of features that alone predict the label almost perfectly."""
        clicks, others = self.clicks // _CLICKS + 1, (self.rows - self.clicks) // _OTHERS + 1
        where = f"hash(n) % CASE WHEN clicks > 0 THEN {clicks} ELSE {others} END = 0"
        sample = list(self._clicks(where)) if self.rows == self.length else []
        return find_leaks([*self._roles.context, *self._roles.ad], sample, self._database)

    def sample(self) -> Outcomes:
        """Rows from all over the files; all of them, if they are few."""
        step = self.length * len(self._table.columns) // _SAMPLED_CELLS + 1
        parts = (self._rows(*part) for part in self._blocks(f"hash(n) % {step} = 0"))
        return _outcomes(pa.concat_tables(parts))

    def chunks(
        self,
        start: int = 0,
        stop: int | None = None,
        *,
        propensities: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Chunk]:
        """A row of counts gives two examples: its clicks, and the rest."""
        if propensities:
            self._check_propensities()
        stop = self.length if stop is None else min(stop, self.length)
        done, total = 0, stop - start
        for rows, extras in self._between(start, stop, most=CHUNK_ROWS):
            done += len(rows)
            counts = np.column_stack([rows.clicks, rows.exposure - rows.clicks]).astype(int)
            picks, unclicked = np.nonzero(counts)
            examples = examples_of(replace(rows.take(picks), clicks=1.0 - unclicked))
            chances = rows.propensity[picks].tolist() if propensities else None
            yield Chunk(examples, counts[counts > 0].tolist(), chances, extras[picks].tolist())
            if progress:
                progress(done / total)

    def _open_ads(self, options: FileOptions) -> AdFile | None:
        if options.ads is None:
            return None
        if (column := self._roles.special.get("ad id")) is None:
            raise FileError("--ads joins by the ad's id: say which column holds it with --ad-id")
        return AdFile(options.ads, column.name, options, self._database)

    def _check_names(self, options: FileOptions) -> None:
        for key in ("ad_features", "categorical", "sets", "ignore"):
            for name in getattr(options, key):
                if not (self._ads and self._ads.table.get(name)):
                    self._table.find(name, f"--{key.replace('_', '-')}")

    def _leave_out_weights(self, options: FileOptions) -> None:
        roles, asked = self._roles, [*map(self._table.get, options.ignore)]
        free = [
            c for c in (*roles.context, *roles.ignored) if c.kind == "number" and c not in asked
        ]
        for column in (c for c in free if self.rows == self.length and named([c], [WEIGHT_NAMES])):
            if is_weight(column, self._clicks(), options.negative_rate, self._database):
                roles.context = [one for one in roles.context if one is not column]
                roles.ignored[column] = "a weight"

    def _leave_out_leaks(self, options: FileOptions) -> Iterator[str]:
        """What lies inside `context` or `features` came with the request."""
        asked = [*map(self._table.get, options.ad_features + options.categorical + options.sets)]
        columns = [c for c in self._roles.context if c not in asked and c.name == c.feature]
        late = after_the_click(columns, self._clicks())
        leaks = dict.fromkeys(late, "set only where there is a click")
        if "impressions" in self._roles.special:
            results = results_among(columns, *next(self._blocks()), self._database)
            leaks |= dict.fromkeys(results, "follows the impressions or the clicks")
        for column, why in leaks.items():
            self._roles.context.remove(column)
            self._roles.ignored[column] = why
            yield (
                f"column {column.name!r} is left out, as it would leak the label. If it is known "
                "before the ad is shown, name it in --ad-features or --categorical"
            )

    def _check_ids(self) -> Iterator[str]:
        if (column := self._roles.special.get("ad id")) is None:
            if self._table.sources[0].format != "criteo":
                yield (
                    "no column is taken as the ad (--ad-id), so the model will rank ads "
                    + ("by their features alone" if self._roles.ad else "all alike")
                )
            return
        refuse_rounded(column)
        if (row := self._impressions.first_without_ad) is not None:
            place = self._table.at(row, column.name)
            yield f"{place}: the ad's id is missing; such rows teach only their features"

    def _unlisted(self, ads: AdFile) -> Iterator[str]:
        count, first, name = 0, "", self._roles.special["ad id"].name
        for block, _ in self._blocks():
            ids = self._ids(block)
            if (absent := ads.places(ids.texts)[ids.codes] < 0).any():
                row, count = int(absent.argmax()), count + int(absent.sum())
                first = first or f"{block.at(row, name)}: {block.text(row, name)!r}"
        if count == self.length:
            raise FileError(
                f"{first} is not in {ads.table.path}, and nor is any other ad of the log"
            )
        if count:
            yield f"{first} is not in {ads.table.path}; {count:,} such rows get no features from it"

    def _check_propensities(self) -> None:
        if (column := self._roles.special.get("propensity")) is None:
            listing = self._table.listing()
            raise FileError(f"say which column is the propensity with --propensity; {listing}")
        for block, _ in self._blocks():
            chances = self._numbers(block, "propensity")
            what = "propensity, which is above 0 and at most 1"
            block.refuse(~((chances > 0) & (chances <= 1)), column.name, what)

    def _blocks(self, where: str = "true") -> Iterator[tuple[Block, pa.Table]]:
        """The rows that are impressions, with their counts."""
        for block in self._table.blocks():
            span = f"n >= {block.first} AND n < {block.first + len(block.lines)}"
            counts = self._database.run(f"FROM impressions WHERE {span} AND {where}")
            if len(counts):
                yield block.take(counts["n"].to_numpy() - block.first), counts

    def _clicks(self, where: str = "true") -> Iterator[tuple[Block, Floats]]:
        return ((block, counts["clicks"].to_numpy()) for block, counts in self._blocks(where))

    def _ids(self, block: Block) -> FeatureColumn:
        cells = block.cells(column.name if (column := self._roles.special.get("ad id")) else "")
        return FeatureColumn(cells.ids(self._database), cells.codes)

    def _numbers(self, block: Block, role: str) -> Array:
        if column := self._roles.special.get(role):
            return block.cells(column.name).numbers(self._database)
        return np.full(len(block.lines), np.nan)

    def _features(self, block: Block) -> dict[str, dict[str, FeatureColumn]]:
        roles = self._roles
        context, ad = (
            feature_columns(one, block, self._database) for one in (roles.context, roles.ad)
        )
        ad = self._ads.merged_with(ad, self._ids(block)) if self._ads else ad
        return {"context": context, "ad": ad}

    def _rows(self, block: Block, counts: pa.Table, features: bool = True) -> pa.Table:
        roles, ids, size = self._roles, self._ids(block), len(counts)
        sides = self._features(block) if features else {}
        positions = np.zeros(size, int)
        if column := roles.special.get("position"):
            positions = (
                slots(self._table, block, column).astype(int) - self._impressions.first_position
            )
        columns = {
            "ad_id": ids.texts.take(ids.codes),
            **{side: objects(members, size) for side, members in sides.items()},
            "position": positions,
            **{role: self._numbers(block, role) for role in ("propensity", "extra")},
        }
        return pa.table(dict(zip(counts.column_names, counts.columns, strict=True)) | columns)

    def _sort(self) -> Path:
        """By time, and at random within one time."""
        parts = (
            batch for part in self._blocks() for batch in self._rows(*part).to_batches(CHUNK_ROWS)
        )
        first, path = next(parts), self._database.scratch()
        rows = pa.RecordBatchReader.from_batches(first.schema, chain([first], parts))
        ordered = self._database.open(rows=rows).sql("FROM rows ORDER BY time NULLS FIRST, hash(n)")
        ordered.write_parquet(str(path), row_group_size=CHUNK_ROWS)
        return path

    def _between(
        self, start: int, stop: int, by_column: bool = False, most: int = 2**62
    ) -> Iterator[tuple[Outcomes, Array]]:
        """At `most` so many rows at a time, with their column `extra`."""
        parts = self._as_read(start, stop, by_column)
        if self._sorted:
            file = self._database.open().read_parquet(str(self._sorted), file_row_number=True)
            wanted = file.filter(f"file_row_number >= {start} AND file_row_number < {stop}")
            parts = ((pa.table(batch), {}) for batch in wanted.to_arrow_reader(CHUNK_ROWS))
        for table, sides in parts:
            rows, extra = _outcomes(table, **sides), table["extra"].to_numpy()
            for first in range(0, len(rows), most):
                yield rows.between(first, first + most), extra[first : first + most]

    def _as_read(
        self, start: int, stop: int, by_column: bool
    ) -> Iterator[tuple[pa.Table, dict[str, Array]]]:
        for whole, counts in self._blocks():
            if len(wanted := np.arange(max(start, 0), min(stop, len(counts)))):
                block = whole.take(wanted)
                sides = self._features(block) if by_column else {}
                table = self._rows(block, counts.take(wanted), features=not by_column)
                yield table, {side: places(one, len(wanted)) for side, one in sides.items()}
            start, stop = start - len(counts), stop - len(counts)
            if stop <= 0:
                return


def _outcomes(batch: pa.Table, **more: Array) -> Outcomes:
    names = set(batch.column_names) - {"n", "extra", "file_row_number"}
    return Outcomes.final(**{name: batch[name].to_numpy() for name in names}, **more)
