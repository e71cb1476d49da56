"""Encoded training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adbandit.arrays import Floats, Ints
from adbandit.features import Encoder, Tokens
from adbandit.features.encoder import Side, ad_row, context_row
from adbandit.features.tokens import TOKEN
from adbandit.learning.state import State
from adbandit.schema import Features


class Row(NamedTuple):
    """An impression, its click, or both. A late click is a row with no exposure of its own."""

    context: Features
    ad_id: str | None
    ad: Features
    position: int
    exposure: float
    click: float
    offset: float = 0.0
    """Known to be part of the row's logit, as when non-clicks were subsampled."""


@dataclass(frozen=True)
class Rows:
    contexts: Tokens
    ads: Tokens
    exposures: Floats
    clicks: Floats
    offsets: Floats

    @classmethod
    def encode(cls, encoder: Encoder, rows: Sequence[Row]) -> "Rows":
        contexts = _encoded(encoder.contexts, [row.context for row in rows])
        ads = _encoded(encoder.ads, [row.ad for row in rows])
        return cls(
            Tokens.from_rows(list(map(context_row, contexts, [row.position for row in rows]))),
            Tokens.from_rows(list(map(ad_row, [row.ad_id for row in rows], ads))),
            np.array([row.exposure for row in rows], np.float32),
            np.array([row.click for row in rows], np.float32),
            np.array([row.offset for row in rows], np.float32),
        )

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


def _encoded(side: Side, rows: Sequence[Features]) -> list[bytes]:
    """Rows that are one object, as the contexts of a slate's impressions are, are encoded once."""
    distinct = {id(row): row for row in rows}
    tokens = dict(zip(distinct, side.encode_all(list(distinct.values())), strict=True))
    return [tokens[id(row)] for row in rows]
