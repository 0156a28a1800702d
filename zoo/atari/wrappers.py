"""The stages of the pipeline that gymnasium lacks."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

ResetResult = tuple[Any, dict[str, Any]]
StepResult = tuple[Any, float, bool, bool, dict[str, Any]]

NOOP, FIRE_ACTIONS = 0, (1, 2)


class LifeLossSignal(gymnasium.Wrapper):
    """Sets `info["terminal_for_bootstrap"]` when a life is lost and another is left. The episode continues."""

    _lives = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"]
        return observation, info

    def step(self, action: Any) -> Any:
        *step, info = self.env.step(action)
        lost, self._lives = 0 < info["lives"] < self._lives, info["lives"]
        return *step, {**info, "terminal_for_bootstrap": lost}


class EpisodicLife(gymnasium.Wrapper):
    """An episode is one life. A reset with no seed continues the current game, unless it is over."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(LifeLossSignal(env))
        self._game_over, self._score = True, 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        if seed is None and not self._game_over:
            observation, *_, info = self.step(NOOP)
            if not self._game_over:
                return observation, info
        observation, info = self.env.reset(seed=seed, options=options)
        self._game_over, self._score = False, 0.0
        return observation, self._add_totals(info)

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._game_over, self._score = terminated or truncated, self._score + float(reward)
        return (
            observation,
            float(reward),
            info.pop("terminal_for_bootstrap") or terminated,
            truncated,
            self._add_totals(info),
        )

    def _add_totals(self, info: dict[str, Any]) -> dict[str, Any]:
        return {**info, "Lives": info["lives"], "EpisodicReward": self._score}


class FireReset(gymnasium.Wrapper):
    """Presses FIRE on reset, which some games need to start."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        _, first = self.env.reset(seed=seed, options=options)
        for action in FIRE_ACTIONS:
            observation, _, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                return self.reset(options=options)
        return observation, first | info


class SignReward(gymnasium.Wrapper):
    _total = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._total = 0.0
        return observation, {**info, "UnclippedReward": 0.0}

    def step(self, action: Any) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._total += float(reward)
        return (
            observation,
            float(np.sign(float(reward))),
            terminated,
            truncated,
            {**info, "UnclippedReward": self._total},
        )


class FramesAsChannels(gymnasium.ObservationWrapper):
    """From a stack (K, H, W, C) to one image, in which each frame's channels are adjacent."""

    def __init__(self, env: gymnasium.Env, channels_first: bool) -> None:
        super().__init__(env)
        frames, height, width, channels = env.observation_space.shape or ()
        self._channels_first = channels_first
        shape = (frames * channels, height, width) if channels_first else (height, width, frames * channels)
        self.observation_space = Box(0, 255, shape, np.uint8)
        self.newest_frame = np.zeros((height, width, channels), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        self.newest_frame = observation[-1]
        if self._channels_first:
            return np.concatenate(observation.transpose(0, 3, 1, 2))
        return np.concatenate(observation, -1)


class SeedFirstReset(gymnasium.Wrapper):
    """Seeds the first reset, unless its caller does."""

    def __init__(self, env: gymnasium.Env, seed: int) -> None:
        super().__init__(env)
        self._seed: int | None = seed
        self.action_space.seed(seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        seed, self._seed = self._seed if seed is None else seed, None
        return self.env.reset(seed=seed, options=options)
