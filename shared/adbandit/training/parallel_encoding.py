"""Encoding rows on all workers at once. The leader then learns them, exactly as it would alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.outcomes import Outcomes
from adbandit.core.workers.withheld import Kept, Withheld
from adbandit.model.features import Encoder, EncoderState
from adbandit.model.features.columns import Packed, packed, unpacked
from adbandit.training.inputs import Inputs
from adbandit.training.rows import RowEncoder, Rows

Learn = Callable[[Rows], None]


class _Picks(NamedTuple):
    """Rows that a worker has kept, with the counts that are to be learnt of them."""

    places: Ints
    exposure: Floats
    clicks: Floats


class _Sent(Outcomes):
    """A file's rows, of which only what the encoder reads travels."""

    def __reduce__(self) -> tuple[Any, ...]:
        read = {name: vars(self)[name] for name in ("key", "time", "ad_id", "position", "clicks")}
        return _arrived, (read | {"shown": self.exposure}, packed(self.context), packed(self.ad))


def _arrived(read: dict[str, Array], context: Packed, ad: Packed) -> Outcomes:
    return Outcomes.final(**read, context=unpacked(context), ad=unpacked(ad))


class _Helper:
    def __init__(self, kept: Kept) -> None:
        self._kept = kept
        self.encoder: RowEncoder | None = None

    def encode_by(self, state: EncoderState) -> None:
        self.encoder = RowEncoder(Encoder(state))

    def encode(self, part: Outcomes | _Picks | None, offset: float) -> tuple[Rows | None, Array]:
        """The rows that can be read, and which cannot."""
        if part is None:
            return None, np.zeros(0, bool)
        if isinstance(part, _Picks):
            part = replace(self._kept.take(part.places), exposure=part.exposure, clicks=part.clicks)
        assert self.encoder is not None
        rows, bad = self.encoder.encode(part, part.exposure, offset)
        return rows.take(np.flatnonzero(~bad)) if bad.any() else rows, bad


class ParallelEncoding:
    def __init__(self, withheld: Withheld) -> None:
        self._withheld, self._process_group = withheld, withheld.process_group
        self._helpers = withheld.process_group.make(_Helper, withheld.kept)
        self._encoder: EncoderState | None = None
        self._learning: Callable[[], object] = tuple

    def learn_file(
        self, inputs: Inputs, batches: Iterator[Outcomes], learn: Learn, offset: float
    ) -> None:
        """Each worker encodes a batch at a time, but the leader sits out to keep to its share."""
        shares, owed = self._process_group.shares, 0.5
        while True:
            turns, owed = divmod(owed + shares[0] / shares[-1], 1)
            if not (parts := list(islice(batches, self._process_group.size - 1 + int(turns)))):
                return
            own = parts.pop(0) if turns else None
            sent = [_Sent(**vars(part)) for part in parts]
            for rows, _ in self._encode(inputs, [own, *sent], offset):
                if rows:
                    self._start(partial(learn, rows))

    def learn_withheld(self, inputs: Inputs, rows: Outcomes, learn: Learn) -> Array:
        """Returns which rows cannot be read."""
        shards, bad = self._withheld.by_worker(rows), np.zeros(len(rows), bool)
        parts = [
            _Picks(places, rows.exposure[own], rows.clicks[own]) if len(own) else None
            for own, places in shards
        ]
        answers = self._encode(inputs, parts, 0.0)
        for (own, _), (_, found) in zip(shards, answers, strict=True):
            bad[own] = found
        if encoded := [part for part, _ in answers if part]:
            self._start(lambda: learn(Rows.join(encoded).in_order()))
        return bad

    def wait(self) -> None:
        """Afterwards the model has learnt every row, and may be used."""
        learning, self._learning = self._learning, tuple
        learning()

    def close(self) -> None:
        self._helpers.close()

    def _encode(
        self, inputs: Inputs, parts: Sequence[Outcomes | _Picks | None], offset: float
    ) -> list[tuple[Rows | None, Array]]:
        if inputs.encoder is not self._encoder:
            self._helpers.each(_Helper.encode_by, inputs.encoder)
            self._encoder, self._helpers.own.encoder = inputs.encoder, inputs.rows
        idle = [None] * (self._process_group.size - len(parts))
        return self._helpers.scatter(_Helper.encode, [(part, offset) for part in [*parts, *idle]])

    def _start(self, learning: Callable[[], None]) -> None:
        """With several workers it goes on beside the leader's other work, after the last."""
        self.wait()
        if self._process_group.size > 1:
            self._learning = self._process_group.run_when_idle(learning)
        else:
            learning()
