"""A trained agent of the MuZero family."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lzero_ext.algorithms.agent import SINGLE_ENV_ID, Analysis, BaseAgent, Decisions, Observations
from lzero_ext.algorithms.muzero.planner import Planner, Roots, RootStatistics
from lzero_ext.algorithms.muzero.spec import MuZeroSpec
from lzero_ext.envs.history import History
from lzero_ext.envs.registry import get_env_class
from lzero_ext.envs.simulator import Simulator
from lzero_ext.models.world_model import WorldModel
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import ParameterLimit, Weights, as_tensors, use_thread_count

GAME_KEYS = ("type", "board_size", "scale", "channel_last")  # a header may be untrusted, and must name no path


class MuZeroAgent(BaseAgent):
    """Searches for each decision."""

    spec: MuZeroSpec

    def __init__(self, model: WorldModel, spec: MuZeroSpec, simulator: Simulator | None) -> None:
        super().__init__(spec, spec.planner.action_repeat, spec.planner.model.frame_stack_num)
        self.model, self.planner = model, Planner(model, spec.planner, spec.parts, simulator)

    @classmethod
    def from_checkpoint(cls, header: State, weights: Weights) -> Self:
        spec, simulator = MuZeroSpec.model_validate(header), None
        with ParameterLimit(weights) as limit:
            sizes = (math.prod(field.shape) for field in spec.observation_fields.values())
            limit.count_parameters(spec.planner.model.frame_stack_num * sum(sizes))
            model = spec.create_model()
        model.load_state_dict(as_tensors(weights))
        if spec.parts.dynamics is None and spec.game is not None:  # the rules come from the installed environment
            keys = {key: spec.game[key] for key in GAME_KEYS if key in spec.game}
            simulator = get_env_class(keys.get("type")).create_headless(keys).simulator
        elif spec.parts.dynamics is None:
            simulator = spec.create_simulator()
        return cls(model.requires_grad_(False), spec, simulator)

    def set_simulation_count(self, count: int) -> None:
        config = self.spec.planner
        self.spec.planner = self.planner.config = config.parse({**config.model_dump(), "eval_num_simulations": count})

    def create_policy_module(self) -> nn.Module:
        return _GreedyPolicy(self.model, self.spec)

    def get_observation_statistics(self) -> tuple[np.ndarray, np.ndarray]:
        frames = [
            torch.stack([each.mean, each.std]).view(2, self.history.frames, -1) for each in self.model.encoders.values()
        ]
        mean, std = torch.cat(frames, -1).flatten(1).numpy()
        return mean, std

    def forward(self, observations: Observations) -> Decisions:
        stacks = {i: obs for i, obs in self.history.stack_observations(observations).items() if "is_waiting" not in obs}
        actions = self.planner.act(self.spec.create_roots(stacks.values())) if stacks else ()
        return {i: {"action": action} for i, action in zip(stacks, actions, strict=True)}

    def sample(self, observations: Observations) -> Decisions:
        actions = self.planner.sample(self._create_roots(observations, self.history), self.rng)
        return {i: {"action": action} for i, action in zip(observations, actions, strict=True)}

    def analyze(self, observation: Any, action_mask: ArrayLike | None = None, state: Any = None) -> Analysis:
        actions = self.spec.actions
        statistics = self.get_root_statistics(self.create_obs(observation, action_mask, state))
        candidates = np.arange(actions.size) if actions.is_discrete else statistics.actions
        valid = statistics.actions if actions.is_discrete else slice(None)

        def scatter(values: np.ndarray, default: float) -> np.ndarray:
            result = np.full(len(candidates), default, values.dtype)
            result[valid] = values
            return result

        return Analysis(
            action=actions.decode(statistics.mean_action),
            value=float(statistics.policy @ statistics.q_values),
            actions=list(map(actions.decode, candidates)),
            prior=scatter(statistics.prior, 0),
            policy=scatter(statistics.policy, 0),
            visit_counts=scatter(statistics.visit_counts, 0),
            q_values=scatter(statistics.q_values, np.nan),
            principal_variation=list(map(actions.decode, statistics.principal_variation)),
        )

    def get_root_statistics(self, obs: Mapping[str, Any]) -> RootStatistics:
        """Return the search that `act` makes next for this obs dict."""
        observations = {SINGLE_ENV_ID: {**obs, "timestep": int(SINGLE_ENV_ID in self._repeats)}}
        with use_thread_count(1):
            return self.planner.get_root_statistics(self._create_roots(observations, copy.deepcopy(self.history)))

    def _create_roots(self, observations: Observations, history: History) -> Roots:
        return self.spec.create_roots(history.stack_observations(observations).values())


class _GreedyPolicy(nn.Module):
    def __init__(self, model: WorldModel, spec: MuZeroSpec) -> None:
        super().__init__()
        self.model, self._spec = model, spec

    def forward(self, stacks: Tensor, action_mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        model, frame_size = self.model, math.prod(self._spec.observations.encoded_shape)
        frames = stacks.reshape(-1, self._spec.planner.model.frame_stack_num, frame_size)
        latent = model.encode({key: each.flatten(1) for key, each in self._spec.split_observation(frames).items()})
        logits = model.get_policy_output(latent, action_mask)
        action = model.distribution.mode(logits)
        return action, logits, model.value_function(model.value_function.get_input(latent, action))
