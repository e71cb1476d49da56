"""Columns that give the label away: one recorded after the click, or a weight of non-clicks."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import Cells
from adbandit.datasets.database import DuckDB
from adbandit.datasets.profile import Profile
from adbandit.datasets.source import FileError

WEIGHT_NAMES = r"(.*_)?(weights?|wt|wgt|w)|.*sampl(e|ing)_?(weight|rate|prob.*|factor)"
_NOTHING = r"[$€£]?0+(?:[.,]0*)?|-1|false|f|n|none|no[nt]?(?:[-_ ].*)?|unconverted"
_AFTERWARDS = re.compile(r"(?i)conver(?:t|sion)|purchase|revenue|dwell")
_CHANCE = 1e-4
_LEAST = 10  # clicks, and non-clicks
_QUANTILES = np.linspace(0, 1, 8)
_SUSPECT_AUC = 0.98


def after_the_click(
    columns: Sequence[Profile], blocks: Iterable[tuple[Block, Floats]]
) -> list[Profile]:
    """Those that are empty, 0 or false wherever there is no click, and not by chance."""
    filled, clicked, rows = dict.fromkeys(columns, 0), 0, 0
    for block, clicks in blocks:
        clicked, rows = clicked + int(np.count_nonzero(clicks)), rows + len(clicks)
        for column in list(filled):
            cells = block.cells(column.name)
            some = ~cells.blank() & ~cells.matching(_NOTHING)
            filled[column] += int(np.count_nonzero(some))
            if some[clicks == 0].any():
                del filled[column]
        if not filled:
            break
    return [
        column
        for column, count in filled.items()
        if (clicked / rows) ** count < (0.5 if _AFTERWARDS.search(column.name) else _CHANCE)
    ]


def find_leaks(
    columns: Sequence[Profile], sample: Sequence[tuple[Block, Floats]], database: DuckDB
) -> Iterator[str | None]:
    """For each feature, a warning if it alone predicts the label almost perfectly."""
    clicked = np.concatenate([[], *(clicks for _, clicks in sample)]) > 0
    for column in columns if _LEAST <= clicked.sum() <= len(clicked) - _LEAST else ():
        cells = Cells.join([block.cells(column.name) for block, _ in sample])
        if column.kind == "number":  # by quantile
            numbers = np.nan_to_num(cells.numbers(database), nan=-1e300)
            edges = np.unique([np.quantile(numbers[clicked == y], _QUANTILES) for y in (0, 1)])
            groups = np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")
        else:  # those seen once or twice are one group
            groups = cells.texts.dictionary_encode().indices.to_numpy()[cells.codes] + 1
            groups = groups * (np.bincount(groups)[groups] > 2)
        auc = _held_out_auc(groups[clicked], groups[~clicked])
        warning = (
            f"column {column.feature!r} may leak the label: alone it has an AUC of {auc:.3f}. "
            f"If it is not known before the ad is shown, add --ignore {column.feature}"
        )
        yield warning if auc >= _SUSPECT_AUC else None


def _held_out_auc(clicks: Array, others: Array) -> float:
    """Learn each group's click rate from the even rows, and rank the odd rows by it."""
    size = max(clicks.max(), others.max()) + 1
    hits, misses = (np.bincount(part[::2], minlength=size) for part in (clicks, others))
    rates = (hits + len(clicks) / (len(clicks) + len(others))) / (hits + misses + 1)
    high, low = rates[clicks[1::2]], np.sort(rates[others[1::2]])
    beaten = np.searchsorted(low, high, "left") + np.searchsorted(low, high, "right")
    return float(beaten.mean() / (2 * len(low)))


def is_weight(
    column: Profile, blocks: Iterable[tuple[Block, Floats]], given: float, database: DuckDB
) -> bool:
    """It refuses weights that the `given` share of logged non-clicks does not undo."""
    name, pairs = column.name, set[tuple[float, float]]()
    for block, labels in blocks:
        numbers = np.nan_to_num(block.cells(name).numbers(database), nan=1)
        for y in np.unique(labels):
            pairs |= {(y, numbers[labels == y].min()), (y, numbers[labels == y].max())}
    power = -1 if re.search("(?i)rate|prob", name) else 1
    others, clicks = ({w**power for y, w in pairs if y == side and w > 0} for side in (0, 1))
    surely = re.search("(?i)sampl|importance|instance", name)  # else it may be a product's weight
    if not others or not clicks or not (surely or max(clicks) == min(clicks) < min(others)):
        return False
    if len(others) > 1 or len(clicks) > 1 or (rate := min(clicks) / min(others)) > 1:
        hint = f"give counts with --impressions, or add --ignore {name} to learn all rows alike"
        raise FileError(f"column {name!r} holds weights that --negative-rate cannot undo; {hint}")
    if rate < 1 and not math.isclose(rate, given, rel_tol=0.02):
        cause = f"column {name!r} says that only {rate:.3g} of the non-clicks were logged"
        raise FileError(f"{cause}; add --negative-rate {rate:.3g}")
    return True
