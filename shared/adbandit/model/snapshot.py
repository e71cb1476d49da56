"""`Snapshot`: a published model, and its file. The four kinds of model differ in their parts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from adbandit.core.arrays import Array, Floats, Ints
from adbandit.core.errors import FormatError
from adbandit.core.stored import container
from adbandit.core.wire.schema import Trained
from adbandit.model.features import EncoderState

FORMAT = 1
START_LOGIT = -3.0
"""Where every model begins: a click rate of about 5%."""
_FARTHEST = 1000.0


@dataclass(frozen=True)
class WideWeights:
    """The linear part. A feature adds value x scale x the weight in its bucket to the logit.

    Buckets that are not listed are at the prior: mean 0 and, if `bayesian`, variance 1.
    """

    bits: int
    bayesian: bool
    """Has crosses and variances."""
    scales: Floats
    """(ad fields, context fields). Row and column 0 are those of single features."""
    buckets: Ints
    means: Floats
    variances: Floats
    totals: Floats | None = None
    """(3, ads): id bucket, exposures and clicks, for a trainer that goes on from here."""
    groups: Ints | None = None
    """Also for a trainer: which of the nonzero `scales` each weight has, from 1; 0 if unknown."""


@dataclass(frozen=True)
class DeepWeights:
    """Summed embeddings of context and ad, side by side, then ReLU layers, then one output."""

    embeddings: Floats
    """(a power of two, width), indexed by the low bits of a token's key."""
    weights: list[Floats]
    """(inputs, outputs) for each layer; the last has one output."""
    biases: list[Floats]
    dropout: float
    """The rate on the last layer's inputs, whose masks are the heads."""
    unlearnt_variance: float = 0.0
    """A variance of every logit, for what the network has yet to learn. Heads leave it out."""

    def is_silent(self) -> bool:
        return not self.weights[-1].any() and not self.biases[-1].any()


class Horizon(NamedTuple):
    """How many auctions each ad has ahead of it."""

    keys: Ints
    """Hashes of the ads' ids, sorted."""
    auctions: Floats
    usual: float
    """For an ad that is not listed."""


