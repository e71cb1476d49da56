"""Finding an event that crashes an arm's training, so that it is skipped from then on."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from operator import attrgetter

from adbandit.core.config import Settings
from adbandit.core.events import Record
from adbandit.core.process_group import ProcessGroup, WorkerLost
from adbandit.ranking import Ranker
from adbandit.storage import Page
from adbandit.training.pipeline import Pipeline

logger = logging.getLogger(__name__)
_LARGE_BYTES = 2**18
_MOST_IN_A_PAGE = 32  # if more fail, the fault is ours, and a mended release should learn them
_MOST_KEPT = 10_000


class Quarantine:
    """The places of such events, on rank 0's disk. To the pipeline they are malformed."""

    def __init__(self, arm: str, settings: Settings, process_group: ProcessGroup) -> None:
        self._settings, self._group = settings, process_group
        self._paths = {arm: settings.data_dir / "arms" / arm / "quarantine.json"}
        self._places: dict[str, None] = {}
        with suppress(OSError, ValueError):
            self._places = dict.fromkeys(json.loads(self._paths[arm].read_text()))
        self._places = process_group.broadcast(self._places)

    def __contains__(self, record: Record) -> bool:
        return place_of(record) in self._places

    def merge(self, other: "Quarantine") -> None:
        """Arms that share a join skip the same events."""
        self._paths, self._places = self._paths | other._paths, self._places | other._places
        if self._places:
            self._write([])

    def found_in(self, page: Page) -> list[Record]:
        """A collective, which gives them to rank 0."""
        own = [record for record in page.records if record in self] if self._places else []
        found = self._group.gather(own)
        return [Record(*record) for own in found for record in own]

    def screen(self, page: Page) -> Page:
        if not self._places:
            return page
        records = [one._replace(value=b"") if one in self else one for one in page.records]
        return replace(page, records=records)

    @contextmanager
    def risking(self, page: Page) -> Iterator[bool]:
        """Yields whether the page has large events, which are blamed if the process dies.

        One that runs out of memory is killed without a word, so the blame is written first.
        """
        own = list(map(place_of, large_among(page.records)))
        large = list(chain.from_iterable(self._group.all_gather(own)))
        if large:
            self._write(large)
        try:
            yield bool(large)
        except WorkerLost:  # it may have been another worker that died of it
            large = []
            raise
        finally:
            if large:
                self._write([])

    def search(self, pages: Iterable[Page]) -> None:
        """After an error: take in the events that also make a new pipeline fail, each alone."""
        for arm in self._paths:
            request = {"candidates": [{"id": "a"}], "arm": self._settings.sources(arm)[0]}
            _, harmless = Ranker(self._settings).rank(request)
            if harmless is None or self._fails([Record("", 0, harmless.value, 0.0)]):
                return
        for page in pages:
            found = list(islice(self._culprits(self.screen(page).records), _MOST_IN_A_PAGE + 1))
            if len(found) > _MOST_IN_A_PAGE:
                for arm in self._paths:
                    logger.error("arm %s: too many events fail to set them aside", arm)
                return
            if found:
                places = [*self._places, *map(place_of, found)][-_MOST_KEPT:]
                self._places = dict.fromkeys(places)
                self._write([])

    def _culprits(self, records: Sequence[Record]) -> Iterator[Record]:
        if not records or not self._fails(records):
            return
        if len(records) == 1:
            yield records[0]
            return
        yield from self._culprits(records[: len(records) // 2])
        yield from self._culprits(records[len(records) // 2 :])

    def _fails(self, records: Sequence[Record]) -> bool:
        self._group.stopping()  # tells the other ranks that this one lives
        try:
            for arm in self._paths:
                with closing(Pipeline(arm, self._settings)) as pipeline:
                    pipeline.feed.consume(Page(records))
                    pipeline.checkpoint()
        except Exception:
            return True
        return False

    def _write(self, suspects: list[str]) -> None:
        for path in () if self._group.rank else self._paths.values():
            with suppress(OSError):  # a full disk shows elsewhere
                draft = path.with_suffix(".new")
                draft.write_text(json.dumps([*self._places, *suspects]))
                draft.replace(path)


def place_of(record: Record) -> str:
    return f"{record.partition} {record.offset}"


def large_among(records: Sequence[Record]) -> list[Record]:
    longest = max(map(len, map(attrgetter("value"), records)), default=0)
    return list(filter(is_large, records)) if longest > _LARGE_BYTES else []


def is_large(record: Record) -> bool:
    """Without the sampled candidates at its end, which learning passes over."""
    value = record.value
    return len(value) > _LARGE_BYTES and value.find(b'],"candidates":[', 0, _LARGE_BYTES) < 0
