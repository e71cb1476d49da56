"""The token of a won auction. It holds all that a charge needs, encrypted and authenticated."""

import base64
import hashlib
import os

import msgspec

from adbandit.core.events import DecisionEvent, ServedAd
from adbandit.core.users import BILLING_BYTES, billing_hash_in


class Win(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """An auction that the ad of a campaign won."""

    ad_id: str
    campaign: str
    arm: str
    bid_per: str
    price: float
    """A float takes the same room whatever it is, so a token's length tells nothing of it."""
    time: float
    user: bytes
    """A keyed hash of the user's id; empty if the request had none."""
    value: float
    """Of a sale whose conversion names none."""


_SECRET_BYTES = 64  # half for the tokens, and half for the hashes of users
_SEALED = msgspec.msgpack.Decoder(tuple[str, Win])


def new_secret() -> bytes:
    return os.urandom(_SECRET_BYTES)


class Tokens:
    def __init__(self, secret: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # only with campaigns

        self.secret = secret
        if len(secret) != _SECRET_BYTES:
            raise ValueError("the secret is damaged")
        self._cipher = AESSIV(secret[:32])  # it needs no nonce, so rankers cannot repeat one

    def user(self, user_id: str | None) -> bytes:
        if user_id is None:
            return b""
        keyed = hashlib.blake2s(user_id.encode(), digest_size=BILLING_BYTES, key=self.secret[32:])
        return billing_hash_in(user_id) or keyed.digest()

    def win(self, decision: DecisionEvent, ad: ServedAd) -> Win:
        return _win(decision, ad, self.user(decision.user_id))

    def seal(self, request_id: str, win: Win) -> str:
        return _text(self._cipher.encrypt(msgspec.msgpack.encode((request_id, win)), None))

    def open(self, token: str) -> tuple[str, Win] | None:
        """The request's id and the win; None for a token that is damaged or forged."""
        from cryptography.exceptions import InvalidTag

        try:
            sealed = base64.urlsafe_b64decode(f"{token}==")
            # Decoding passes over stray characters, and over the last character's spare bits.
            if _text(sealed) != token:
                return None
            return _SEALED.decode(self._cipher.decrypt(sealed, None))
        except (ValueError, InvalidTag):
            return None


def wins_of(decision: DecisionEvent, user: bytes) -> list[Win]:
    return [_win(decision, ad, user) for ad in decision.ads if ad.campaign is not None]


def _win(decision: DecisionEvent, ad: ServedAd, user: bytes) -> Win:
    assert ad.campaign is not None
    terms = decision.arm, ad.bid_per or "click", float(ad.price), float(decision.time)
    return Win(ad.id, ad.campaign, *terms, user, ad.value or 0.0)


def _text(sealed: bytes) -> str:
    return base64.urlsafe_b64encode(sealed).rstrip(b"=").decode()
