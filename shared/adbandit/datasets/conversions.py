"""`--conversion`: reading the column that says which clicks converted."""

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.datasets.blocks import Block
from adbandit.datasets.cells import Shape
from adbandit.datasets.labels import YES
from adbandit.datasets.profile import Profile
from adbandit.datasets.table import FileTable

_NO = "false|f|no|n|not[-_ ]converted"


def conversions_of(table: FileTable, block: Block, column: Profile, counts: bool) -> Floats:
    """A flag, or the sale's time or amount. In a file of `counts`, their number."""
    cells = block.cells(column.name)
    whole = counts and not column.count(Shape.POINT, Shape.COMMA)
    shapes, numbers = cells.shapes[cells.codes], cells.numbers(table.database, whole)
    found = np.select(
        [
            cells.blank() | cells.matching(_NO),
            numbers >= 0,
            (cells.matching(f"{YES}|converted") | (shapes == Shape.TIME)) & (not counts),
        ],
        [0, numbers if counts else numbers > 0, 1],
        np.nan,
    )
    wanted = "a count from 0" if counts else "0 or 1, true or false, a time, an amount or blank"
    block.refuse(np.isnan(found), column.name, f"conversion, which is {wanted}")
    return found
