"""Turning named features into hashed tokens, the same way for requests, logged events and files.

Start at `encoder`. `vocabulary` learns its state from traffic, and `logged` and `columns` are its
fast paths for training.
"""

from adbandit.model.features.encoder import Encoder, EncoderState
from adbandit.model.features.examples import Example, examples_of, outcomes_of
from adbandit.model.features.tokens import Tokens

__all__ = ["Encoder", "EncoderState", "Example", "Tokens", "examples_of", "outcomes_of"]
