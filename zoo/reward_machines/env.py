"""An environment whose rewards come from reward machines."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext.errors import UserError
from lzero_ext.spaces.observations import TERMINAL_RM_STATE
from zoo.reward_machines.files import File
from zoo.reward_machines.machine import RewardMachine
from zoo.reward_machines.tables import MachineInput, States, TransitionTables
from zoo.reward_machines.task_file import CONSTANTS


class RewardMachineEnv(gymnasium.Wrapper):
    """`env` has `get_events()`. Its observation gets a one-hot of the machines' states, and its reward is dropped.

    Episodes take the machines in turn, from the first after a seed, or from `options["task"]`.
    With `check_events`, a machine may name only the events in `env.possible_events`, if that is declared.
    """

    def __init__(self, env: gymnasium.Env, rm_files: Sequence[File | RewardMachine], check_events: bool = True) -> None:
        super().__init__(env)
        if not env.has_wrapper_attr("get_events"):
            raise UserError(f"{env.unwrapped} needs a method get_events(), which returns the events of its last step")
        if isinstance(rm_files, str | os.PathLike) or not len(rm_files):
            raise UserError(f"rm_files should be a list of one task file or more: got {rm_files!r}")
        self._get_events = env.get_wrapper_attr("get_events")
        self.reward_machines = [item if isinstance(item, RewardMachine) else RewardMachine(item) for item in rm_files]
        self._check_event_names = check_events
        if check_events and env.has_wrapper_attr("possible_events"):
            events, self._check_event_names = set(env.get_wrapper_attr("possible_events")), False
            self._check_events(events.__contains__, f"the environment emits only {', '.join(sorted(events))}")
        elif check_events:
            self._check_events(lambda atom: atom.title() not in CONSTANTS, "constants are case-sensitive")
        self.tables = TransitionTables([machine.task for machine in self.reward_machines])
        self._states = States(self.tables)
        self.num_rms = self.task_count = len(self.reward_machines)
        self.num_rm_states = self.counterfactual_contexts = self.tables.size

        self._is_box = isinstance(env.observation_space, spaces.Box)
        self._flat_space: Any = spaces.flatten_space(env.observation_space)
        self.observation_space = self.get_one_hot_space(self.num_rm_states)
        one_hot = spaces.Box(0, 1, (self.num_rm_states,), np.float32)
        self.observation_dict = spaces.Dict({"features": env.observation_space, "rm-state": one_hot})

        self.current_rm_id, self.state = -1, TERMINAL_RM_STATE  # the state's index in the one-hot
        self.features = np.zeros(spaces.flatdim(env.observation_space), np.float32)  # the inner observation, flat
        self.signal: MachineInput | None = None  # of the last step

    @property
    def current_rm(self) -> RewardMachine:
        return self.reward_machines[self.current_rm_id]

    @property
    def current_u_id(self) -> int:
        return RewardMachine.terminal_u if self.state == TERMINAL_RM_STATE else self.tables.names[self.state][1]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        self.current_rm_id = options.pop("task", self.current_rm_id + 1 if seed is None else 0) % self.num_rms
        observation, info = self.env.reset(seed=seed, options=options or None)
        self.features, self.signal = self.flatten_observation(observation), None
        self.state = self.tables.initial[self.current_rm_id]
        return append_one_hot(self.features, self.state, self.num_rm_states), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state == TERMINAL_RM_STATE:
            raise gymnasium.error.ResetNeeded("no episode is in progress: call reset() before step()")
        observation, _, terminated, truncated, info = self.env.step(action)
        events = self._get_events()
        if self._check_event_names and isinstance(events, str) and events:
            reason = f"get_events() returned the string {events!r}, which is one event per character; return a set"
            self._check_events(lambda atom: len(atom) == 1, reason)
            self._check_event_names = False
        self.features = self.flatten_observation(observation)
        self.signal = self.tables.create_signal(events, info, terminated)
        step = self._states.after[self.signal]
        reward, self.state = step.counterfactual_reward.item(self.state), step.next_rm_state.item(self.state)
        observation = append_one_hot(self.features, self.state, self.num_rm_states)
        info = {**info, "counterfactuals": step.copy(), "rm-signal": self.signal}
        return observation, reward, self.state == TERMINAL_RM_STATE, truncated, info

    def get_observation(self, obs: Any, rm_id: int, u_id: int, done: bool) -> np.ndarray:
        """Return the inner observation `obs` with the one-hot of state `u_id` of machine `rm_id`."""
        state = TERMINAL_RM_STATE if done or u_id == RewardMachine.terminal_u else self.tables.indices[rm_id, u_id]
        return append_one_hot(self.flatten_observation(obs), state, self.num_rm_states)

    def create_contexts(self, use_shaping: bool, gamma: float, shaping_gamma: float) -> States:
        """Return the counterfactual transitions that the QL, CRM and HRM learners train on."""
        return States(self.tables, use_shaping, gamma, shaping_gamma)

    def flatten_observation(self, obs: Any) -> np.ndarray:
        return np.array(obs if self._is_box else spaces.flatten(self.env.observation_space, obs), np.float32).ravel()

    def get_one_hot_space(self, size: int) -> spaces.Box:
        low, high = np.append(self._flat_space.low, [0] * size), np.append(self._flat_space.high, [1] * size)
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))

    def _check_events(self, is_possible: Callable[[str], bool], reason: str) -> None:
        for machine in self.reward_machines:
            machine.task.check_events(is_possible, reason)


def append_one_hot(features: np.ndarray, context: int, size: int) -> np.ndarray:
    observation = np.zeros(len(features) + size, np.float32)
    observation[: len(features)] = features
    if context != TERMINAL_RM_STATE:
        observation[len(features) + context] = 1
    return observation
