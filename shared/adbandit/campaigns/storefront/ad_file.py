"""The products' ads. They are most of a catalogue's bytes, so only the busy ones are in memory."""

import os
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adbandit.campaigns.storefront.lists import ROOM, SIZE, START, grown
from adbandit.core.arrays import Ints

_MOST_BYTES = 32 * 2**20  # in memory; then it starts afresh
_SPARE = 16  # bytes after each, so that a new price fits in the old place


class AdFile:
    """A temporary file, which goes with the process. Call `read` and `write` under one lock."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._descriptor, self._end = folder, -1, 0
        self._places: Ints = np.zeros((0, 3), np.int64)
        self._recent: dict[int, bytes] = {}
        self._size = 0

    def make_room(self, count: int) -> None:
        self._places = grown(self._places, count)

    def write(self, rows: Ints, ads: Sequence[bytes]) -> None:
        if self._descriptor < 0:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        places, appended, replaced = self._places[rows], bytearray(), []
        for place, ad in zip(places, ads, strict=True):
            if len(ad) > place[ROOM]:
                place[START], place[ROOM] = self._end + len(appended), len(ad) + _SPARE
                appended += ad + bytes(_SPARE)
            elif ad:
                replaced.append((ad, place[START]))
        # First, so that a full disk leaves all that is being served as it was.
        if os.pwrite(self._descriptor, appended, self._end) < len(appended):
            raise OSError(f"the disk of {self._folder or tempfile.gettempdir()} is full")
        for ad, start in replaced:
            os.pwrite(self._descriptor, ad, start)
        places[:, SIZE] = list(map(len, ads))
        self._places[rows], self._end = places, self._end + len(appended)
        for row in rows.tolist():
            self._recent.pop(row, None)

    def has(self, rows: Ints) -> Ints:
        """Those of these rows that have an ad, by their places in `rows`. -1 is no row."""
        return np.flatnonzero((rows >= 0) & (self._places[rows, SIZE] > 0))

    def read(self, rows: Ints) -> list[bytes]:
        if self._size > _MOST_BYTES:
            self._recent, self._size = {}, 0
        return [self._recent.get(row) or self._load(row) for row in rows.tolist()]

    def _load(self, row: int) -> bytes:
        size = self._places.item(row, SIZE)
        ad = self._recent[row] = os.pread(self._descriptor, size, self._places.item(row, START))
        self._size += size + 128  # as Python keeps it
        return ad
