"""A trained team, in which each agent acts on its own observations."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.base import Decisions, Observations
from lzero_ext.algorithms.maac.networks import Actors
from lzero_ext.data.transforms import compute_vector_statistics
from lzero_ext.envs.multi_agent import concatenate_observations, stack_agent_masks
from lzero_ext.spaces.env_spec import EnvSpec
from lzero_ext.spaces.observations import ObservationSpec


class MultiAgentSpec(EnvSpec):
    agent_observations: ObservationSpec  # a part for each agent
    hidden_size: PositiveInt
    frames: PositiveInt = 1
    action_repeat: PositiveInt = 1

    @property
    def has_masks(self) -> bool:
        """Whether a joint observation ends in the agents' action masks."""
        return self.observations.encoded_shape != self.agent_observations.encoded_shape

    @property
    def widths(self) -> list[int]:
        return [math.prod(spec.encoded_shape) for _, spec in self.agent_observations.parts]

    @property
    def action_counts(self) -> list[int]:
        """Of each agent's actions."""
        return [int(high - low) + 1 for low, high in zip(self.actions.low, self.actions.high, strict=True)]

    @property
    def parameter_groups(self) -> list[int]:
        """For each agent, the first that has its spaces, and its name but for a final number."""
        prefixes = [name.rstrip("0123456789") for name in self.actions.agents]
        signatures = list(zip(prefixes, self.widths, self.action_counts, strict=True))
        return [signatures.index(signature) for signature in signatures]


class MultiAgentActor(torch.nn.Module):
    """The actors, with the statistics of their observations. They act on the CPU."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, spec: MultiAgentSpec) -> None:
        super().__init__()
        self._widths = widths = spec.widths
        size, self._frame_count = sum(widths), spec.frames
        self.actors = Actors(spec.frames * max(widths), spec.action_counts, spec.hidden_size).requires_grad_(False)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.ones(size))
        self._columns = np.full((len(widths), spec.frames * max(widths)), -1)  # in a stack, which then ends in a zero
        for columns, end, width in zip(self._columns, itertools.accumulate(widths), widths, strict=True):
            columns[: spec.frames * width] = (size * np.arange(spec.frames)[:, None] + np.arange(end - width, end)).flat

    def update_statistics(self, observations: np.ndarray, parameter_groups: Sequence[int]) -> None:
        """Take the scale from single joint observations. Each agent gets that of the first of its group."""
        scales = compute_vector_statistics(observations[:, : len(self.mean)], np.ones(len(self.mean)))
        by_agent = (scale.split(self._widths) for scale in scales)
        self.mean, self.std = (torch.cat([parts[group] for group in parameter_groups]) for parts in by_agent)

    def split_observations(self, stacks: np.ndarray) -> np.ndarray:
        """From B stacks of joint observations, what each agent sees, followed by any action mask: (N, B, D)."""
        size, frames = len(self.mean), stacks.reshape(len(stacks), self._frame_count, -1)
        scaled = (frames[..., :size] - self.mean.numpy()) / self.std.numpy()
        padded = np.hstack([scaled.reshape(len(stacks), -1), np.zeros((len(stacks), 1), np.float32)])
        by_agent = padded.take(self._columns, 1)
        if frames.shape[-1] > size:
            by_agent = np.concatenate([by_agent, frames[:, -1, size:].reshape(*by_agent.shape[:2], -1)], -1)
        return np.ascontiguousarray(by_agent.swapaxes(0, 1))

    def select_actions(self, stacks: np.ndarray, rng: np.random.Generator | None = None) -> list[dict[str, np.ndarray]]:
        """For each stack, the agents' `action` and its `log_prob`: the likeliest, or one drawn with `rng`."""
        log_policy = self.actors(torch.from_numpy(self.split_observations(stacks)))[0].numpy().swapaxes(0, 1)
        actions = (log_policy + (rng.gumbel(size=log_policy.shape) if rng else 0)).argmax(-1)
        log_probs = np.take_along_axis(log_policy, actions[..., None], -1)[..., 0]
        return [{"action": action, "log_prob": value} for action, value in zip(actions, log_probs, strict=True)]


class TeamAgent(BaseAgent):
    spec: MultiAgentSpec

    def __init__(self, spec: MultiAgentSpec, actor: MultiAgentActor) -> None:
        super().__init__(spec, spec.action_repeat, spec.frames)
        self.actor = actor

    def act(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        """From a parallel environment's observations by agent, return an action for each of them.

        `action_mask` maps agents to their masks, if those are not in their observations.
        """
        return self._split_action(super().act(observation, *args, **kwargs), observation)

    def act_batch(self, observations: Any, action_masks: Any = None, *args: Any, **kwargs: Any) -> Any:
        """For a list of B dicts by agent, return a list of B dicts by agent. `action_masks` is such a list too."""
        if not isinstance(observations, list):
            return super().act_batch(observations, action_masks, *args, **kwargs)
        masks = [None] * len(observations) if action_masks is None else action_masks
        joint_observations = [self.create_obs(*pair)["observation"] for pair in zip(observations, masks, strict=True)]
        actions = super().act_batch(joint_observations, None, *args, **kwargs)
        return list(map(self._split_action, actions, observations))

    def create_obs(self, observation: Any, action_mask: Any, state: Any = None) -> dict[str, Any]:
        if isinstance(observation, Mapping):  # a zoo environment's observations are concatenated already
            names, by_agent = self.spec.actions.agents, observation
            if unknown_names := sorted(set(map(str, by_agent)) - set(names)):
                raise ValueError(f"this team is {', '.join(names)}: it has no {unknown_names[0]}")
            observation = concatenate_observations(self.spec.agent_observations, by_agent)
            if self.spec.has_masks:
                masks = stack_agent_masks(
                    dict(zip(names, self.spec.action_counts, strict=True)), by_agent, action_mask or {}
                )
                observation, action_mask = np.append(observation, masks), None
        return super().create_obs(observation, action_mask, state)

    def forward(self, observations: Observations, rng: np.random.Generator | None = None) -> Decisions:
        stacks = np.array([obs["observation"] for obs in self.history.stack_observations(observations).values()])
        return dict(zip(observations, self.actor.select_actions(stacks, rng), strict=True))

    def sample(self, observations: Observations) -> Decisions:
        return self.forward(observations, self.rng)

    def _split_action(self, joint_action: np.ndarray, observation: Any) -> Any:
        """Return `joint_action` (N,) by agent, if `observation` is."""
        actions = dict(zip(self.spec.actions.agents, joint_action.tolist(), strict=True))
        return (
            {agent: actions[str(agent)] for agent in observation} if isinstance(observation, Mapping) else joint_action
        )
