"""Gymnasium's CartPole."""

from typing import Any, ClassVar, SupportsFloat

import gymnasium
import numpy as np

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig

OUTCOME_COUNT = 3


class CartPoleConfig(EnvConfig):
    enable_chance: bool = False
    """Double one of the first three features of each observation at random, and report its index as `chance`."""


class RandomDoubling(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._double_one_feature(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation, info = self._double_one_feature(observation, info)
        return observation, reward, terminated, truncated, info

    def _double_one_feature(self, observation: np.ndarray, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        chance = int(self.np_random.integers(OUTCOME_COUNT))
        return observation * (1 + (np.arange(len(observation)) == chance)), {**info, "chance": chance}


@ENV_REGISTRY.register("cartpole_lightzero")
class CartPoleEnv(GymnasiumEnv):
    """4 observations, 2 actions, and 1 for each step on which the pole stands."""

    schema = CartPoleConfig
    cfg: CartPoleConfig
    config: ClassVar[dict[str, Any]] = dict(type="cartpole_lightzero", env_id="CartPole-v0")
    accepts_kwargs = True
    chance_outcome_count = OUTCOME_COUNT

    def _build(self) -> gymnasium.Env:
        return RandomDoubling(super()._build()) if self.cfg.enable_chance else super()._build()
