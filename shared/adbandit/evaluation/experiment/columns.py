"""What the A/B figures add up, and the rates that come of those sums."""

import numpy as np

from adbandit.core.arrays import Floats
from adbandit.evaluation.experiment.sequential import rate
from adbandit.evaluation.report.figures import Traffic

REQUESTS, ASSIGNED, RANKED, NEW, SHOWN, CLICKS, DISMISSALS, REVENUE = range(8)
CONVERSIONS, VALUE = range(8, COLUMNS := 10)


def sample(sums: Floats, requests: float | None = None) -> Traffic:
    """`sums` is (buckets of users, columns). If they are weighted, give the plain `requests`."""
    column = sums.T
    return Traffic(
        requests=round(column[REQUESTS].sum() if requests is None else requests),
        units=int(np.count_nonzero(column[SHOWN])),
        ctr=rate(column[CLICKS], column[SHOWN]),
        revenue=rate(column[REVENUE], column[REQUESTS]),
        dismissals=rate(column[DISMISSALS], column[SHOWN]),
        conversions=rate(column[CONVERSIONS], column[REQUESTS]),
        value=rate(column[VALUE], column[REQUESTS]),
    )