@dataclass(frozen=True)
class Snapshot:
    version: int
    model: str
    created: float
    encoder: EncoderState
    wide: WideWeights
    deep: DeepWeights | None = None
    trained: Trained = field(default_factory=Trained)
    conversion: WideWeights | None = None
    """Conversions per click, from the same tokens; None until there has been one."""
    usual: dict[str, float] = field(default_factory=dict)
    """As `Presence.usual`."""
    files: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    """The fingerprints of the click files that it has learnt."""
    learnt_until: float | None = None
    horizon: Horizon | None = None
    """None until offers have been counted."""

    @property
    def until(self) -> float:
        """The log's time when it was made. Its own date stands in where that is not known."""
        return self.created if self.learnt_until is None else self.learnt_until

    @classmethod
    def untrained(cls, model: str) -> "Snapshot":
        """Version 0, to which all ads are alike."""
        state, nothing = EncoderState(), np.zeros(0, np.float32)
        scales = np.zeros((state.ad.fields, state.context.fields), np.float32)
        scales[0, 0] = 1.0
        wide = WideWeights(1, True, scales, np.zeros(0, np.int32), nothing, nothing)
        return cls(0, model, 0.0, state, wide)

    def check(self) -> None:
        fields = self.encoder.ad.fields, self.encoder.context.fields
        if any(wide.scales.shape != fields for wide in self._wides().values()):
            raise FormatError("the model's parts do not fit together: its fields differ")
        if self.conversion and self.conversion.bits != self.wide.bits:
            raise FormatError("the model's parts do not fit together: its tables differ")
        for name, tensor in self._tensors().items():
            if tensor.dtype.kind == "f" and not np.isfinite(tensor).all():
                raise FormatError(f"the model has a non-finite weight in {name}")

    def overflowed(self) -> bool:
        """Whether a weight is not finite, or further out than any data could put it."""
        deep = [self.deep.embeddings, *self.deep.weights, *self.deep.biases] if self.deep else []
        wide = [part for w in self._wides().values() for part in (w.scales, w.means, w.variances)]
        negative = any((w.variances < 0).any() for w in self._wides().values())
        return negative or not all(np.abs(one).max(initial=0) < _FARTHEST for one in wide + deep)

    def to_bytes(self) -> bytes:
        deep = self.deep
        description = {
            "version": self.version,
            "model": self.model,
            "created": self.created,
            "trained": self.trained.model_dump(),
            "encoder": self.encoder.model_dump(),
            "usual": self.usual,
            "learnt_until": self.learnt_until,
            "horizon": self.horizon and self.horizon.usual,
            **{part: {"bits": w.bits, "bayesian": w.bayesian} for part, w in self._wides().items()},
            "deep": deep
            and {
                "layers": len(deep.weights),
                "dropout": deep.dropout,
                "doubt": deep.unlearnt_variance,
            },
        }
        return container.dump("model", FORMAT, description, self._tensors())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Snapshot":
        about, tensors = container.load("model", FORMAT, data)
        try:
            layers = range(about["deep"]["layers"] if about["deep"] else 0)
            snapshot = cls(
                version=about["version"],
                model=about["model"],
                created=about["created"],
                trained=Trained.model_validate(about["trained"]),
                encoder=EncoderState.model_validate(about["encoder"]),
                usual=about.get("usual", {}),
                files=tensors.get("files", np.zeros(0, np.int64)),
                learnt_until=about.get("learnt_until"),
                horizon=about.get("horizon")
                and Horizon(tensors["horizon.keys"], tensors["horizon.auctions"], about["horizon"]),
                wide=_wide("wide", about, tensors),
                conversion=_wide("conversion", about, tensors) if "conversion" in about else None,
                deep=about["deep"]
                and DeepWeights(
                    tensors["deep.embeddings"],
                    [tensors[f"deep.weights.{i}"] for i in layers],
                    [tensors[f"deep.biases.{i}"] for i in layers],
                    about["deep"]["dropout"],
                    about["deep"]["doubt"],
                ),
            )
        except (KeyError, TypeError, ValidationError) as error:
            raise FormatError(f"the model is incomplete: {error}") from None
        snapshot.check()
        return snapshot

    def _wides(self) -> dict[str, WideWeights]:
        return {"wide": self.wide} | ({"conversion": self.conversion} if self.conversion else {})

    def _tensors(self) -> dict[str, Array]:
        tensors = {
            f"{part}.{name}": getattr(wide, field)
            for part, wide in self._wides().items()
            for name, field in (_WIDE | _OPTIONAL).items()
            if getattr(wide, field) is not None
        }
        if len(self.files):
            tensors["files"] = self.files
        if self.horizon:
            tensors |= {
                "horizon.keys": self.horizon.keys,
                "horizon.auctions": self.horizon.auctions,
            }
        if self.deep:
            tensors["deep.embeddings"] = self.deep.embeddings
            tensors |= {f"deep.weights.{i}": w for i, w in enumerate(self.deep.weights)}
            tensors |= {f"deep.biases.{i}": b for i, b in enumerate(self.deep.biases)}
        return tensors


_WIDE = {"scales": "scales", "slots": "buckets", "means": "means", "variances": "variances"}
"""Stored names, and the fields that they stand for."""
_OPTIONAL = {"totals": "totals", "groups": "groups"}


def _wide(part: str, about: dict[str, Any], tensors: dict[str, Array]) -> WideWeights:
    arrays: dict[str, Any] = {field: tensors[f"{part}.{name}"] for name, field in _WIDE.items()}
    arrays |= {field: tensors.get(f"{part}.{name}") for name, field in _OPTIONAL.items()}
    return WideWeights(about[part]["bits"], about[part]["bayesian"], **arrays)
