"""A rating matrix (Guo, 4.2): each user comes once, and clicks the ads that they rated well."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from adbandit.core.arrays import Ints
from adbandit.core.errors import ConfigError
from adbandit.simulation.data.ratings import read_ratings
from adbandit.simulation.play import Game
from adbandit.simulation.world import START, Labelled, Visit, World, WorldSpec
from adbandit.simulation.worlds.slates import yardsticks


class RatingsSpec(WorldSpec):
    data: Path = Field(description="A Coat or ADS-16 folder.")
    click_stars: int = Field(default=4, ge=2, le=5, description="The least that is a click.")
    select: PositiveInt = Field(default=7, description="Ads shown to each user.")
    random_users: NonNegativeInt = Field(default=20, description="The first get random ads.")
    held_out: NonNegativeInt = Field(default=5, description="Ads of each user kept for the test.")
    warm_users: NonNegativeInt = Field(
        default=0, description="Users set apart for a greedy agent, whose log is the warm start."
    )
    update_every: PositiveInt = 20

    def build(self, seed: int) -> World:
        users = np.random.default_rng([seed, 0]).permutation(len(read_ratings(self.data).users))
        if self.warm_users >= len(users):
            raise ConfigError(f"warm_users should be less than the {len(users)} users")
        if not self.warm_users:
            return RatingsWorld(self, seed, users, self.random_users)
        world = RatingsWorld(self, seed, users[self.warm_users :], 0)
        past = RatingsWorld(self, seed, users[: self.warm_users], self.random_users)
        world.history = _greedy_log(past)
        return world


def _greedy_log(world: World) -> list[Labelled]:
    from adbandit.simulation.agents import agent_factory  # loads torch

    log = []
    for visit, _, shown in Game(world, agent_factory("network:greedy", "guo")(world)).turns():
        candidates = [visit.request["candidates"][visit.ids.index(ad.ad)] for ad in shown]
        log.append(Labelled(visit.request | {"candidates": candidates}, [ad.click for ad in shown]))
    return log


class RatingsWorld(World):
    def __init__(self, spec: RatingsSpec, seed: int, users: Ints, random_users: int) -> None:
        super().__init__(spec, seed)
        self._ratings, self._random_users = read_ratings(spec.data), random_users
        self._clicks = self._ratings.stars >= spec.click_stars
        self.requests = min(spec.requests or len(users), len(users))
        self.visibility = [1.0] * spec.select
        self._offers, held = [], []
        for user in users.tolist():
            rng = np.random.default_rng([seed, 1, user])
            rated = rng.permutation(np.flatnonzero(self._ratings.stars[user]))
            if len(rated) <= spec.held_out:
                raise ConfigError(f"user {user} rated {len(rated)} ads: held_out leaves none")
            self._offers.append((user, rated[spec.held_out :]))
            held.append((user, rated[: spec.held_out]))
        self._held = held if spec.held_out else []

    def holdout(self) -> list[Labelled]:
        return [
            Labelled(self._request(u, ads), self._clicks[u, ads].tolist()) for u, ads in self._held
        ]

    def visits(self) -> Iterator[Visit]:
        for number, (user, ads) in enumerate(self._offers):
            truth = self._clicks[user, ads].astype(float)
            _, oracle, random = next(yardsticks(truth[None], np.ones(len(ads)), self.visibility))
            if number < self._random_users:  # they are in random order; leave the agent no choice
                ads, truth = ads[: len(self.visibility)], truth[: len(self.visibility)]
            request = self._request(user, ads)
            ids = [candidate["id"] for candidate in request["candidates"]]
            time, coins = START + number / self.rate, np.full(len(ads), 0.5)
            yield Visit(time, request, ids, truth, coins, int(truth.argmax()), oracle, random)

    def _request(self, user: int, ads: Ints) -> dict[str, Any]:
        return {
            "user_id": f"user-{user}",
            "k": len(self.visibility),
            "context": self._ratings.users[user],
            "candidates": [{"id": f"ad-{ad}", "features": self._ratings.ads[ad]} for ad in ads],
        }
