"""What a model learns from: hashed tokens with counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import TypeGuard

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.compiled import compiled
from adbandit.core.hashing import distinct
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.core.texts import Column, Texts
from adbandit.model.features import Encoder, Tokens
from adbandit.model.features.cells import CellTokens, copy_tokens, words_of
from adbandit.model.features.columns import PLACE
from adbandit.model.features.encoder import CONSTANT_TOKEN, id_tokens, position_token
from adbandit.model.features.logged import LoggedSide
from adbandit.model.features.pairs import Pairs, string_token
from adbandit.model.features.tokens import MOST_FIELDS, OTHER, TOKEN, single_buckets, starts_of
from adbandit.model.features.vocabulary import GONE

MOMENT = 30.0
"""Seconds. Within one, a click rate's ups and downs come from when the join hands its rows over."""
_CROWD = 512  # rows; fewer do not fill the time between two reviews
_GOLDEN = (5**0.5 - 1) / 2  # the fractions of its multiples spread most evenly
_SIDES, _COLUMNS = ("contexts", "ads"), ("exposures", "clicks", "offsets", "keys", "times")


@dataclass(frozen=True)
class Rows:
    """Each is an impression, its click, or both. A late click has no exposure of its own."""

    contexts: Tokens
    ads: Tokens
    exposures: Floats
    clicks: Floats
    offsets: Floats
    """Known to be part of the row's logit, as when non-clicks were subsampled."""
    keys: Ints
    """Of the impressions, by which they can be taken back; 0 for none."""
    times: Floats
    """In seconds; NaN where a file has none."""

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        sides = (Tokens.join([vars(part)[name] for part in parts]) for name in _SIDES)
        columns = (np.concatenate([vars(part)[name] for part in parts]) for name in _COLUMNS)
        return cls(*sides, *columns)  # type: ignore[arg-type]

    @classmethod
    def picked(cls, parts: Sequence["Rows"], rows: Ints) -> "Rows":
        """As `join(parts).take(rows)`, but it copies only those, and their tokens only once."""
        order, firsts = rows.argsort(), np.cumsum([0, *map(len, parts)])
        spans = pairwise(rows[order].searchsorted(firsts))
        picks = [
            (vars(part), rows[order[start:stop]] - first, order[start:stop])
            for part, first, (start, stop) in zip(parts, firsts, spans, strict=False)
            if start < stop
        ]
        sides = (
            _picked([(part[name], own, places) for part, own, places in picks], len(rows))
            for name in _SIDES
        )
        columns = [np.concatenate([part[name][own] for part, own, _ in picks]) for name in _COLUMNS]
        for column in columns:
            column[order] = column.copy()
        return cls(*sides, *columns)  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.clicks)

    def take(self, rows: Ints) -> "Rows":
        columns = (vars(self)[name][rows] for name in _COLUMNS)
        return Rows(_taken(self.contexts, rows), _taken(self.ads, rows), *columns)

    def between(self, start: int, stop: int) -> "Rows":
        """A view."""
        contexts, ads = (side.between(start, stop) for side in (self.contexts, self.ads))
        return Rows(contexts, ads, *(vars(self)[name][start:stop] for name in _COLUMNS))

    def in_order(self) -> "Rows":
        """By time. A crowded `MOMENT` is shuffled, as a run of late clicks looks like drift."""
        order = np.lexsort((self.keys, self.times))
        _, moments, sizes = np.unique(
            self.times[order] // MOMENT, return_inverse=True, return_counts=True
        )
        turns = np.arange(len(order)) * _GOLDEN % 1  # not by key, as no seed repeats those
        return self.take(order[np.lexsort((turns * (sizes > _CROWD)[moments], moments))])

    def mixed(self, since: float) -> "Rows":
        """Those from before this time are spread among the others, as they would have come.

        Late rows have another rate than prompt ones, so runs of each would look like drift.
        """
        late = self.times < since
        if late.all() or not late.any():
            return self
        places, prompt = np.arange(len(self), dtype=float), np.flatnonzero(~late)
        # A key's lowest bits say when its impression is exposed.
        places[late] = prompt[(self.keys[late] >> 16) % len(prompt)] - 0.5
        return self.take(places.argsort(kind="stable"))

    def id_buckets(self, bits: int) -> Ints:
        """Of each row's ad."""
        return single_buckets(self.ads.items.take(self.ads.starts[:-1]), bits)

    def renumbered(self, contexts: Ints, ads: Ints) -> "Rows":
        """Each side's fields move as its array says. The tokens of one that is gone count for 0."""
        return replace(self, contexts=_moved(self.contexts, contexts), ads=_moved(self.ads, ads))

    def presence(self) -> tuple[Floats, Floats]:
        """For each field of contexts, and of ads, about the share of rows that have it."""
        contexts, ads = (
            np.minimum(np.bincount(side.items["field"], minlength=MOST_FIELDS) / len(self), 1)
            for side in (self.contexts, self.ads)
        )
        return contexts, ads

    def state(self) -> State:
        sides = {"contexts": self.contexts, "ads": self.ads}
        return {name: vars(self)[name] for name in _COLUMNS} | {
            name: {"items": tokens.items.view(np.uint8), "starts": tokens.starts}
            for name, tokens in sides.items()
        }

    @classmethod
    def from_state(cls, state: State) -> "Rows":
        contexts, ads = (
            Tokens(state[name]["items"].view(TOKEN), state[name]["starts"]) for name in _SIDES
        )
        return cls(contexts, ads, *(state[name] for name in _COLUMNS))


