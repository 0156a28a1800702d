"""MAAC as a DI-engine policy. Shapes: N agents, B joint transitions."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lzero_ext.algorithms.base import Algorithm, Decisions, Observations, RunSettings
from lzero_ext.algorithms.maac.agent import MultiAgentActor, MultiAgentSpec, TeamAgent
from lzero_ext.algorithms.maac.config import MaacConfig
from lzero_ext.algorithms.maac.learner import Learner, TrainBatch
from lzero_ext.algorithms.maac.networks import Critic
from lzero_ext.data.replay_buffer import Field, ReplayBuffer
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.multi_agent import ParallelEnvAdapter, PerAgentStep
from lzero_ext.envs.vector import StepResult
from lzero_ext.errors import UserError
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import ParameterLimit, Weights, as_arrays, as_tensors, require_device, seed_torch

UPDATES_BETWEEN_STATISTICS = 100


class RewardScaler:
    """Standardizes each agent's rewards, by running sums over all collected steps."""

    def __init__(self, agent_count: int) -> None:
        self.sums = np.zeros((4, agent_count))  # of steps, rewards, their squares, and terminations

    def update(self, step: PerAgentStep) -> None:
        self.sums += np.multiply((step.acted, step.reward, step.reward**2, step.terminated), step.acted)

    def standardize(self, rewards: np.ndarray) -> np.ndarray:
        """Of rewards (..., N). An agent that can terminate keeps its mean, since a shift would reward termination."""
        mean, mean_square, termination_rate = self.sums[1:] / np.maximum(self.sums[0], 1)
        center = np.where(termination_rate > 0, 0, mean)
        variance = mean_square - center**2
        return ((rewards - center) / np.sqrt(np.where(variance > 1e-9 * mean_square, variance, 1))).astype(np.float32)


