"""Finding the outcome store for arms that start: the one that they shared may lie with another."""

import logging
import math
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from adbandit.attribution.rebuilding import is_ahead
from adbandit.attribution.store import FILE_NAME, OutcomeStore
from adbandit.core.errors import AdbanditError, FormatError
from adbandit.storage.locks import lock_folder, try_lock
from adbandit.training.feed import Feed

logger = logging.getLogger(__name__)


def fetch_store(feed: Feed, own: Sequence[Path], starting: Sequence[Path]) -> None:
    """Puts the best one into the first of its arms' `own` folders, and deletes their others.

    `starting` are the folders of this trainer's other arms, if their stores are not open yet.
    """
    paths = [folder / FILE_NAME for folder in (*own, *starting)]
    fits = {path: _fit(path, feed) for path in paths}
    best = max(fits, key=fits.__getitem__)
    if fits[best] < math.inf:
        with closing(_at_rest(own[0].parent.parent)) as others:
            for path in others:
                with suppress(FormatError):
                    if _fit(path, feed) == math.inf:
                        _copy(path, feed)
                        best = paths[0]
                        break
    if best.parent in own[1:]:
        feed.join.store.clear()
        best.replace(paths[0])
    elif best.parent not in own:
        _copy(best, feed)
    delete_stores(own[1:])


def delete_stores(folders: Sequence[Path]) -> None:
    for folder in folders:
        OutcomeStore(folder / FILE_NAME).clear()


def _fit(path: Path, feed: Feed) -> float:
    """How much of the log it has; infinite if it is just where the checkpoint is."""
    if not path.exists():
        return -1
    with closing(OutcomeStore(path)) as store:
        found = store.reopen()
    if not found or is_ahead(found, feed.join):
        return -1
    return math.inf if found[:2] == feed.place[:2] else sum(found[0].values())


def _at_rest(arms: Path) -> Generator[Path, None, None]:
    """The stores that no trainer has. Each is locked while the caller looks at it."""
    for path in sorted(arms.glob(f"*/*/{FILE_NAME}")):
        with lock_folder(path.parent.parent):
            if lock := try_lock(path.parent / "lock"):
                with lock:
                    yield path


def _copy(path: Path, feed: Feed) -> None:
    first = feed.pipelines[0]

    def go_on() -> None:
        if first.process_group.stopping():  # which also tells the other ranks that this one lives
            raise AdbanditError("the trainer is stopping")

    logger.info("arm %s: copying the outcome store %s", first.arm, path)
    with closing(OutcomeStore(path)) as store:
        feed.join.store.copy_from(store, go_on)
    feed.join.store.close()  # the next arm may want a copy of it
