"""Encoding rows on the rank that has joined them, so that rank 0 only has to learn them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from adbandit.core.arrays import Array, Floats
from adbandit.core.outcomes import Outcomes
from adbandit.core.process_group import ProcessGroup
from adbandit.model.features import Encoder, EncoderState
from adbandit.training.inputs import Inputs
from adbandit.training.rows import RowEncoder, Rows

_FEW = 8192  # rows, whose tokens may wait for more


class PreEncoding:
    """A `Courier`. A row's `place` says where rank 0 has its tokens."""

    def __init__(self, process_group: ProcessGroup, learn: Callable[[], None]) -> None:
        """`learn` takes the rows that have come so far, if they are enough for a batch."""
        self._group, self._learn = process_group, learn
        self._state: EncoderState | None = None
        self._encoder: RowEncoder | None = None
        self._parts: list[Rows] = []
        self._first = self._next = 1
        """The places of the rows in `_parts`. No place is used twice."""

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
        if self._next - self._first > _FEW:
            self._clear()

    def pack(self, rows: Outcomes) -> object:
        assert self._encoder is not None
        wanted = rows.learnt & ((rows.shown > 0) | (rows.exposure > 0) | (rows.clicks > 0))
        if not wanted.any():
            return None
        own = rows.take(wanted)
        encoded, bad = self._encoder.encode(own, own.exposure)
        if bad.any():
            wanted[wanted], encoded = ~bad, encoded.take(np.flatnonzero(~bad))
        return wanted, encoded.state()

    def unpack(self, rows: Outcomes, packed: Any) -> Outcomes:
        if packed is None:
            return rows
        wanted, state = packed
        self._parts.append(encoded := Rows.from_state(state))
        places = wanted * (self._next - 1 + wanted.cumsum())
        self._next += len(encoded)
        return replace(rows, place=places)

    def encode(self, inputs: Inputs, rows: Outcomes, exposures: Floats) -> tuple[Rows, Array]:
        """As `RowEncoder.encode`, which it calls only for the rows that have no tokens here."""
        known = rows.place >= self._first
        if inputs.encoder is not self._state or not known.any():
            return inputs.rows.encode(rows, exposures)
        if len(self._parts) > 1:
            self._parts = [Rows.join(self._parts)]
        found = self._parts[0].take(rows.place[known] - self._first)
        bad = np.zeros(len(rows), bool)
        if not known.all():
            rest, bad[~known] = inputs.rows.encode(rows.take(~known), exposures[~known])
            found = Rows.join([found, rest]).take(np.argsort(~known, kind="stable").argsort())
        counts = np.array([exposures, rows.clicks], np.float32)
        return replace(found, exposures=counts[0], clicks=counts[1], times=rows.time.copy()), bad

    def _clear(self) -> None:
        self._parts, self._first = [], self._next
