"""A PettingZoo parallel environment as a gymnasium one, so that the one adapter serves it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_ext.envs.masks import get_mask_entry
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec, MultiAgentActionSpace
from lzero_ext.spaces.observations import ObservationSpec
from lzero_ext.spaces.validation import validate_mask


class PerAgentStep(NamedTuple):
    """The outcome of one step for each agent: `info["per_agent"]`."""

    reward: np.ndarray  # (N,)
    terminated: np.ndarray  # (N,)
    acted: np.ndarray  # (N,) false for one that has left, or has yet to come

    def then(self, later: "PerAgentStep") -> "PerAgentStep":
        """Both steps as one decision, of the agents that were there to make it."""
        return PerAgentStep(self.reward + later.reward, self.terminated | later.terminated, self.acted)


def is_parallel_env(env: object) -> bool:
    """Of an instance or a class, and without importing PettingZoo."""
    kinds = (env if isinstance(env, type) else type(env)).__mro__
    return any(kind.__module__.startswith("pettingzoo") and kind.__name__ == "ParallelEnv" for kind in kinds)


def concatenate_observations(specs: ObservationSpec, observations: Mapping[Any, Any]) -> np.ndarray:
    """The agents' observations as one vector, with zeros for any that is absent."""
    named = {str(agent): observation for agent, observation in observations.items()}
    parts = [
        spec.encode(named[name], f"the observation of {name}") if name in named else np.zeros(spec.encoded_shape, "f")
        for name, spec in specs.parts
        if isinstance(name, str)
    ]
    return np.concatenate(parts, axis=None)


def stack_agent_masks(
    action_counts: Mapping[str, int], observations: Mapping[Any, Any], masks: Mapping[Any, Any]
) -> np.ndarray:
    """Return (agents, largest action count), with 1 for each legal action.

    An agent's mask is in `masks` or in its observation. If it is absent or empty, all of its actions are legal.
    """
    by_name = {str(agent): get_mask_entry(observation) for agent, observation in observations.items()}
    by_name |= {str(agent): mask for agent, mask in masks.items() if mask is not None}
    stacked = np.zeros((len(action_counts), max(action_counts.values())), np.float32)
    for row, (name, count) in zip(stacked, action_counts.items(), strict=True):
        mask = by_name.get(name)
        row[:count] = validate_mask(mask, count) if mask is not None and np.any(mask) else 1
    return stacked


def sample_vector_action(simulator: gymnasium.Env | None, actions: ActionSpec, rng: np.random.Generator) -> np.ndarray:
    """Return `actions.random(rng)`; or, for a team with action masks, a random legal index for each agent."""
    team = simulator and simulator.unwrapped
    if isinstance(team, ParallelEnvAdapter) and team.masks is not None:
        return np.array([rng.choice(np.flatnonzero(mask)) for mask in team.masks])
    return actions.random(rng)


class ParallelEnvAdapter(gymnasium.Env):
    """Concatenates the agents' observations, takes an action index for each, and returns their mean reward.

    If the agents have action masks, the observation ends in those of `stack_agent_masks`.
    """

    def __init__(self, parallel: Any, detect_masks: bool = False) -> None:
        """With `detect_masks`, `parallel` is reset once, to find out whether it gives action masks."""
        self.parallel, self._agents = parallel, list(parallel.possible_agents)
        self.metadata = {"render_modes": [], **getattr(parallel, "metadata", {})}
        self.render_mode = getattr(parallel, "render_mode", None)
        if self.render_mode != "rgb_array":
            self.metadata["render_modes"] = []
        action_spaces = {str(agent): parallel.action_space(agent) for agent in self._agents}
        for name, space in action_spaces.items():
            if not isinstance(space, spaces.Discrete):
                raise UserError(f"each agent's actions should be Discrete: those of {name} are {space}")
        self.action_space = MultiAgentActionSpace(action_spaces)
        parts: Any = [(str(agent), ObservationSpec.of(parallel.observation_space(agent))) for agent in self._agents]
        self.agent_observations = ObservationSpec(kind="dict", parts=parts)
        self._action_counts = {name: int(space.n) for name, space in action_spaces.items()}
        self.masks: np.ndarray | None = None
        if detect_masks and _has_masks(*parallel.reset(seed=0, options=None)):
            self.masks = stack_agent_masks(self._action_counts, {}, {})
        size = self.agent_observations.encoded_shape[0] + (0 if self.masks is None else self.masks.size)
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self._encode_observations(*self.parallel.reset(seed=seed, options=options)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        acting = set(self.parallel.agents)
        actions = {agent: index for agent, index in zip(self._agents, action.tolist(), strict=True) if agent in acting}
        observations, rewards, terminated, truncated, infos = self.parallel.step(actions)
        step = PerAgentStep(
            np.array([rewards.get(agent, 0) for agent in self._agents], float),
            np.array([terminated.get(agent, False) for agent in self._agents], bool),
            np.array([agent in acting for agent in self._agents]),
        )
        done = all(terminated.get(agent) or truncated.get(agent) for agent in self.parallel.agents)
        is_terminal = done and bool(step.terminated[step.acted].all())
        encoded = self._encode_observations(observations, infos)
        return encoded, step.reward.mean(), is_terminal, done and not is_terminal, {"per_agent": step}

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()

    def _encode_observations(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> np.ndarray:
        if self.masks is None:
            if _has_masks(observations, infos):
                raise UserError("a team's action masks must be given from the first reset, even if they are all ones")
            return concatenate_observations(self.agent_observations, observations)
        masks = {agent: get_mask_entry(info) for agent, info in infos.items()}
        self.masks = stack_agent_masks(self._action_counts, observations, masks)
        return np.append(concatenate_observations(self.agent_observations, observations), self.masks)


def _has_masks(observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> bool:
    return any(get_mask_entry(values) is not None for values in (*observations.values(), *infos.values()))
