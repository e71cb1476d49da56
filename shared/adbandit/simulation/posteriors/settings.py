"""The settings of a research agent. Names that an arm has too mean the same here."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from adbandit.core.config.arm import PolicyName
from adbandit.core.config.base import Listed, Section, Share


class ResearchSettings(Section):
    policy: PolicyName = "greedy"
    heads: int = Field(default=10, ge=2, le=1000, description="Samples, networks or heads.")
    ucb_rank: PositiveInt = 2
    epsilon: Share = 0.1

    hidden: Annotated[list[PositiveInt], Listed] = Field(default=[64, 32], min_length=1)
    head_units: PositiveInt = Field(default=20, description="Of `last-dropout`'s extra layer.")
    dropout: float = Field(default=0.2, gt=0, lt=1)

    training: Literal["online", "reset"] = Field(
        default="online", description="Go on with the new rows, or start afresh with all of them."
    )
    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"
    learning_rate: PositiveFloat = 0.003
    decay: float = Field(default=0.0, ge=0, description="Step t is shrunk by 1 + decay x t.")
    batch_size: PositiveInt = 64
    epochs: PositiveInt = Field(default=2, description="Passes in each update.")

    @model_validator(mode="after")
    def _rank_exists(self) -> Self:
        if self.policy == "ucb" and self.ucb_rank > self.heads:
            raise ValueError(f"ucb_rank ({self.ucb_rank}) cannot exceed heads ({self.heads})")
        return self
