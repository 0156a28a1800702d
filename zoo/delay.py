"""Delayed rewards."""

from typing import Any, SupportsFloat

import gymnasium


class DelayedReward(gymnasium.Wrapper):
    """Returns the accumulated reward on every `delay`-th step of an episode, and on its last."""

    def __init__(self, env: gymnasium.Env, delay: int = 1) -> None:
        if delay < 1:
            raise ValueError(f"delay should be at least 1: got {delay}")
        super().__init__(env)
        self.delay, self._step_count, self._pending_reward = delay, 0, 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._step_count, self._pending_reward = 0, 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._step_count, self._pending_reward, delayed_reward = (
            self._step_count + 1,
            self._pending_reward + float(reward),
            0.0,
        )
        if self._step_count % self.delay == 0 or terminated or truncated:
            delayed_reward, self._pending_reward = self._pending_reward, 0.0
        return observation, delayed_reward, terminated, truncated, info
