"""Reading a checked log's blocks: which rows are impressions, with their counts and features."""

from collections.abc import Iterator
from itertools import groupby, pairwise, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import Outcomes
from adbandit.datasets.ads import AdFile
from adbandit.datasets.blocks import Block
from adbandit.datasets.database import mapped
from adbandit.datasets.impressions import Impressions, slots
from adbandit.datasets.objects import FeatureColumn, feature_columns, hashes, objects
from adbandit.datasets.roles import Roles
from adbandit.datasets.strings import as_texts
from adbandit.datasets.table import FileTable


class Steps(NamedTuple):
    """A sample has one row in so many."""

    clicks: int
    others: int


_ALL = Steps(1, 1)


class Reader:
    """It follows later changes to the `roles`."""

    def __init__(
        self, table: FileTable, roles: Roles, ads: AdFile | None, impressions: Impressions
    ) -> None:
        self.table, self.roles, self.ads = table, roles, ads
        self._database, self._first_position = table.database, impressions.first_position
        self._counts = mapped(impressions.counts)
        """In the order of the files."""
        firsts, numbers = [stored.first for stored in table.stored()], self._counts["n"].to_numpy()
        borders = numbers.searchsorted(np.array([*firsts, table.rows], numbers.dtype)).tolist()
        self.spans = dict(zip(firsts, starmap(range, pairwise(borders)), strict=True))
        """By a block's first row, the places of its impressions in `_counts`."""

    def column(self, name: str) -> Floats:
        """Of all impressions, in the order of the files."""
        if name not in self._counts.column_names:
            return np.broadcast_to(np.nan, len(self._counts))
        return np.concatenate([np.zeros(0), *map(np.asarray, self._counts[name].chunks)])

    def totals(self) -> tuple[int, ...]:
        """Of rows, impressions, clicks and conversions."""
        counts, names = self._counts, ("shown", "clicks", "conversions")
        return len(counts), *(round(pc.sum(counts[name]).as_py() or 0) for name in names)

    def by_time(self) -> Ints:
        """The places of all impressions in that order, and at random within one time."""
        times, lots = self.column("time"), _lots(self._counts["n"].to_numpy())
        counts = pa.table(
            {"time": pa.array(times, from_pandas=True), "lot": lots, "place": np.arange(len(lots))}
        )
        query = "SELECT place FROM counts ORDER BY time NULLS FIRST, lot"
        return np.asarray(self._database.run(query, counts=counts)[0].to_numpy())

    def hashes(self, block: Block) -> Array:
        """Of each impression's ad, features and position, whatever the files' format."""
        block, _ = self.counted(block)
        sides = self.features(block).items()
        named = {f"{side} {name}": one for side, own in sides for name, one in own.items()}
        found = hashes(named | {"id": self.ids(block)}, len(block.lines))
        return found + self._positions(block).astype(np.uint64)

    def counted(self, block: Block, steps: Steps = _ALL) -> tuple[Block, pa.Table]:
        """The rows of a whole block that are impressions, with their counts."""
        counts = self._counts_of(block.first, steps)
        return block.take(counts["n"].to_numpy() - block.first), counts

    def blocks(self, steps: Steps = _ALL) -> Iterator[tuple[Block, pa.Table]]:
        """As `counted`, for all blocks and on every worker."""

        def packed(whole: Block) -> list[pa.Table]:
            block, counts = self.counted(whole, steps)
            return [block.packed(), counts]

        for stored, (block, counts) in zip(
            self.table.stored(), self.table.map(packed), strict=True
        ):
            if len(counts):
                yield stored.unpacked(block), counts

    def sample(self, steps: Steps) -> Iterator[tuple[Block, pa.Table]]:
        """As `blocks`, but with one for each file, as a block has a fixed cost."""
        for _, own in groupby(self.blocks(steps), lambda found: found[0].source):
            blocks, counts = zip(*own, strict=True)
            yield Block.join(blocks), pa.concat_tables(counts)

    def clicks(self, steps: Steps = _ALL) -> Iterator[tuple[Block, Floats]]:
        return ((block, counts["clicks"].to_numpy()) for block, counts in self.blocks(steps))

    def ids(self, block: Block) -> FeatureColumn:
        if (column := self.roles.special.get("ad id")) is None:
            return FeatureColumn(pa.nulls(1, pa.string()), np.zeros(len(block.lines), int))
        cells = block.cells(column.name)
        return FeatureColumn(cells.ids(self._database), cells.codes)

    def numbers(self, block: Block, role: str) -> Array:
        if column := self.roles.special.get(role):
            return block.cells(column.name).numbers(self._database)
        return np.full(len(block.lines), np.nan)

    def features(self, block: Block) -> dict[str, dict[str, FeatureColumn]]:
        roles = self.roles
        context, ad = (
            feature_columns(one, block, self._database) for one in (roles.context, roles.ad)
        )
        ad = self.ads.merged_with(ad, self.ids(block)) if self.ads else ad
        return {"context": context, "ad": ad}

    def table_of(self, block: Block, counts: pa.Table, features: bool = True) -> pa.Table:
        ids, size = self.ids(block), len(counts)
        sides = self.features(block) if features else {}
        columns = {
            "ad_id": ids.texts.take(ids.codes),
            **{side: objects(members, size) for side, members in sides.items()},
            "position": self._positions(block),
            **{role: self.numbers(block, role) for role in ("propensity", "extra")},
        }
        return pa.table(dict(zip(counts.column_names, counts.columns, strict=True)) | columns)

    def _counts_of(self, first: int, steps: Steps) -> pa.Table:
        counts = self._counts.slice(self.spans[first].start, len(self.spans[first]))
        columns = {name: counts[name].to_numpy() for name in counts.column_names}
        chosen: Ints | slice = slice(None)
        if steps != _ALL:
            # NumPy divides by one number many times quicker than it takes a remainder.
            lots = _lots(columns["n"])
            clicks, others = (lots // np.uint64(step) * np.uint64(step) == lots for step in steps)
            chosen = np.flatnonzero(np.where(columns["clicks"] > 0, clicks, others))
        numbers = columns.pop("n")[chosen].astype(int)
        floats = {name: one[chosen].astype(float) for name, one in columns.items()}
        return pa.table({"n": numbers, "time": np.full(len(numbers), np.nan)} | floats)

    def _positions(self, block: Block) -> Ints:
        if column := self.roles.special.get("position"):
            return (slots(self.table, block, column) - self._first_position).astype(int)
        return np.zeros(len(block.lines), int)


def _lots(numbers: Ints) -> Array:
    """A hash of each row's number, which decides what samples it is in."""
    lots, half = numbers.astype(np.uint64), np.uint64(32)
    for _ in range(2):
        lots = (lots ^ lots >> half) * np.uint64(0xD6E8FEB86659FD93)
    return np.asarray(lots ^ lots >> half)


def as_outcomes(batch: pa.Table, **more: Array) -> Outcomes:
    names = set(batch.column_names) - {"n", "extra", "ad_id"}
    ids = as_texts(batch["ad_id"].combine_chunks().cast(pa.string()))
    return Outcomes.final(ad_id=ids, **{name: batch[name].to_numpy() for name in names}, **more)
