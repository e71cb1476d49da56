"""One or more files of any format as one table. They are read once, and kept on disk in blocks.

Several workers each keep some of the blocks, and all have the same profiles of the columns. They
must all make the same calls.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from adbandit.core.config import Settings
from adbandit.core.config.text import fold
from adbandit.core.process_group import ProcessGroup
from adbandit.datasets import labelled
from adbandit.datasets.blocks import Block, StoredBlock
from adbandit.datasets.cells import Cells, Shape, examine, verbatim
from adbandit.datasets.database import DuckDB
from adbandit.datasets.header import CRITEO
from adbandit.datasets.options import FileOptions
from adbandit.datasets.pieces import Dealer, Piece
from adbandit.datasets.profile import Profile, Summary
from adbandit.datasets.records import spread
from adbandit.datasets.sharing import findings
from adbandit.datasets.source import FileError, RawBlock, SourceFile

Progress: TypeAlias = Callable[[float], None]
"""Called with the fraction of a pass that is done, from 0 to 1."""


class _Examined(NamedTuple):
    """What a worker tells the others of a block."""

    rank: int
    file: int
    rows: int
    line: int
    is_export: bool
    columns: dict[str, tuple[str, Summary]]
    """Names and summaries, by folded name."""


class FileTable:
    def __init__(
        self,
        paths: Sequence[Path],
        options: FileOptions,
        database: DuckDB,
        settings: Settings | None = None,
        progress: Progress | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None:
        """`settings` say how the events of an export are joined."""
        self.database, self._options, self.path = database, options, paths[0]
        self.process_group = process_group or ProcessGroup()
        self._dealer = Dealer(paths, options, database, settings, self.process_group)
        self.sources = self._dealer.sources
        self.columns: dict[str, Profile] = {}
        """By folded name, in the order of the file."""
        self.rows, self.is_export = 0, False
        """`is_export`: it was written by `adbandit export`."""
        self.lacking: dict[SourceFile, list[Profile]] = {}
        """The columns that only other files have."""
        self._rounds: list[list[StoredBlock]] = []
        """A worker has at most one block in each."""
        self.warnings = self._read_all(progress or (lambda _: None))
        if not self.rows or not self.columns:
            raise FileError(f"{', '.join(map(str, paths))}: no rows of data")
        self._choose_kinds()

    def stored(self) -> list[StoredBlock]:
        return [stored for blocks in self._rounds for stored in blocks]

    def rounds(self) -> Iterator[Block | None]:
        """This worker's block in each round of the deal."""
        for blocks in self._rounds:
            yield next((stored.load() for stored in blocks if stored.path), None)

    def map(self, work: Callable[[Block], Any]) -> Iterator[Any]:
        """Each block's worker does the `work`, and all get its plain data or tables, in order."""
        for block in self.rounds():
            yield from findings(self.process_group, partial(work, block) if block else lambda: None)

    def blocks(self) -> Iterator[Block]:
        """Every block, on every worker. `map` has less to send."""
        return map(StoredBlock.unpacked, self.stored(), self.map(Block.packed))

    def at(self, row: int, column: str | None = None) -> str:
        stored = next(one for one in reversed(self.stored()) if one.first <= row)
        own = stored.path and stored.load().at(row - stored.first, column)
        return str(next(filter(None, self.process_group.all_gather(own))))

    def get(self, name: str) -> Profile | None:
        """A column by its name, by its name within a request, or by its number."""
        for key in (fold(name), f"features.{fold(name)}", f"context.{fold(name)}"):
            if key in self.columns:
                return self.columns[key]
        count = len(self.columns)
        if re.fullmatch(r"-?\d{1,6}", name.strip()) and -count <= int(name) < count:
            return list(self.columns.values())[int(name)]
        return None

    def find(self, name: str, flag: str) -> Profile:
        if column := self.get(name):
            return column
        close = difflib.get_close_matches(fold(name), self.columns, 1, 0.75)
        hint = f"did you mean {self.columns[close[0]].name!r}?" if close else self.listing()
        raise FileError(f"{flag}: {self.path} has no column {name!r}; {hint}")

    def listing(self) -> str:
        names = [column.name for column in self.columns.values()]
        shown = names if len(names) <= 20 else [*names[:16], "...", *names[-3:]]
        return f"the columns, numbered 0 to {len(names) - 1}, are {', '.join(shown)}"

    def choose_decimal_mark(self, column: Profile) -> None:
        """Is 1,234 a thousand? Ask the rest of its column, then the rest of its file."""
        numbers = [other for other in self.columns.values() if other.kind == "number"]
        for (source, shape), seen in column.first.items():
            if shape is not Shape.EITHER or column.kind != "number":
                continue
            given, usual = (
                self._options.decimal,
                "," if self._dealer.separators.get(source) == ";" else ".",
            )
            marks = {given} if given else _marks([column], source) or _marks(numbers, source)
            if not marks and usual in seen.cell:
                marks = {usual}
                if usual == ",":
                    cause = f"{seen.cell!r} is read as a fraction; --decimal . says otherwise"
                    self.warnings.append(f"{seen.place}: {cause}")
            if len(marks) != 1:
                raise FileError(
                    f"{seen.place}: {seen.cell!r} could be a fraction or have a thousands mark; "
                    "give the decimal mark with --decimal . or --decimal ,"
                )
            column.decimal[source] = marks.pop()

    def _read_all(self, progress: Progress) -> list[str]:
        """Returns the warnings."""
        had: dict[SourceFile, set[str]] = {}
        for piece, done in self._dealer.rounds():
            path = self.database.scratch()
            self._rounds.append([])
            for found in findings(self.process_group, partial(self._examine, piece, path)):
                stored = self._add(_Examined(*found), path)
                self._rounds[-1].append(stored)
                had.setdefault(stored.source, set()).update(stored.keys)
            progress(done)
        lacking = []
        for source, keys in had.items():
            self.lacking[source] = [one for key, one in self.columns.items() if key not in keys]
            if absent := [
                c.name for c in self.lacking[source] if not c.name.startswith("Unnamed: ")
            ]:
                lacking.append(f"{source.path} lacks {', '.join(absent)}: read as missing")
        return self._dealer.warnings + ([] if self.is_export else lacking[:5])

    def _examine(self, piece: Piece | None, path: Path) -> _Examined | None:
        """It stores the block."""
        if piece is None or not len((raw := self._dealer.parse(piece)).lines):
            return None
        source, lines = self.sources[piece.file], raw.lines
        is_export = labelled.is_labelled([*raw.texts, *raw.typed])
        columns = _columns(raw, source, self.database, is_export)
        Block.of(source, lines, {key: cells for key, (_, cells) in columns.items()}).store(path)
        summaries = {
            key: (name, Summary.of(cells, lines, self.columns.get(key)))
            for key, (name, cells) in columns.items()
        }
        rank = self.process_group.rank
        return _Examined(rank, piece.file, len(lines), int(lines[0]), is_export, summaries)

    def _add(self, found: _Examined, path: Path) -> StoredBlock:
        source, first = self.sources[found.file], self.rows
        for key, (name, _) in found.columns.items():
            if key not in self.columns:
                self.columns[key] = Profile(name)
                if first:
                    self.columns[key].add(Summary.of_gaps(first, 1), self.sources[0])
        absent = "", Summary.of_gaps(found.rows, found.line)
        for key, column in self.columns.items():
            column.add(Summary(*found.columns.get(key, absent)[1]), source)
        self.rows, self.is_export = first + found.rows, self.is_export or found.is_export
        own = path if found.rank == self.process_group.rank else None
        return StoredBlock(source, first, found.rows, list(found.columns), own)

    def _choose_kinds(self) -> None:
        options, criteo = self._options, CRITEO[14:] * (self.sources[0].format == "criteo")
        known = {fold(name) for name in (*options.known_categorical, *criteo)}
        coded, sets = (
            [self.get(name) for name in names] for names in (options.categorical, options.sets)
        )
        for column in self.columns.values():
            separator = self._separator(column) if column in sets else ""
            column.choose_kind(
                column in coded or fold(column.feature) in known, separator, self.is_export
            )

    def _separator(self, column: Profile) -> str:
        """What separates a set's members. The first cell that has several may come late."""
        for mark in "|;":
            cells = (block.cells(column.name).texts for block in self.blocks())
            if any(pc.any(pc.match_substring(texts, mark)).as_py() for texts in cells):
                return mark
        return ","


