"""The learner's encoder, kept up to date as traffic shows new names, scales and feature pairs."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydantic import ValidationError

from adbandit.core.arrays import Floats, Ints
from adbandit.core.config import Settings
from adbandit.core.forgetting import Forgotten
from adbandit.core.outcomes import Outcomes
from adbandit.core.stored.checkpoint import State
from adbandit.core.texts import Texts
from adbandit.core.wire.features import read_features
from adbandit.core.wire.schema import Features
from adbandit.model.features import Encoder, EncoderState
from adbandit.model.features.members import tally
from adbandit.model.features.presence import Presence
from adbandit.model.features.tokens import MOST_FIELDS
from adbandit.model.features.vocabulary import Vocabulary
from adbandit.training.pairing import Pairing
from adbandit.training.rows import RowEncoder


class Inputs:
    def __init__(self, state: EncoderState, settings: Settings, learnt: int) -> None:
        """A name that was categorical, or text, stays so; the settings add to them."""
        codes = sorted({*state.categorical, *settings.features.categorical})
        text = sorted({*state.text, *settings.features.text})
        self._encode_by(state.model_copy(update={"categorical": codes, "text": text}))
        self._contexts, self._ads = (
            Vocabulary(side, codes, learnt) for side in (state.context, state.ad)
        )
        self._pairing, self.presence = Pairing(), Presence()

    def survey(self, sample: Outcomes) -> list[Ints] | None:
        """Of a file. Returns what `look_at` does."""
        # Nearly every context is new, but few of their members are.
        texts, counts, weights = tally(Texts.of(sample.context), sample.shown)
        members = _observe(self._contexts, texts, weights, total=float(sample.shown.sum()))
        ads = _observe(self._ads, sample.ad.tolist(), sample.shown)
        self.presence.survey(members, counts.tolist(), ads, sample.ad_id.tolist())
        return self._update_fields()

    def look_at(self, sample: Outcomes, each: float) -> list[Ints] | None:
        """One row in `each` of the stream. If fields change, returns each side's new numbers."""
        # A slate repeats its context, which must not make each value seem to recur.
        texts = sample.context.tolist()
        slates = list(dict(zip(sample.request_id, texts, strict=True)).values())
        users = dict(zip(texts, sample.user.tolist(), strict=True))
        contexts = _observe(self._contexts, slates, np.ones(len(slates)), each, users)
        ads = _observe(self._ads, sample.ad.tolist(), np.ones(len(sample)), each)
        self.presence.learn(contexts, ads, sample.ad_id.tolist(), each)
        return self._update_fields()

    def sample_for_pairs(self, rows: Outcomes, most: int) -> tuple[Ints, Outcomes]:
        """At most so many of these new rows with a click, and as many without; and their places.

        Their counts stand for all the rows. There are none while there is nothing to pair.
        """
        state = self.encoder
        if not state.context.names or not (state.ad.names or rows.ad_id.sizes.any()):
            rows = rows.between(0, 0)
        kinds = np.flatnonzero(rows.clicks), np.flatnonzero(rows.clicks == 0)
        steps = [len(kind) // most + 1 for kind in kinds]
        parts = [kind[::step] for kind, step in zip(kinds, steps, strict=True)]
        picks, weights = np.concatenate(parts), np.repeat(steps, list(map(len, parts)))
        sample = rows.take(picks)
        counts = {"exposure": sample.exposure * weights, "clicks": sample.clicks * weights}
        return picks, replace(sample, **counts)

    def update_pairs(self, sample: Outcomes, predict: Callable[[], Floats]) -> None:
        pairs = self._pairing.update(state := self.encoder, sample, predict)
        if pairs != state.pairs:
            self._encode_by(state.model_copy(update={"pairs": pairs}))

    def erase(self, forgotten: Forgotten) -> None:
        self._contexts.erase(forgotten)

    def odd_vectors(self) -> dict[str, int]:
        """By name, about how many have lately had an unusual length."""
        sides = self._contexts.odd_lengths | self._ads.odd_lengths
        return {name: math.ceil(count) for name, count in sides.items()}

    def state(self) -> State:
        return {
            "encoder": self.encoder.model_dump(),
            "vocabulary": {"contexts": self._contexts.state(), "ads": self._ads.state()},
            "pairing": self._pairing.state(),
            "presence": self.presence.state(),
        }

    def restore(self, state: State) -> None:
        if vocabulary := state["vocabulary"]:
            self._contexts.restore(vocabulary["contexts"])
            self._ads.restore(vocabulary["ads"])
        self._pairing.restore(state["pairing"])
        self.presence.restore(state["presence"])

    def _encode_by(self, state: EncoderState) -> None:
        self.encoder, self.rows = state, RowEncoder(Encoder(state))

    def _update_fields(self) -> list[Ints] | None:
        moves = [side.update() for side in (self._contexts, self._ads)]
        if all(one is None for one in moves):
            return None
        sides = {"context": self._contexts.fields, "ad": self._ads.fields}
        self._encode_by(self.encoder.model_copy(update=sides))
        return [np.arange(MOST_FIELDS) if one is None else one for one in moves]


def _observe(
    side: Vocabulary,
    texts: Sequence[bytes],
    counts: Floats,
    each: float = 1,
    users: dict[bytes, int] | None = None,
    total: float | None = None,
) -> list[Features]:
    """Returns them as read; one that cannot be is empty."""
    totals: defaultdict[bytes, float] = defaultdict(float)
    for text, count in zip(texts, counts.tolist(), strict=True):
        totals[text] += count
    read: dict[bytes, Features] = {}
    for text in totals:
        with suppress(ValidationError):
            read[text] = read_features(text)
    whose = np.array([users[text] for text in read], np.uint64) if users else None
    side.observe(list(read.values()), np.array([totals[one] for one in read]), each, whose, total)
    return [read.get(text, {}) for text in texts]
