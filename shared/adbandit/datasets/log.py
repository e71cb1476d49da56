"""`ClickLog`: click files read as `Outcomes`, with features as a /rank request would send them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, starmap, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from adbandit.core.arrays import Array, Floats
from adbandit.core.config import Settings
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.datasets import checks
from adbandit.datasets.ads import AdFile
from adbandit.datasets.database import DuckDB
from adbandit.datasets.impressions import Impressions
from adbandit.datasets.leaks import find_leaks
from adbandit.datasets.options import FileOptions
from adbandit.datasets.parts import Parts
from adbandit.datasets.reader import Reader, Steps, as_outcomes
from adbandit.datasets.roles import assign_features, assign_roles, unused_counts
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

    Several workers open it together, and only the first needs the files. Each then holds some of
    the rows, which `outcomes`, `chunks` and `parts` give. All must call `hashes`, `leaks` and
    `sample` together.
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
        impressions = Impressions(table, roles, options, settings)
        self._reader = reader = Reader(table, roles, self._ads, impressions)
        self.length, self.rows, self.clicks, self.conversions = reader.totals()
        if not self.length:
            raise FileError(f"{table.path} has no impressions")
        if options.conversion and not self.conversions:
            raise FileError(f"--conversion: no click has a conversion in {options.conversion!r}")
        self.files = len(table.sources)
        assign_features(roles, table, options, impressions.of_events)
        if self.rows == self.length:
            checks.leave_out_weights(reader, options)
        late = [*checks.leave_out_leaks(reader, options), *unused_counts(roles)]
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
        self.warnings = [*table.warnings, *impressions.warnings, *late]
        self.warnings += checks.check_ids(reader, impressions.first_without_ad)
        self.warnings += [warning for column in features for warning in warnings_of(column)]
        if ads := self._ads:
            self.roles += ads.described
            self.warnings += [*ads.table.warnings, *checks.unlisted(reader, ads, self.length)]
        unsorted, self.order = impressions.times.order(
            reader.column, "impressions" in roles.special
        )
        self.parts = Parts(reader, unsorted)

    def outcomes(
        self, start: int = 0, stop: int | None = None, by_column: bool = False
    ) -> Iterator[Outcomes]:
        """Rows `start` to `stop` of `length`, in batches that no format or split changes.

        Features are JSON, unless they may be `by_column`, which is quicker to learn.
        """
        waiting: list[Outcomes] = []
        stop = self.length if stop is None else stop
        for rows, _ in self.parts.between(start, stop, by_column):
            while (room := CHUNK_ROWS - sum(map(len, waiting))) <= len(rows):
                yield Outcomes.join([*waiting, rows.between(0, room)])
                waiting, rows = [], rows.between(room, len(rows))
            waiting += [rows] if len(rows) else []
        if waiting:
            yield Outcomes.join(waiting)

    def column(self, name: Literal["time", "shown", "exposure", "clicks"]) -> Floats:
        """Of all rows."""
        return self._reader.column(name)[self.parts.order]

    def hashes(self) -> Array:
        """Of each row's ad, features and position, whatever the files' format."""
        return np.concatenate(list(self._table.map(self._reader.hashes)))[self.parts.order]

    def leaks(self) -> Iterator[str]:
        """Warnings of features that alone predict the label almost perfectly."""
        clicks, others = self.clicks // _CLICKS + 1, (self.rows - self.clicks) // _OTHERS + 1
        sample = (
            list(self._reader.clicks(Steps(clicks, others))) if self.rows == self.length else []
        )
        columns, group = [*self._roles.context, *self._roles.ad], self.process_group
        own = find_leaks(columns[group.rank :: group.size], sample, self._database)
        return filter(None, chain(*zip_longest(*group.all_gather(list(own)))))

    def sample(self) -> Outcomes:
        """Rows from all over the files; all of them, if they are few."""
        step = self.length * len(self._table.columns) // _SAMPLED_CELLS + 1
        parts = starmap(self._reader.table_of, self._reader.sample(Steps(step, step)))
        return as_outcomes(pa.concat_tables(parts))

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
            checks.check_propensities(self._reader)
        stop = self.length if stop is None else min(stop, self.length)
        done, total = 0, stop - start
        for rows, extras in self.parts.between(start, stop, most=CHUNK_ROWS):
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
