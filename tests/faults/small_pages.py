"""`adbandit` with a trainer that reads small pages, so that a short log takes many steps.

However fast the machine, it spends PAGE_SECONDS on a page and saves no more than MOST_PAGES.
"""

import itertools
import math
import os
import threading
import time

from adbandit_services.cli import main
from adbandit_services.trainer import source, training


def paced(step):
    pages = itertools.count(1)

    def paced_step(self, *more):
        behind = step(self, *more)
        if next(pages) > float(os.environ.get("MOST_PAGES", math.inf)):
            threading.Event().wait()
        time.sleep(float(os.environ.get("PAGE_SECONDS", 0)))
        return behind

    return paced_step


if __name__ == "__main__":
    source.PAGE_RECORDS = 30
    training.Training.step = paced(training.Training.step)
    main()
