"""Encoding rows on the rank that has joined them, so that rank 0 only has to learn them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.model.features import Encoder, EncoderState
from adbandit.training.inputs import Inputs
from adbandit.training.rows import RowEncoder, Rows

_FEW = 8192  # rows, whose tokens may wait for more


class PreEncoding:
    """One arm's part of a `Courier`. Rank 0 finds a row's tokens by its `place`."""

    def __init__(self, process_group: ProcessGroup, learn: Callable[[], None]) -> None:
        """`learn` takes the rows that have come so far, if they are enough for a batch."""
        self._group, self._learn = process_group, learn
        self._state: EncoderState | None = None
        self._encoder: RowEncoder | None = None
        self._parts: list[Rows] = []
        self._places: Ints = np.zeros(0, np.int64)
        """Of the rows in `_parts`, in order."""

    def share(self, inputs: Inputs) -> RowEncoder:
        """A collective, after which all ranks have rank 0's encoder."""
        changed = not self._group.rank and inputs.encoder is not self._state
        told = inputs.encoder.model_dump() if changed and self._group.size > 1 else None
        if (told := self._group.broadcast(told)) and self._group.rank:
            self._encoder = RowEncoder(Encoder(EncoderState.model_validate(told)))
        if changed:
            self._clear()
            self._state, self._encoder = inputs.encoder, inputs.rows
        assert self._encoder is not None
        return self._encoder

    def wait(self) -> None:
        self._learn()
        if len(self._places) > _FEW:
            self._clear()

    def pack(self, rows: Outcomes, learnt: Array) -> object:
        assert self._encoder is not None
        wanted = learnt & ((rows.shown > 0) | (rows.exposure > 0) | (rows.clicks > 0))
        if not wanted.any():
            return None
        own = rows.take(wanted)
        encoded, bad = self._encoder.encode(own, own.exposure)
        if bad.any():
            wanted[wanted], encoded = ~bad, encoded.take(np.flatnonzero(~bad))
        return wanted, encoded.state()

    def unpack(self, places: Ints, packed: Any) -> None:
        """`places` are higher than all before them."""
        if packed is not None:
            wanted, state = packed
            self._parts.append(Rows.from_state(state))
            self._places = np.append(self._places, places[wanted])

    def encode(self, inputs: Inputs, rows: Outcomes, exposures: Floats) -> tuple[Rows, Array]:
        """As `RowEncoder.encode`, which it calls only for the rows that have no tokens here."""
        at = self._places.searchsorted(rows.place)
        known = np.append(self._places, -1)[at] == rows.place
        if inputs.encoder is not self._state or not known.any():
            return inputs.rows.encode(rows, exposures)
        if len(self._parts) > 1:
            self._parts = [Rows.join(self._parts)]
        found = self._parts[0].take(at[known])
        bad = np.zeros(len(rows), bool)
        if not known.all():
            rest, bad[~known] = inputs.rows.encode(rows.take(~known), exposures[~known])
            found = Rows.join([found, rest]).take(np.argsort(~known, kind="stable").argsort())
        counts = np.array([exposures, rows.clicks], np.float32)
        return replace(found, exposures=counts[0], clicks=counts[1], times=rows.time.copy()), bad

    def _clear(self) -> None:
        self._parts, self._places = [], self._places[:0]
