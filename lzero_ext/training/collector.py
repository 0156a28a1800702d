"""Collecting transitions from environments in this process."""

import logging
from typing import Any

import numpy as np

from lzero_ext.algorithms.base import Algorithm
from lzero_ext.data.replay_buffer import Transition
from lzero_ext.envs.history import History
from lzero_ext.envs.vector import Episode, VectorEnv
from lzero_ext.utils.serialization import State

logger = logging.getLogger(__name__)


class LocalCollector:
    """A `Collector` that takes one decision in every environment for each call."""

    def __init__(self, envs: VectorEnv, algorithm: Algorithm) -> None:
        self._envs, self._algorithm, self._mode = envs, algorithm, algorithm.collect_mode
        self._history = History(algorithm.replay_buffer.frame_count if algorithm.replay_buffer is not None else 1)
        self._obs: dict[int, dict[str, Any]] = {}  # of the episodes in progress
        self.episodes: list[Episode] = []  # that the last `collect` finished
        self.get_wrapper_statistics, self.call_method = envs.get_wrapper_statistics, envs.call_method

    def collect(self) -> list[Transition]:
        algorithm, first_step = self._algorithm, self._envs.steps
        first_obs = self._envs.reset(i for i in range(self._envs.size) if i not in self._obs)
        transitions = [Transition(i, algorithm.get_observation_fields(obs), True) for i, obs in first_obs.items()]
        self._obs |= first_obs
        decisions = self._mode.forward(self._history.stack_observations(self._obs))
        for i, result in self._envs.step({i: decision["action"] for i, decision in decisions.items()}).items():
            transitions.append(Transition(i, self._mode.process_transition(self._obs[i], decisions[i], result)))
            self._obs[i] = result.obs
            if result.episode_return is not None:
                del self._obs[i]
                algorithm.record_episode(result.episode_return, result.infos[-1].get("logged", {}))
        self.episodes = self._envs.pop_episodes()
        algorithm.progress.env_steps += self._envs.steps - first_step
        return transitions

    def state_dict(self) -> State:
        return {"envs": self._envs.state(), "env_ids": list(self._obs)}  # in the order in which they are batched

    def load_state_dict(self, state: State) -> None:
        """The replay buffer must be loaded first: it shows whether each environment is back in its saved state."""
        obs, env_ids, self._obs = self._envs.restore(state["envs"]), list(map(int, state["env_ids"])), {}
        for i in filter(obs.__contains__, env_ids):
            observation, frames = obs[i]["observation"], self._algorithm.get_last_frames(i)
            if np.array_equal(observation.ravel().astype("f4"), frames[-1].astype("f4")):
                self._obs[i] = obs[i]
                self._history.load(
                    i, frames[:-1].reshape(len(frames) - 1, *observation.shape).astype(observation.dtype)
                )
        if names := self._envs.get_unsaved_layer_names():
            logger.warning(
                "Any state that %s keeps between episodes, such as a curriculum, was reset. "
                "To save it, define state_dict() and load_state_dict(state).",
                " or ".join(names),
            )
        if env_ids and not self._envs.can_replay:
            logger.warning("%d episodes restart: the vector environment cannot reset one from its seed.", len(env_ids))
        elif lost_count := len(env_ids) - len(self._obs):
            logger.warning(
                "%d episodes did not repeat from their seeds and restart. Run `python -m zoo check`.", lost_count
            )
