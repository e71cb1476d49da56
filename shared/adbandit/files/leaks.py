"""Features that give the label away, as one recorded after the click does."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from adbandit.arrays import Floats, Ints
from adbandit.features import Example, examples_of
from adbandit.files.blocks import Block
from adbandit.files.cells import Shape
from adbandit.files.profile import Profile
from adbandit.outcomes import Outcomes
from adbandit.schema import Value

_NOTHING = r"(?i)^(?:[$€£]?0+(?:[.,]0*)?|-1|false|f|n|none|no[nt]?(?:[-_ ].*)?|unconverted)$"
_AFTERWARDS = re.compile(r"(?i)conver(?:t|sion)|purchase|revenue|dwell")
_CHANCE = 1e-4
_SAMPLE = 1_000  # of clicks, and of non-clicks
_LEAST = 10
_MOST_CHUNKS = 50
_BINS = 16
_SUSPECT_AUC = 0.98


def after_the_click(
    columns: Sequence[Profile], blocks: Iterable[tuple[Block, Floats]]
) -> list[Profile]:
    """Those that are empty, 0 or false wherever there is no click, and not by chance."""
    filled, clicked, rows = dict.fromkeys(columns, 0), 0, 0
    for block, clicks in blocks:
        clicked, rows = clicked + int(np.count_nonzero(clicks)), rows + len(clicks)
        for column in list(filled):
            texts, shapes, codes = block.cells(column.name)
            some = (shapes > Shape.BLANK) & ~np.asarray(pc.match_substring_regex(texts, _NOTHING))
            filled[column] += int(np.count_nonzero(some[codes]))
            if some[codes[clicks == 0]].any():
                del filled[column]
        if not filled:
            break
    return [
        column
        for column, count in filled.items()
        if (clicked / rows) ** count < (0.5 if _AFTERWARDS.search(column.name) else _CHANCE)
    ]


def find_leaks(chunks: Iterable[Outcomes]) -> Iterator[str]:
    """A warning for each feature that alone predicts the label almost perfectly."""
    clicks, others = _sample(chunks)
    if min(len(clicks), len(others)) < _LEAST:
        return
    rows = clicks + others
    for side in ([row.context for row in rows], [row.ad for row in rows]):
        for name in dict.fromkeys(name for features in side for name in features):
            groups = _groups([features.get(name) for features in side], len(clicks))
            auc = _held_out_auc(groups[: len(clicks)], groups[len(clicks) :])
            if auc >= _SUSPECT_AUC:
                yield (
                    f"column {name!r} may leak the label: alone it has an AUC of {auc:.3f}. "
                    f"If it is not known before the ad is shown, add --ignore {name}"
                )


def _sample(chunks: Iterable[Outcomes]) -> tuple[list[Example], list[Example]]:
    clicks: list[Example] = []
    others: list[Example] = []
    for chunk in islice(chunks, _MOST_CHUNKS):
        # Non-clicks come from beside the clicks, or whatever drifts in the file would look guilty.
        found, rest = np.flatnonzero(chunk.clicks), np.flatnonzero(chunk.clicks == 0)
        clicks += examples_of(chunk.take(_spread(found, _SAMPLE - len(clicks))))
        wanted = min(max(5 * len(found), 50), 5 * _SAMPLE - len(others))
        others += examples_of(chunk.take(_spread(rest, wanted)))
        if len(clicks) == _SAMPLE and len(others) >= _SAMPLE:
            break
    return clicks, others


def _spread(rows: Ints, most: int) -> Ints:
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // max(count, 1)]


def _groups(values: Sequence[Value], clicks: int) -> list[Hashable]:
    """Numbers by quantile, and values seen once or twice as one group."""
    edges: list[float] = []
    for part in (values[:clicks], values[clicks:]):
        if numbers := [float(value) for value in part if isinstance(value, int | float)]:
            edges += list(np.quantile(numbers, np.linspace(0, 1, _BINS // 2), method="lower"))
    edges.sort()
    groups = [
        (bisect_left(edges, value), bisect_right(edges, value))
        if isinstance(value, int | float)
        else repr(value)
        for value in values
    ]
    counts = Counter(groups)
    return [group if counts[group] > 2 or isinstance(group, tuple) else "" for group in groups]


def _held_out_auc(clicks: Sequence[Hashable], others: Sequence[Hashable]) -> float:
    """Learn each group's click rate from the even rows, and rank the odd rows by it."""
    hits, misses = Counter(clicks[::2]), Counter(others[::2])
    mean = hits.total() / (hits.total() + misses.total())
    high, low = (
        np.sort([(hits[g] + mean) / (hits[g] + misses[g] + 1) for g in part[1::2]])
        for part in (clicks, others)
    )
    beaten = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    return float(beaten.mean() / (2 * len(low)))
