"""The one encoder: requests, logged events and file rows all become tokens here."""

from typing import NamedTuple

from adbandit.features.encoder import Encoder, EncoderState
from adbandit.features.tokens import Tokens
from adbandit.schema import Features

__all__ = ["Encoder", "EncoderState", "Example", "Tokens"]


class Example(NamedTuple):
    """An impression with its final label. Values mean what they mean in a `/rank` request."""

    context: Features
    ad_id: str | None
    ad: Features
    click: bool
    position: int = 0
