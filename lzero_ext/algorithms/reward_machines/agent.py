"""Acting greedily on what any of the learners has learned."""

from typing import Protocol

import numpy as np
from pydantic import PositiveInt

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.base import Decisions, Observations
from lzero_ext.spaces.env_spec import EnvSpec


class GreedyPolicy(Protocol):
    """A table or networks. `features` (B, F) are inner observations, and `contexts` and `states` (B,) are indices."""

    def get_greedy_action(self, features: np.ndarray, contexts: np.ndarray) -> np.ndarray: ...

    def get_greedy_option(self, features: np.ndarray, states: np.ndarray) -> np.ndarray: ...


class MachineSpec(EnvSpec):
    states: PositiveInt
    option_sources: list[int]  # the state that each option leaves; there are none but in HRM
    layers: tuple[PositiveInt, ...] = ()  # the networks' hidden widths
    action_repeat: PositiveInt = 1

    @property
    def features(self) -> int:
        return self.observations.shape[0] - self.states

    @property
    def contexts(self) -> int:
        return len(self.option_sources) or self.states

    def split(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inner observations, and the machines' states."""
        return observations[..., : self.features], observations[..., self.features :].argmax(-1)


class MachineAgent(BaseAgent):
    """With a controller, it keeps to an option for as long as the machine stays in that option's state."""

    spec: MachineSpec

    def __init__(self, spec: MachineSpec, policy: GreedyPolicy) -> None:
        super().__init__(spec, spec.action_repeat)
        self.policy = policy
        self._options: dict[int, int] = {}  # the active ones, by env id

    def forward(self, observations: Observations) -> Decisions:
        if not all(obs.get("action_mask") is None or obs["action_mask"].all() for obs in observations.values()):
            raise ValueError(f"an agent of the type {self.spec.algorithm} does not support action masks")
        features, contexts = self.spec.split(np.array([obs["observation"] for obs in observations.values()]))
        if sources := self.spec.option_sources:
            for row, (i, obs) in enumerate(observations.items()):
                if obs["timestep"] == 0 or i not in self._options or sources[self._options[i]] != contexts[row]:
                    self._options[i] = self.policy.get_greedy_option(features[[row]], contexts[[row]]).item()
            contexts = np.array([self._options[i] for i in observations])
        actions = self.policy.get_greedy_action(features, contexts)
        return {i: {"action": action} for i, action in zip(observations, actions, strict=True)}
