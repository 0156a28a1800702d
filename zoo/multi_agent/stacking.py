"""Each agent's last few observations as one vector."""

import inspect
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Tuple
from numpy.typing import ArrayLike


class MultiDeque:
    """One bounded history for each agent."""

    def __init__(self, n_agents: int, maxlen: int) -> None:
        if n_agents < 1 or maxlen < 1:
            raise ValueError(f"n_agents and maxlen should be at least 1: got {n_agents} and {maxlen}")
        self.n_agents, self.maxlen = n_agents, maxlen
        self.deque_per_agents = [deque[np.ndarray](maxlen=maxlen) for _ in range(n_agents)]

    def append_n(self, obs_n: Sequence[ArrayLike]) -> None:
        if len(obs_n) != self.n_agents:
            raise ValueError(f"expected an observation for each of {self.n_agents} agents: got {len(obs_n)}")
        for history, copy in zip(self.deque_per_agents, [np.array(obs) for obs in obs_n], strict=True):
            history.append(copy)

    def numpy_n(self) -> list[np.ndarray]:
        """Each history as a new array, oldest first."""
        if any(len(history) < self.maxlen for history in self.deque_per_agents):
            raise RuntimeError(f"a history is not full yet: each needs {self.maxlen} observations")
        return [np.concatenate(history) for history in self.deque_per_agents]


class ObservationStack:
    """Wraps a PettingZoo parallel environment or a list-style one, and is of the same kind.

    An agent that has just appeared sees `k` copies of its first observation.
    """

    def __new__(cls, env: Any = None, k: int = 1) -> Any:
        if cls is not ObservationStack:
            return super().__new__(cls)
        if not hasattr(env, "possible_agents"):
            return super().__new__(ListStack)
        from zoo.multi_agent.parallel import ParallelStack  # needs PettingZoo

        return super().__new__(ParallelStack)

    def __init__(self, env: Any, k: int) -> None:
        self.env, self.k, spaces = env, k, self._get_spaces(env)
        self.n_agents, self.deque_n = len(spaces), MultiDeque(len(spaces), k)
        for space in spaces:  # the old gym's boxes are boxes too
            if type(space).__name__ != "Box" or len(space.shape) != 1:
                raise ValueError(f"each agent's observations should be in a Box with one axis: got {space}")
        self._boxes = [Box(np.tile(space.low, k), np.tile(space.high, k), dtype=space.dtype) for space in spaces]

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def _get_spaces(self, env: Any) -> Sequence[Any]:
        raise NotImplementedError

    def _stack(self, agent: int, observation: ArrayLike, is_first: bool) -> np.ndarray:
        history = self.deque_n.deque_per_agents[agent]
        history.extend([np.array(observation, self._boxes[agent].dtype)] * (self.k if is_first else 1))
        return np.concatenate(history)


class ListStack(ObservationStack):
    """It answers as the inner environment does: in gymnasium's convention, or in the old gym's."""

    @property
    def agents(self) -> Sequence[Any]:
        return getattr(self.env, "agents", list(range(self.n_agents)))

    @property
    def observation_space(self) -> Any:
        return self._boxes if isinstance(self.env.observation_space, list) else Tuple(self._boxes)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None and not inspect.signature(self.env.reset).parameters:  # the old gym's way
            self.env.seed(seed)
            seed = None
        arguments = {name: value for name, value in (("seed", seed), ("options", options)) if value is not None}
        result = self.env.reset(**arguments)
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
            return self._stack_all(result[0], is_first=True), result[1]
        return self._stack_all(result, is_first=True)

    def step(self, action_n: Sequence[Any]) -> tuple[Any, ...]:
        obs_n, *rest = self.env.step(action_n)
        return self._stack_all(obs_n, is_first=False), *rest

    def _get_spaces(self, env: Any) -> Sequence[Any]:
        if not isinstance(spaces := getattr(env, "observation_space", None), Sequence):
            raise ValueError(
                f"expected a PettingZoo parallel environment, or a list of observation spaces: got {spaces}"
            )
        return spaces

    def _stack_all(self, obs_n: Sequence[ArrayLike], is_first: bool) -> list[np.ndarray]:
        if len(obs_n) != self.n_agents:
            raise ValueError(f"expected an observation for each of {self.n_agents} agents: got {len(obs_n)}")
        return [self._stack(agent, observation, is_first) for agent, observation in enumerate(obs_n)]