def _columns(
    raw: RawBlock, source: SourceFile, database: DuckDB, is_export: bool
) -> dict[str, tuple[str, Cells]]:
    """Names and cells by folded name, in the order of the file."""
    lines, texts, typed = raw
    keys = [fold(name) for name in (*texts, *typed)]
    if is_export and "ad_id" in texts:
        typed["ad_id"] = labelled.unescaped(texts.pop("ad_id").cast(pa.string()), database)
    for name in ("context", "features"):
        if name in texts and not source.verbatim:
            texts[name] = texts[name].cast(pa.string())
            if _holds_objects(texts[name], database):
                typed |= spread(name, texts.pop(name), source, database)
    for name, value in source.partitions.items():
        if fold(name) not in keys:
            texts[name] = pa.repeat(value, len(lines))
    merged: dict[str, tuple[str, pa.Array, bool]] = {}
    for name, array in (*texts.items(), *typed.items()):
        if (key := fold(name)) in merged:  # JSON keys that are spelt in two ways
            name, both = merged[key][0], (array, merged[key][1])
            array = pc.coalesce(*(one.cast(pa.string()) for one in both))
        merged[key] = name, array, name in typed
    found = {
        key: verbatim(database, array, is_typed)
        for key, (name, array, is_typed) in merged.items()
        if source.is_verbatim(name)
    }
    for is_typed in (False, True):
        own = [key for key, (*_, one) in merged.items() if one == is_typed and key not in found]
        found |= zip(own, examine(database, [merged[key][1] for key in own], is_typed), strict=True)
    return {key: (merged[key][0], found[key]) for key in (*keys, *merged) if key in merged}


def _holds_objects(texts: pa.Array, database: DuckDB) -> bool:
    query = """SELECT bool_and(text ^@ '{' AND json_valid(text)) FROM cells WHERE text <> ''"""
    return bool(database.run(query, cells=pa.table({"text": texts}))[0][0].as_py())


def _marks(columns: Sequence[Profile], source: SourceFile) -> set[str]:
    shapes = {".": Shape.POINT, ",": Shape.COMMA}
    return {mark for mark in shapes for c in columns if (source, shapes[mark]) in c.first}
