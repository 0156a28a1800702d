"""A travelling salesman on new random cities in each episode, for our agents and for the peer's."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

CITY_COUNT = 12
TEST_SEEDS = range(2**31, 2**31 + 200)  # training draws its episodes' seeds from below them


class Routing(gymnasium.Env):
    """Action k visits the k-th nearest unvisited city. The tour returns to city 0, and its length is the cost.

    Cities are complex numbers. An observation has the offset and the distance of city 0 and of each unvisited city.
    """

    observation_space, action_space = Box(-2, 2, (4 * CITY_COUNT,)), Discrete(CITY_COUNT - 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.cities = self.np_random.random(CITY_COUNT) + 1j * self.np_random.random(CITY_COUNT)
        self.position, self.unvisited = self.cities[0], self.cities[1:]
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        previous, self.position = self.position, self.unvisited[action]
        self.unvisited = self.unvisited[self.unvisited != self.position]
        terminated = not len(self.unvisited)
        cost = abs(self.position - previous) + terminated * abs(self.cities[0] - self.position)
        return self._observe(), -cost, terminated, False, {}

    def action_masks(self) -> np.ndarray:
        return np.arange(CITY_COUNT - 1) < len(self.unvisited)

    def get_state(self) -> tuple[complex, np.ndarray]:
        return self.position, self.unvisited  # neither is modified in place

    def set_state(self, state: tuple[complex, np.ndarray]) -> None:
        self.position, self.unvisited = state

    def _observe(self) -> np.ndarray:
        self.unvisited = self.unvisited[np.abs(self.unvisited - self.position).argsort()]
        offsets = np.concatenate([self.cities[:1], self.unvisited]) - self.position
        if direction := offsets[0] or offsets[1:].sum():  # the view is rotated so that city 0 lies ahead
            offsets *= abs(direction) / direction
        observation = np.zeros((4, CITY_COUNT), np.float32)
        observation[:3, : len(offsets)] = offsets.real, offsets.imag, np.abs(offsets)
        observation[3, : len(offsets)] = 1
        return observation.ravel()


def compute_optimal_length(cities: np.ndarray) -> float:
    """Held and Karp's dynamic program."""
    distances, others = np.abs(cities[:, None] - cities), np.arange(len(cities) - 1)
    lengths = np.full((2 ** len(others), len(others)), np.inf)  # by the set of visited cities, and the last of them
    lengths[1 << others, others] = distances[0, 1:]
    for visited in range(1, len(lengths)):
        new = others[(visited >> others) & 1 == 0]
        lengths[visited | 1 << new, new] = (lengths[visited, :, None] + distances[1:, 1 + new]).min(0)
    return float((lengths[-1] + distances[1:, 0]).min())


def compute_mean_gap(select_actions: Callable[[np.ndarray, list[Routing]], Any]) -> float:
    """Return the mean fraction by which a policy's tours of `TEST_SEEDS` exceed the optimal ones."""
    envs, lengths = [Routing() for _ in TEST_SEEDS], np.zeros(len(TEST_SEEDS))
    observations = np.array([env.reset(seed=seed)[0] for env, seed in zip(envs, TEST_SEEDS, strict=True)])
    for _ in range(CITY_COUNT - 1):
        steps = [env.step(action) for env, action in zip(envs, select_actions(observations, envs), strict=True)]
        observations, lengths = np.array([step[0] for step in steps]), lengths - [step[1] for step in steps]
    return float(np.mean(lengths / [compute_optimal_length(env.cities) for env in envs]) - 1)
