"""`ClickLog`: click files read as `Outcomes`, with features as a /rank request would send them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, pairwise, starmap
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.config import Settings
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.datasets.ads import AdFile
from adbandit.datasets.blocks import Block, StoredBlock
from adbandit.datasets.database import DuckDB, mapped
from adbandit.datasets.impressions import Impressions, slots
from adbandit.datasets.joins import refuse_rounded
from adbandit.datasets.leaks import WEIGHT_NAMES, after_the_click, find_leaks, is_weight
from adbandit.datasets.objects import FeatureColumn, feature_columns, hashes, objects, places
from adbandit.datasets.options import FileOptions
from adbandit.datasets.reports import results_among
from adbandit.datasets.roles import assign_features, assign_roles, named, unused_counts
from adbandit.datasets.sharing import handed
from adbandit.datasets.sorting import sort_rows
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


class _Part(NamedTuple):
    """Rows that are learnt one after another, and that one worker holds."""

    span: range
    path: Path | None
    """None where it is another worker's."""
    block: StoredBlock | None = None
    """None for sorted rows, which are in Parquet."""


class _Steps(NamedTuple):
    """A sample has one row in so many."""

    clicks: int
    others: int


_ALL = _Steps(1, 1)


class ClickLog:
    """Opening reads, types, checks, joins and orders all rows; `outcomes` then streams them.

    `rows` and `clicks` count impressions and clicks. `length` counts the rows that hold them, and
    is less in a file of counts. `files`, `roles`, `order` and `warnings` are for the user.
    `categorical` names the features that a model must take as categories even if they come as
    numbers.

    Several workers open it together, and only the first needs the files. Each then holds some of
    the rows, which `outcomes`, `parts`, `places` and `chunks` give. All must call `deal`, `hashes`,
    `leaks` and `sample` together.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        options: FileOptions | None = None,
        progress: Progress | None = None,
        settings: Settings | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None:
        options, self._database = options or FileOptions(), DuckDB()
        if options.decimal not in (None, ".", ","):
            raise FileError(f"--decimal is . or , and not {options.decimal!r}")
        self._table = table = FileTable(
            paths, options, self._database, settings, progress, process_group
        )
        self.process_group = table.process_group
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
        self._counts = self._database.saved("SELECT *, hash(n) AS lot FROM impressions")
        """In the order of the files. A row's `lot` decides which samples it is in."""
        firsts = [stored.first for stored in table.stored()]
        borders = mapped(self._counts)["n"].to_numpy().searchsorted([*firsts, table.rows]).tolist()
        self._spans = dict(zip(firsts, starmap(range, pairwise(borders)), strict=True))
        """By a block's first row, the places of its impressions in `_counts`."""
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
        self._order: Ints | slice = slice(None)
        self._parts = [_Part(self._spans[one.first], one.path, one) for one in table.stored()]
        if unsorted:
            self._sort()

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

    def parts(self, start: int, stop: int) -> Iterator[Outcomes]:
        """As `outcomes` by column, but with one batch for each part that was dealt."""
        return (rows for rows, _ in self._between(start, stop, by_column=True))

    def places(self, start: int, stop: int) -> Ints:
        """Among all rows, of those that `outcomes` gives."""
        spans = (np.arange(span.start, span.stop) for _, span in self._held(start, stop))
        return np.concatenate([np.zeros(0, int), *spans])

    def deal(self, wanted: Array, ranks: Sequence[int]) -> None:
        """Hand the parts that have any `wanted` row to these workers, one to each in turn."""
        turns = cycle(ranks)
        for n, part in enumerate(self._parts):
            if wanted[part.span.start : part.span.stop].any():
                path = handed(self.process_group, part.path, next(turns), self._database.scratch())
                self._parts[n] = part._replace(path=path)

    def column(self, name: Literal["time", "shown", "exposure", "clicks"]) -> Floats:
        """Of all rows."""
        return np.asarray(mapped(self._counts)[name])[self._order]

    def hashes(self) -> Array:
        """Of each row's ad, features and position, whatever the files' format."""

        def of(block: Block) -> Array:
            block, _ = self._counted(block)
            sides = self._features(block).items()
            named = {f"{side} {name}": one for side, own in sides for name, one in own.items()}
            found = hashes(named | {"id": self._ids(block)}, len(block.lines))
            return found + self._positions(block).astype(np.uint64)

        return np.concatenate(list(self._table.map(of)))[self._order]

    def leaks(self) -> Iterator[str]:
        """Warnings of features that alone predict the label almost perfectly."""
        clicks, others = self.clicks // _CLICKS + 1, (self.rows - self.clicks) // _OTHERS + 1
        sample = list(self._clicks(_Steps(clicks, others))) if self.rows == self.length else []
        return find_leaks([*self._roles.context, *self._roles.ad], sample, self._database)

    def sample(self) -> Outcomes:
        """Rows from all over the files; all of them, if they are few."""
        step = self.length * len(self._table.columns) // _SAMPLED_CELLS + 1
        parts = self._table.map(lambda one: self._rows(*self._counted(one, _Steps(step, step))))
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
        return AdFile(options.ads, column.name, options, self._table)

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

    def _counted(self, block: Block, steps: _Steps = _ALL) -> tuple[Block, pa.Table]:
        """The rows of a whole block that are impressions, with their counts."""
        counts = self._counts_of(block.first, steps)
        return block.take(counts["n"].to_numpy() - block.first), counts

    def _counts_of(self, first: int, steps: _Steps) -> pa.Table:
        counts = mapped(self._counts).slice(self._spans[first].start, len(self._spans[first]))
        if steps != _ALL:
            each = np.where(counts["clicks"].to_numpy() > 0, *steps).astype(np.uint64)
            counts = counts.filter(counts["lot"].to_numpy() % each == 0)
        return counts.drop_columns("lot")

    def _blocks(self, steps: _Steps = _ALL) -> Iterator[tuple[Block, pa.Table]]:
        """As `_counted`, for all blocks and on every worker."""
        for block in self._table.blocks(lambda whole: self._counted(whole, steps)[0]):
            if len(block.lines):
                yield block, self._counts_of(block.first, steps)

    def _clicks(self, steps: _Steps = _ALL) -> Iterator[tuple[Block, Floats]]:
        return ((block, counts["clicks"].to_numpy()) for block, counts in self._blocks(steps))

    def _ids(self, block: Block) -> FeatureColumn:
        if (column := self._roles.special.get("ad id")) is None:
            return FeatureColumn(pa.nulls(1, pa.string()), np.zeros(len(block.lines), int))
        cells = block.cells(column.name)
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

    def _positions(self, block: Block) -> Ints:
        if column := self._roles.special.get("position"):
            return (slots(self._table, block, column) - self._impressions.first_position).astype(
                int
            )
        return np.zeros(len(block.lines), int)

    def _rows(self, block: Block, counts: pa.Table, features: bool = True) -> pa.Table:
        ids, size = self._ids(block), len(counts)
        sides = self._features(block) if features else {}
        columns = {
            "ad_id": ids.texts.take(ids.codes),
            **{side: objects(members, size) for side, members in sides.items()},
            "position": self._positions(block),
            **{role: self._numbers(block, role) for role in ("propensity", "extra")},
        }
        return pa.table(dict(zip(counts.column_names, counts.columns, strict=True)) | columns)

    def _sort(self) -> None:
        """By time, and at random within one time."""
        query = "SELECT rowid FROM impressions ORDER BY time NULLS FIRST, hash(n)"
        self._order, places = self._database.run(query)[0].to_numpy(), np.empty(self.length, int)
        places[self._order] = np.arange(self.length)

        def placed(block: Block) -> pa.Table:
            span = self._spans[block.first]
            own = pa.array(places[span.start : span.stop])
            return self._rows(*self._counted(block)).append_column("place", own)

        tables = (block and placed(block) for block in self._table.rounds())
        self._parts = list(starmap(_Part, sort_rows(tables, self._database, self.process_group)))

    def _held(self, start: int, stop: int) -> Iterator[tuple[_Part, range]]:
        """This worker's parts, with the places that each has between these."""
        for part in self._parts:
            span = range(max(part.span.start, start), min(part.span.stop, stop))
            if part.path and span:
                yield part, span

    def _between(
        self, start: int, stop: int, by_column: bool = False, most: int = 2**62
    ) -> Iterator[tuple[Outcomes, Array]]:
        """At `most` so many rows at a time, with their column `extra`."""
        for part, span in self._held(start, stop):
            table, sides = self._read(part, span, by_column)
            rows, extra = _outcomes(table, **sides), table["extra"].to_numpy()
            for first in range(0, len(rows), most):
                yield rows.between(first, first + most), extra[first : first + most]

    def _read(self, part: _Part, span: range, by_column: bool) -> tuple[pa.Table, dict[str, Array]]:
        skipped = span.start - part.span.start
        if part.block is None:
            return pq.ParquetFile(part.path).read(use_threads=False).slice(skipped, len(span)), {}
        whole, counts = self._counted(part.block._replace(path=part.path).load())
        block = whole.take(skipped + np.arange(len(span)))
        sides = self._features(block) if by_column else {}
        table = self._rows(block, counts.slice(skipped, len(span)), features=not by_column)
        return table, {side: places(one, len(span)) for side, one in sides.items()}


def _outcomes(batch: pa.Table, **more: Array) -> Outcomes:
    names = set(batch.column_names) - {"n", "extra"}
    return Outcomes.final(**{name: batch[name].to_numpy() for name in names}, **more)
