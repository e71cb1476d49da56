"""What a model learns from: hashed tokens with counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from operator import add

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.checkpoint import State
from adbandit.features import Encoder, Example, Tokens
from adbandit.features.encoder import CONSTANT_TOKEN, ad_row, position_token
from adbandit.features.tokens import MOST_FIELDS, OTHER, TOKEN
from adbandit.features.vocabulary import GONE


@dataclass(frozen=True)
class Rows:
    """Each is an impression, its click, or both. A late click has no exposure of its own."""

    contexts: Tokens
    ads: Tokens
    exposures: Floats
    clicks: Floats
    offsets: Floats
    """Known to be part of the row's logit, as when non-clicks were subsampled."""

    @classmethod
    def of(
        cls,
        contexts: Sequence[bytes],
        positions: Sequence[int],
        ad_ids: Sequence[str | None],
        ads: Sequence[bytes],
        *counts: Floats,
    ) -> "Rows":
        """From the tokens of each row's features."""
        ids = {ad_id: ad_row(ad_id, b"") for ad_id in set(ad_ids)}
        places = {position: position_token(position) for position in set(positions)}
        whole = map(
            b"".join, zip(repeat(CONSTANT_TOKEN), contexts, map(places.__getitem__, positions))
        )
        return cls(
            Tokens.from_rows(list(whole)),
            Tokens.from_rows(list(map(add, map(ids.__getitem__, ad_ids), ads))),
            *(column.astype(np.float32) for column in counts),
        )

    @classmethod
    def encode(
        cls, encoder: Encoder, examples: Sequence[Example], negative_rate: float = 1.0
    ) -> "Rows":
        contexts, ad_ids, ads, clicks, positions = zip(*examples, strict=True)
        tokens = encoder.contexts.encode_all(contexts), encoder.ads.encode_all(ads)
        ones = np.ones(len(examples))
        offsets = ones * -math.log(negative_rate)  # dropping non-clicks multiplies the odds
        return cls.of(tokens[0], positions, ad_ids, tokens[1], ones, np.array(clicks), offsets)

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            Tokens.join([part.contexts for part in parts]),
            Tokens.join([part.ads for part in parts]),
            np.concatenate([part.exposures for part in parts]),
            np.concatenate([part.clicks for part in parts]),
            np.concatenate([part.offsets for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.clicks)

    def take(self, rows: Ints) -> "Rows":
        labels = self.exposures[rows], self.clicks[rows], self.offsets[rows]
        return Rows(self.contexts.take(rows), self.ads.take(rows), *labels)

    def between(self, start: int, stop: int) -> "Rows":
        """A view."""
        contexts, ads = (side.between(start, stop) for side in (self.contexts, self.ads))
        labels = (column[start:stop] for column in (self.exposures, self.clicks, self.offsets))
        return Rows(contexts, ads, *labels)

    def renumbered(self, contexts: Ints, ads: Ints) -> "Rows":
        """Each side's fields move as its array says. The tokens of one that is gone count for 0."""
        return replace(self, contexts=_moved(self.contexts, contexts), ads=_moved(self.ads, ads))

    def presence(self) -> tuple[Floats, Floats]:
        """For each field of contexts, and of ads, about the share of rows that have it."""
        contexts, ads = (
            np.minimum(np.bincount(side.items["field"], minlength=MOST_FIELDS) / len(self), 1)
            for side in (self.contexts, self.ads)
        )
        return contexts, ads

    def state(self) -> State:
        sides = {"contexts": self.contexts, "ads": self.ads}
        return {"exposures": self.exposures, "clicks": self.clicks, "offsets": self.offsets} | {
            name: {"items": tokens.items.view(np.uint8), "starts": tokens.starts}
            for name, tokens in sides.items()
        }

    @classmethod
    def from_state(cls, state: State) -> "Rows":
        contexts, ads = (
            Tokens(state[name]["items"].view(TOKEN), state[name]["starts"])
            for name in ("contexts", "ads")
        )
        return cls(contexts, ads, state["exposures"], state["clicks"], state["offsets"])


def _moved(tokens: Tokens, moves: Ints) -> Tokens:
    items, fields = tokens.items.copy(), moves[tokens.items["field"]]
    gone = fields == GONE
    items["field"] = np.where(gone, OTHER, fields)
    items["crossed"][gone] = items["value"][gone] = 0
    return Tokens(items, tokens.starts)