class MAAC(Algorithm):
    """an actor for each agent, and a critic that attends to the others"""

    config_class = MaacConfig
    updates_per_block = 4

    settings: MaacConfig
    spec: MultiAgentSpec
    replay_buffer: ReplayBuffer
    _eval_model: MultiAgentActor

    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        config, adapter, count = self.settings, env.gym_env and env.gym_env.unwrapped, len(env.actions.agents)
        if not isinstance(adapter, ParallelEnvAdapter) or count < 2:
            raise UserError(f"maac needs a PettingZoo parallel environment of two agents or more: got {env.cfg.env_id}")
        if adapter.masks is not None and config.action_repeat > 1:
            raise UserError("with action masks, a repeated action may be illegal: set policy.action_repeat=1")
        require_device(config.device)
        self.spec = spec = MultiAgentSpec(
            algorithm=config.type,
            observations=env.observations,
            actions=env.actions,
            agent_observations=adapter.agent_observations,
            hidden_size=config.hidden_size,
            frames=config.frame_stack_num,
            action_repeat=config.action_repeat,
        )
        mutable = dict.fromkeys(("action", "reward", "agent_mask"), Field((count,)))
        mutable["terminated"] = Field((count,), bool)
        immutable = {"observation": Field(env.observations.encoded_shape)}
        self.replay_buffer = self.create_replay_buffer(run, config.replay_buffer_size, immutable, mutable, spec.frames)
        with seed_torch(run.weight_seed):
            self.actor = MultiAgentActor(spec)  # collects, and is constant while updates run
            action_count = max(spec.action_counts)
            width = spec.frames * max(spec.widths) + spec.has_masks * action_count
            sizes = count, width, action_count, config.hidden_size, config.num_heads
            critic = Critic(*sizes, uniform=config.attention == "uniform")
        self._groups = spec.parameter_groups if config.share_weights else list(range(count))
        self.learner = Learner(copy.deepcopy(self.actor.actors).requires_grad_(), critic, config, self._groups)
        self._eval_model, self._reward_scaler = copy.deepcopy(self.actor), RewardScaler(count)
        self._eval_agent = TeamAgent(spec, self._eval_model)
        self._rng, self._sampling_rng = map(np.random.default_rng, (run.acting_seed, run.sampling_seed))

    def _forward_collect(self, data: Observations) -> Decisions:
        stacks = np.array([obs["observation"] for obs in data.values()])
        return dict(zip(data, self.actor.select_actions(stacks, self._rng), strict=True))

    def _process_transition(self, obs: object, policy_output: dict[str, Any], timestep: StepResult) -> dict[str, Any]:
        step = functools.reduce(PerAgentStep.then, (info["per_agent"] for info in timestep.infos))
        self._reward_scaler.update(step)
        per_agent = {"reward": step.reward, "terminated": step.terminated, "agent_mask": step.acted}
        return self.get_observation_fields(timestep.obs) | policy_output | per_agent

    def get_scheduled_update_count(self) -> int:
        return super().get_scheduled_update_count() // self.updates_per_block * self.updates_per_block

    def sample_batches(self, count: int) -> list[TrainBatch]:
        buffer = self.replay_buffer
        if self.progress.updates % UPDATES_BETWEEN_STATISTICS == 0:
            self.actor.update_statistics(buffer["observation"][: len(buffer)], self._groups)
        return [self._sample_batch() for _ in range(count)]

    def _sample_batch(self) -> TrainBatch:
        buffer = self.replay_buffer
        rows = buffer.sample(self.settings.batch_size, self._sampling_rng)
        stacks = (buffer.get_stacked("observation", indices) for indices in (rows, buffer.next_index[rows]))
        rewards = self._reward_scaler.standardize(buffer["reward"][rows])
        weights = buffer["agent_mask"][rows] / len(rows)
        columns = [np.array(array.T, "f", order="C") for array in (rewards, ~buffer["terminated"][rows], weights)]
        shape = (2, *rewards.shape[::-1], max(self.spec.action_counts))
        noise = -np.log(self._rng.standard_exponential(shape, np.float32) + np.float32(1e-20))
        actions = np.array(buffer["action"][rows].T, np.int64, order="C")
        return TrainBatch._make([*map(self.actor.split_observations, stacks), actions, *columns, *noise])

    def prepare_updates(self, batches: Sequence[TrainBatch], previous_output: State | None) -> None:
        self.actor.actors.load_state_dict(self.learner.actors.state_dict())

    def _forward_learn(self, data: TrainBatch) -> dict[str, float]:
        return self.learner.update(data)

    def prepare_evaluation(self) -> None:
        self._eval_model.load_state_dict(self.actor.state_dict())
        self._eval_model.actors.load_state_dict(self.learner.target_actors.state_dict())

    @torch.no_grad()
    def get_attention_weights(self, stacks: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Return the weight that each agent's critic gives each other agent at `actions` (B, N): (B, heads, N, N)."""
        critic, agent_count = self.learner.critic, actions.shape[1]
        arrays = self.actor.split_observations(stacks), np.eye(max(self.spec.action_counts), dtype="f")[actions.T]
        observations, one_hots = (torch.as_tensor(array, device=self.settings.device) for array in arrays)
        _, weights, _ = critic(critic.encode_observations(observations), one_hots)
        return weights.cpu().numpy().reshape(len(stacks), -1, agent_count, agent_count)

    @classmethod
    def create_agent(cls, header: State, weights: Weights) -> TeamAgent:
        spec = MultiAgentSpec.model_validate(header)
        with ParameterLimit(weights):
            actor = MultiAgentActor(spec)
        actor.load_state_dict(as_tensors(weights))
        return TeamAgent(spec, actor)

    def state_dict(self) -> State:
        return {
            "acting_rng": self._rng.bit_generator.state,
            "sampling_rng": self._sampling_rng.bit_generator.state,
            "learner": self.learner.state_dict(),
            "reward_sums": self._reward_scaler.sums,
            "actor": as_arrays(self.actor.state_dict()),
        }

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["acting_rng"]
        self._sampling_rng.bit_generator.state = state["sampling_rng"]
        self.learner.load_state_dict(state["learner"])
        self._reward_scaler.sums[:] = state["reward_sums"]
        self.actor.load_state_dict(as_tensors(state["actor"]))
        self.prepare_evaluation()
