"""Rows as a sparse matrix: each single feature, and each cross of a context and an ad token."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from adbandit.arrays import Floats, Ints
from adbandit.features.tokens import (
    MOST_CROSSED_AD,
    MOST_CROSSED_CONTEXT,
    MOST_FIELDS,
    cross_halves,
    single_slots,
    spans,
    starts_of,
)
from adbandit.learning.rows import Rows


@dataclass(frozen=True)
class Design:
    """Row i is the entries `starts[i]:starts[i + 1]`: its context, its ad, then their crosses."""

    starts: Ints
    columns: Ints
    groups: Ints
    """ad field x MOST_FIELDS + context field. The weights of a group share one prior."""
    values: Floats

    @classmethod
    def of(cls, rows: Rows, bits: int) -> "Design":
        """Its columns are the slots of the wide table."""
        contexts, ads = rows.contexts, rows.ads
        left, right = contexts.crossed(MOST_CROSSED_CONTEXT), ads.crossed(MOST_CROSSED_AD)
        crosses = left.sizes * right.sizes
        starts = starts_of(contexts.sizes + ads.sizes + crosses)
        columns, groups = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32)
        values = np.empty(starts[-1], np.float32)

        first = starts[:-1]
        for tokens, stride in ((contexts, 1), (ads, MOST_FIELDS)):
            places = spans(first, tokens.sizes)
            columns[places] = single_slots(tokens.items, bits)
            groups[places] = tokens.items["field"].astype(np.int32) * stride
            values[places] = tokens.items["value"]
            first = first + tokens.sizes

        # Each ad token is repeated once for each context token of its row.
        times = left.sizes[right.rows]
        partner = spans(left.starts[right.rows], times)
        places = spans(first, crosses)
        halves = cross_halves(right.items, bits).astype(np.int32).repeat(times)
        columns[places] = halves ^ single_slots(left.items, bits).astype(np.int32)[partner]
        fields = (right.items["field"].astype(np.int32) * MOST_FIELDS).repeat(times)
        groups[places] = fields + left.items["field"].copy()[partner]
        values[places] = right.items["value"].repeat(times) * left.items["value"].copy()[partner]
        return cls(starts, columns, groups, values)

    @classmethod
    def join(cls, parts: Sequence["Design"]) -> "Design":
        return cls(
            starts_of(np.concatenate([np.diff(part.starts) for part in parts])),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.groups for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def between(self, start: int, stop: int) -> "Design":
        low, high = self.starts[start], self.starts[stop]
        starts = self.starts[start : stop + 1] - low
        return Design(starts, self.columns[low:high], self.groups[low:high], self.values[low:high])

    def matrix(self, scales: Floats, width: int) -> csr_array:
        data = scales.take(self.groups)
        data *= self.values
        return csr_array((data, self.columns, self.starts.astype(np.int32)), (len(self), width))
