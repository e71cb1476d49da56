"""Impressions as Python objects, for the simulator and off-policy evaluation, which take them
one at a time. Training reads `Outcomes`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from adbandit.core.outcomes import Outcomes
from adbandit.core.wire.schema import Features

_JSON = msgspec.json.Encoder(enc_hook=lambda number: number.item())  # NumPy's


class Example(NamedTuple):
    """An impression with its final label. Values mean what they mean in a `/rank` request."""

    context: Features
    ad_id: str | None
    ad: Features
    click: bool
    position: int = 0


def outcomes_of(examples: Sequence[Example]) -> Outcomes:
    contexts, ad_ids, ads, clicks, positions = zip(*examples, strict=True)
    return Outcomes.final(
        context=np.array(list(map(_JSON.encode, contexts)), object),
        ad=np.array(list(map(_JSON.encode, ads)), object),
        ad_id=np.array(ad_ids, object),
        position=np.array(positions),
        shown=np.ones(len(examples)),
        clicks=np.array(clicks, float),
    )


def examples_of(rows: Outcomes) -> list[Example]:
    contexts, ads = (
        msgspec.json.decode(b"[%b]" % b",".join(side)) for side in (rows.context, rows.ad)
    )
    labels = (rows.clicks > 0).tolist(), rows.position.tolist()
    return list(map(Example, contexts, rows.ad_id.tolist(), ads, *labels))
