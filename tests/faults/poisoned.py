"""`adbandit` with a bug: an ad named `raise` or `die` stops it halfway through learning."""

import os
import signal

from adbandit.training.feed import Feed
from adbandit_services.cli import main


def poisoned(consume):
    def poisoned_consume(self, batch, *more):
        rejects = consume(self, batch, *more)
        if any(b'"id":"die"' in record.value for record in batch.records):
            os.kill(os.getpid(), signal.SIGKILL)  # as for lack of memory
        if any(b'"id":"raise"' in record.value for record in batch.records):
            self.pipelines[0].learner.trained.clicks += 1000
            raise ZeroDivisionError
        return rejects

    return poisoned_consume


if __name__ == "__main__":
    Feed.consume = poisoned(Feed.consume)
    main()
