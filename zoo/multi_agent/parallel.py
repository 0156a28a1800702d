"""Wrappers of PettingZoo's parallel environments."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import BaseParallelWrapper

from zoo.multi_agent.stacking import ObservationStack

DIRECTIONS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # of each action's force
PREY, PREY_BOUNDARY = "agent_0", 0.9  # it is penalized beyond the boundary


class ParallelStack(ObservationStack, BaseParallelWrapper):
    def __init__(self, env: Any, k: int) -> None:
        super().__init__(env, k)
        self._indices = {agent: n for n, agent in enumerate(env.possible_agents)}
        self._active_agents: set[Any] = set()  # that have a history in this episode

    @property
    def observation_spaces(self) -> dict[Any, Any]:
        return dict(zip(self._indices, self._boxes, strict=True))

    def observation_space(self, agent: Any) -> Any:
        return self._boxes[self._indices[agent]]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self._active_agents = set()
        return self._stack_all(observations), infos

    def step(self, actions: dict[Any, Any]) -> Any:
        observations, *rest = self.env.step(actions)
        return self._stack_all(observations), *rest

    def _get_spaces(self, env: Any) -> Sequence[Any]:
        return [env.observation_space(agent) for agent in env.possible_agents]

    def _stack_all(self, observations: Mapping[Any, Any]) -> dict[Any, Any]:
        stacks = {
            agent: self._stack(self._indices[agent], observation, agent not in self._active_agents)
            for agent, observation in observations.items()
        }
        self._active_agents = (self._active_agents | stacks.keys()) & set(self.env.agents)
        return stacks


class ActionChecker(BaseParallelWrapper):
    def step(self, actions: dict[Any, Any]) -> Any:
        if not self.agents:
            raise RuntimeError("no episode is in progress: call reset() before step()")
        if actions.keys() != set(self.agents):
            raise ValueError(f"expected an action for each of {', '.join(self.agents)}: got those of {list(actions)}")
        for agent, action in actions.items():
            if not self.action_space(agent).contains(action):
                raise ValueError(f"the action of {agent} should be in {self.action_space(agent)}: got {action!r}")
        return self.env.step(actions)


class ScriptedPrey(BaseParallelWrapper):
    """Tag in which only the adversaries are agents. The prey flees, or else acts at random."""

    def __init__(self, env: Any, flees: bool) -> None:
        super().__init__(env)
        self._flees, self._rng, self._prey_observation = flees, np.random.default_rng(), np.zeros(0)
        self.possible_agents = [agent for agent in env.possible_agents if agent != PREY]

    @property
    def agents(self) -> list[str]:
        return [agent for agent in self.env.agents if agent != PREY]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._rng = self._rng if seed is None else np.random.default_rng([seed, 1])
        return self._remove_prey(self.env.reset(seed=seed, options=options))

    def step(self, actions: dict[Any, Any]) -> Any:
        action = self._select_fleeing_action() if self._flees else int(self._rng.integers(len(DIRECTIONS)))
        return self._remove_prey(self.env.step({**actions, PREY: action}))

    def _select_fleeing_action(self) -> int:
        """Move away from the adversaries, weighted by their inverse distance, and back inside `PREY_BOUNDARY`."""
        position = self._prey_observation[2:4]
        adversaries = self._prey_observation.reshape(-1, 2)[-len(self.possible_agents) :]  # their relative positions
        repulsion = -(adversaries / (np.square(adversaries).sum(1, keepdims=True) + 1e-6)).sum(0)
        boundary_force = -100 * np.sign(position) * np.maximum(np.abs(position) - PREY_BOUNDARY, 0)
        return int((DIRECTIONS @ (repulsion + boundary_force)).argmax())

    def _remove_prey(self, results: tuple[dict[Any, Any], ...]) -> tuple[dict[Any, Any], ...]:
        self._prey_observation = results[0][PREY]
        return tuple({agent: value for agent, value in values.items() if agent != PREY} for values in results)


def convert_to_parallel(env: Any) -> Any:
    """PettingZoo's own conversion, without the observations that it computes and drops: 40% of an mpe2 step."""
    env.last = functools.partial(env.last, observe=False)
    parallel = aec_to_parallel_wrapper(env)
    parallel.agents = []
    return parallel