class RowEncoder:
    def __init__(self, encoder: Encoder) -> None:
        self._contexts, self._ads = LoggedSide(encoder.contexts), LoggedSide(encoder.ads)
        self._pairs = pairs = Pairs(encoder.state) if encoder.state.pairs else None
        self._compared = [LoggedSide(pairs.contexts), LoggedSide(pairs.ads)] if pairs else []

    def encode(self, rows: Outcomes, exposures: Floats, offset: float = 0.0) -> tuple[Rows, Array]:
        """Also which rows' features cannot be read."""
        heads = _heads(rows, exposures, offset)
        contexts, bad = _tokens(self._contexts, heads.contexts, rows.context)
        ads, bad_ads = _tokens(self._ads, heads.ads, rows.ad)
        if self._pairs:
            contexts = contexts.extended(*self._pair_tokens(self._pairs, rows))
        return replace(heads, contexts=contexts, ads=ads), bad | bad_ads

    def pack(self, rows: Outcomes, offset: float) -> State:
        """A file's rows that can be read, for `unpack`. Those of one block stay by column."""
        if not self._pairs and _by_column(rows.context) and _by_column(rows.ad):
            sides = (self._contexts, rows.context), (self._ads, rows.ad)
            cells = [own for side, places in sides for own, _ in side.cells(places)]
            if len(cells) == len(sides):
                return {"rows": _heads(rows, rows.exposure, offset).state(), "cells": cells}
        return {"rows": readable(*self.encode(rows, rows.exposure, offset)).state()}

    def _pair_tokens(self, pairs: Pairs, rows: Outcomes) -> tuple[Ints, Array]:
        firsts, picks = distinct(rows.ad_id.hashes)
        ids = Tokens.from_rows([string_token(ad_id or "") for ad_id in rows.ad_id[firsts]])
        constants = Tokens.from_rows([CONSTANT_TOKEN] * len(rows))
        contexts, _ = _tokens(self._compared[0], constants, rows.context)
        ads, _ = _tokens(self._compared[1], _taken(ids, picks), rows.ad)
        values = pairs.values(contexts, ads)
        owners, places = values.nonzero()
        tokens = pairs.tokens.take(places)
        tokens["value"] = values[owners, places]
        return owners, tokens


def unpack(packed: State) -> Rows:
    rows = Rows.from_state(packed["rows"])
    if "cells" not in packed:
        return rows
    contexts, ads = starmap(CellTokens, packed["cells"])
    return replace(rows, contexts=contexts.after(rows.contexts), ads=ads.after(rows.ads))


def readable(rows: Rows, bad: Array) -> Rows:
    return rows.take(np.flatnonzero(~bad)) if bad.any() else rows


def _heads(rows: Outcomes, exposures: Floats, offset: float) -> Rows:
    """Without their features."""
    firsts, picks = distinct(rows.position)
    placed = [CONSTANT_TOKEN + position_token(one) for one in rows.position[firsts].tolist()]
    sides = _taken(Tokens.from_rows(placed), picks), id_tokens(rows.ad_id)
    counts = np.array([exposures, rows.clicks, np.full(len(rows), offset)], np.float32)
    keys, times = rows.key.astype(np.int64), rows.time.astype(float)
    return Rows(*sides, counts[0], counts[1], counts[2], keys, times)


def _by_column(features: Column) -> TypeGuard[Array]:
    return not isinstance(features, Texts) and features.dtype == PLACE


def _tokens(side: LoggedSide, heads: Tokens, features: Column) -> tuple[Tokens, Array]:
    if _by_column(features):
        return side.encode_places(heads, features), np.zeros(len(heads), bool)
    return side.encode_all(heads, Texts.of(features))


def _taken(tokens: Tokens, rows: Ints) -> Tokens:
    """As `Tokens.take`, but a row at a time, which is several times quicker."""
    return _picked([(tokens, rows, slice(None))], len(rows))


def _picked(picks: Sequence[tuple[Tokens, Ints, Ints | slice]], count: int) -> Tokens:
    """Some rows of each, with the places that they get."""
    sizes = np.empty(count, np.int64)
    for tokens, rows, places in picks:
        sizes[places] = tokens.sizes[rows]
    starts = starts_of(sizes)
    items = np.empty(starts[-1], TOKEN)
    for tokens, rows, places in picks:
        spans = tokens.starts[:-1][rows], starts[:-1][places], sizes[places]
        _copy_rows(words_of(tokens)[0], items.view(np.uint32), *spans)
    return Tokens(items, starts)


@compiled
def _copy_rows(words: Array, into: Array, sources: Ints, targets: Ints, sizes: Ints) -> None:
    for row, size in enumerate(sizes):
        copy_tokens(words, sources[row], size, into, targets[row])


def _moved(tokens: Tokens, moves: Ints) -> Tokens:
    items, fields = tokens.items.copy(), moves[tokens.items["field"]]
    gone = fields == GONE
    items["field"] = np.where(gone, OTHER, fields)
    items["crossed"][gone] = items["value"][gone] = 0
    return Tokens(items, tokens.starts)
