"""Frame stacking for episodes in progress."""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np


class History:
    """A stack is oldest first along a new axis, and starts as copies of the first observation, as in training."""

    def __init__(self, frames: int) -> None:
        self.frames, self._stacks = frames, dict[Hashable, deque[np.ndarray]]()

    def reset(self, episode: Hashable) -> None:
        self._stacks.pop(episode, None)

    def load(self, episode: Hashable, earlier_frames: np.ndarray) -> None:
        """Continue an episode whose next `stack` follows these `frames - 1` observations."""
        self._stacks[episode] = deque(earlier_frames, self.frames)

    def stack(self, episode: Hashable, observation: np.ndarray) -> np.ndarray:
        """Append `observation` (...), and return the stack (frames, ...); with one frame, `observation` itself."""
        if self.frames == 1:
            return observation
        frames = self._stacks.setdefault(episode, deque([observation] * self.frames, self.frames))
        frames.append(observation)
        return np.stack(frames)

    def stack_observations(self, observations: Mapping[int, Mapping[str, Any]]) -> Mapping[int, Mapping[str, Any]]:
        """Apply `stack` to obs dicts by env id."""
        if self.frames == 1:
            return observations
        for i in [i for i, obs in observations.items() if obs["timestep"] == 0]:
            self.reset(i)
        return {i: {**obs, "observation": self.stack(i, obs["observation"])} for i, obs in observations.items()}
