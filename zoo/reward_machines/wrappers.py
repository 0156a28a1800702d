"""Wrappers that give counterfactual experience as tuples, for third-party learners."""

import itertools
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from lzero_ext.envs.counterfactuals import get_machines
from lzero_ext.spaces.observations import TERMINAL_RM_STATE
from lzero_ext.utils.jit import jit
from zoo.reward_machines.env import append_one_hot
from zoo.reward_machines.tables import Options, States

Experience = tuple[np.ndarray, Any, float, np.ndarray, bool]  # obs, action, reward, next_obs, done
Step = tuple[Any, Any, bool, bool, dict[str, Any]]


@jit
def _build_experience_arrays(
    before: np.ndarray,
    after: np.ndarray,
    mask: np.ndarray,
    next_states: np.ndarray,
    reward: np.ndarray,
    keep_context: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return (obs, reward, next_obs, done) for each context in `mask`. `keep_context` keeps the one-hot of obs."""
    contexts, width = np.flatnonzero(mask), len(before)
    observations = np.zeros((2, len(contexts), width + len(mask)), np.float32)
    for row, context in enumerate(contexts):
        for column in range(width):
            observations[0, row, column], observations[1, row, column] = before[column], after[column]
        observations[0, row, width + context] = 1
        if (next_context := context if keep_context else next_states[context]) != TERMINAL_RM_STATE:
            observations[1, row, width + next_context] = 1
    return observations[0], reward[contexts], observations[1], next_states[contexts] == TERMINAL_RM_STATE


class _TransitionRecorder(gymnasium.Wrapper):
    """Records the last transition, so that it can be relabeled for every context."""

    def __init__(self, env: gymnasium.Env, add_rs: bool, gamma: float, rs_gamma: float) -> None:
        super().__init__(env)
        self._machines, self.add_rs = get_machines(env), add_rs
        self._states = States(self._machines.tables, add_rs, gamma, rs_gamma)
        if add_rs:
            for machine in self._machines.reward_machines:
                machine.add_reward_shaping(gamma, rs_gamma)

    def step(self, action: Any) -> Step:
        machines = self._machines
        state, self._previous_features, self._previous_signal = machines.state, machines.features, machines.signal
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._action = action.copy() if isinstance(action, np.ndarray) else action
        self._done = bool(terminated or truncated)
        if self.add_rs and machines.signal:
            info["rs-reward"] = self._states.after[machines.signal].counterfactual_reward.item(state)
        return observation, reward, terminated, truncated, info

    def _build_experience(self, contexts: States | Options) -> list[Experience]:
        if (signal := self._machines.signal) is None:
            return []
        previous_signal, (next_states, rewards, _) = self._previous_signal, contexts.after[signal]
        mask = (contexts.at_start if previous_signal is None else contexts.after[previous_signal]).rm_state_mask
        observations, rewards, next_observations, dones = _build_experience_arrays(
            self._previous_features, self._machines.features, mask, next_states, rewards, isinstance(contexts, Options)
        )
        return list(
            zip(observations, itertools.repeat(self._action), rewards.tolist(), next_observations, dones.tolist())
        )


class RewardMachineWrapper(_TransitionRecorder):
    """Adds `info["crm-experience"]` and `info["rs-reward"]`. The reward that `step` returns is never shaped."""

    def __init__(
        self, env: gymnasium.Env, add_crm: bool = False, add_rs: bool = False, gamma: float = 0.9, rs_gamma: float = 0.9
    ) -> None:
        super().__init__(env, add_rs, gamma, rs_gamma)
        self.add_crm = add_crm

    def get_num_rm_states(self) -> int:
        return self._states.size

    def step(self, action: Any) -> Step:
        step = super().step(action)
        if self.add_crm:
            step[4]["crm-experience"] = self._build_experience(self._states)
        return step


class HierarchicalRMWrapper(_TransitionRecorder):
    """One option per pair of states that an edge joins. The query methods have no side effects."""

    def __init__(
        self,
        env: gymnasium.Env,
        r_min: float = 0,
        r_max: float = 1,
        use_self_loops: bool = False,
        add_rs: bool = False,
        gamma: float = 0.9,
        rs_gamma: float = 0.9,
    ) -> None:
        super().__init__(env, add_rs, gamma, rs_gamma)
        self._options = Options(self._states, r_min, r_max, use_self_loops)
        self.option_observation_space = self._machines.get_one_hot_space(self._options.size)
        self.option_action_space = env.action_space
        self.controller_observation_space = env.observation_space
        self.controller_action_space = Discrete(self._options.size)

    def get_number_of_options(self) -> int:
        return self._options.size

    def get_valid_options(self) -> list[int]:
        return np.flatnonzero(self._options.source == self._machines.state).tolist()

    def get_option_observation(self, option_id: int, env_obs: Any = None) -> np.ndarray:
        features = self._machines.features if env_obs is None else self._machines.flatten_observation(env_obs)
        return append_one_hot(features, self._check_option_id(option_id), self._options.size)

    def did_option_terminate(self, option_id: int) -> bool:
        option, signal = self._check_option_id(option_id), self._machines.signal
        return signal is not None and (
            self._done or self._options.after[signal].next_rm_state.item(option) == TERMINAL_RM_STATE
        )

    def get_experience(self) -> list[Experience]:
        return self._build_experience(self._options)

    def _check_option_id(self, option_id: int) -> int:
        if not 0 <= option_id < self._options.size:
            raise ValueError(f"option_id should be from 0 to {self._options.size - 1}: got {option_id}")
        return option_id
