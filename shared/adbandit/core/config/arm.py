"""An arm's model and policy."""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, PositiveInt, model_validator

from adbandit.core.config.base import Listed, Section, Share

ModelName: TypeAlias = Literal["hybrid-bayes", "hybrid", "wide-deep", "blr"]
PolicyName: TypeAlias = Literal["ucb", "thompson", "greedy", "epsilon", "random", "passthrough"]


class ArmSettings(Section):
    share: float = Field(default=1.0, ge=0, description="The arm's relative share of the users.")
    model: ModelName = Field(default="hybrid-bayes", description="The model that predicts clicks.")
    policy: PolicyName = Field(
        default="ucb", description="The policy that turns predictions into a slate."
    )
    learn_from: Annotated[list[str], Listed] | None = Field(
        default=None,
        min_length=1,
        description="The arms whose traffic this arm learns from. By default, only its own.",
    )
    start_from: str | None = Field(
        default=None,
        description="An existing arm whose model this arm copies when it first starts.",
    )

    heads: int = Field(
        default=100, ge=2, le=1000, description="The number of posterior samples for each ad."
    )
    ucb_rank: int = Field(default=5, ge=1, description="`ucb` scores by the n-th largest head.")
    exploration: float | None = Field(
        default=None,
        ge=0,
        description="Gives the plain rule, in which heads stray this many posterior deviations "
        "from the mean. By default each ad's future auctions decide.",
    )
    epsilon: Share = Field(default=0.1, description="The share of random slates under `epsilon`.")

    hidden: Annotated[list[PositiveInt], Listed] = Field(
        default=[64, 32], min_length=1, description="The widths of the network's hidden layers."
    )
    head_units: int = Field(
        default=25, ge=1, description="The width of the network's dropout layer."
    )
    dropout: float = Field(default=0.5, ge=0, lt=1, description="The dropout rate of that layer.")
    learning_rate: float = Field(
        default=0.05,
        gt=0,
        description="The step size for all weights that are trained by gradient descent.",
    )

    hash_bits: int = Field(
        default=20, ge=8, le=26, description="The wide part's hash table has room for 2^n crosses."
    )
    prior_variance: float = Field(
        default=1.0, ge=0, description="A multiplier on the wide part's starting prior variances."
    )
    learn_priors: bool = Field(
        default=True, description="Learns the priors and the drift rates from the data."
    )
    replay_rows: int = Field(
        default=100_000,
        ge=0,
        description="The size of the replay buffer, which feeds refits and the network.",
    )

    @property
    def bayesian(self) -> bool:
        return self.model in ("hybrid-bayes", "blr")

    @property
    def looks_ahead(self) -> bool:
        """It explores each ad as far as that ad's future auctions can repay."""
        explores = self.policy in ("ucb", "thompson")
        return explores and self.exploration is None and self.bayesian and self.learn_priors

    @property
    def strength(self) -> float:
        """`exploration`, or its default. The fifth of 100 heads lies about 1 / 0.61 out."""
        if self.exploration is not None:
            return self.exploration
        if self.looks_ahead:
            return 0.3 if self.policy == "thompson" else 0.61
        return 1.0

    @property
    def has_dropout(self) -> bool:
        return self.model in ("hybrid-bayes", "hybrid")

    @property
    def as_regression(self) -> "ArmSettings":
        """Whatever predicts its clicks, a job with few rows takes a Bayesian regression."""
        own = {"model": "blr", "learn_priors": True, "prior_variance": 1.0, "replay_rows": 100_000}
        return self.model_copy(update=own)

    @model_validator(mode="after")
    def _can_explore(self) -> Self:
        if self.bayesian and self.prior_variance == 0:
            raise ValueError("with prior_variance = 0 the model can neither learn nor explore")
        if self.model == "hybrid-bayes" and self.replay_rows == 0:
            raise ValueError("with replay_rows = 0 the deep part has nothing to learn from")
        if self.policy not in ("ucb", "thompson"):
            return self
        if self.model == "wide-deep":
            raise ValueError(
                f"the model wide-deep has no heads, so the policy {self.policy} cannot explore; "
                "use the policy greedy or epsilon, or another model"
            )
        if self.has_dropout and self.dropout == 0:
            raise ValueError(
                f"with dropout = 0 all dropout heads agree, so {self.policy} cannot explore"
            )
        if self.policy == "ucb" and self.ucb_rank > self.heads:
            raise ValueError(f"ucb_rank ({self.ucb_rank}) cannot exceed heads ({self.heads})")
        return self
