"""DI-engine's policies act and learn. The trainer's collector and replay buffer give them their data.

Shapes: B transitions.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from easydict import EasyDict

from lzero_ext.algorithms.base import Algorithm, Decisions, Observations, RunSettings
from lzero_ext.algorithms.engine_state import create_engine_batch, get_learn_state, load_learn_state
from lzero_ext.algorithms.model_free.agent import ModelFreeAgent, ModelFreeSpec
from lzero_ext.algorithms.model_free.config import create_config_class
from lzero_ext.data.replay_buffer import Field, ReplayBuffer
from lzero_ext.data.samplers import PrioritizedSampler
from lzero_ext.engine import POLICY_REGISTRY, gae, gae_data, get_epsilon_greedy_fn
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.masks import get_stored_mask
from lzero_ext.envs.vector import StepResult
from lzero_ext.errors import DivergedError, UserError
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import ParameterLimit, Weights, as_arrays, as_tensors, seed_torch

PRIORITY_ALPHA, PRIORITY_BETA = 0.6, 0.4  # DI-engine's defaults


class ModelFreePolicy(Algorithm):
    """The off-policy schedule: `learn.update_per_collect` updates for each `collect.n_sample` steps."""

    unsupported_actions: ClassVar[str | None] = None
    spec: ModelFreeSpec
    replay_buffer: ReplayBuffer

    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        name, actions, env_id = self.settings.type, env.actions, env.cfg.env_id
        if actions.agents:
            raise UserError(f"{name} controls one agent, and {env_id} has several: set policy.type=maac")
        if actions.factors:
            raise UserError(f"{name} does not support the factored actions of {env_id}: use the MuZero family")
        if self.unsupported_actions == ("discrete" if actions.is_discrete else "continuous"):
            raise UserError(f"{name} cannot take the {self.unsupported_actions} actions of {env_id}")
        if env.simulator is not None or (env.is_turn_based and env.reset()["to_play"] != -1):
            raise UserError(f"{name} does not support board games, such as {env_id}")
        self.spec = spec = ModelFreeSpec(
            algorithm=name, observations=env.observations, actions=actions, policy=self.settings.model_dump()
        )
        with seed_torch(run.weight_seed):
            model = spec.create_model()
            self.engine_policy = POLICY_REGISTRY[name](EasyDict(spec.get_engine_config()), model)
        self._eval_model, self._eval_agent = model, ModelFreeAgent(spec, model)
        self._rng, self._env_count = np.random.default_rng(run.acting_seed), env.cfg.collector_env_num
        immutable = {
            "observation": Field((math.prod(spec.observations.encoded_shape),), env.observation_dtype),
            "action_mask": Field((actions.size * actions.is_discrete,), bool),
        }
        mutable = {
            "sampled_action": Field((), np.int64) if actions.is_discrete else Field((actions.size,)),
            "reward": Field(),
            "terminated": Field((), bool),
            "env_id": Field((), np.int32),
        }
        self.replay_buffer = self.create_replay_buffer(run, capacity := self._get_capacity(), immutable, mutable)
        if self.settings.priority:
            self.replay_buffer.sampler = PrioritizedSampler(capacity, PRIORITY_ALPHA, PRIORITY_BETA)

    def _get_capacity(self) -> int:
        return max(self.settings.other.replay_buffer.replay_buffer_size, 4 * self._env_count)

    @contextlib.contextmanager
    def _seed_global_generators(self) -> Iterator[None]:
        """DI-engine's policies draw from those. Seeding each call makes a resume exact, and leaves them unchanged."""
        state, seed = np.random.get_state(), int(self._rng.integers(2**32))  # noqa: NPY002
        np.random.seed(seed)  # noqa: NPY002
        try:
            with seed_torch(seed):
                yield
        finally:
            np.random.set_state(state)  # noqa: NPY002

    # Acting and storing

    def _forward_collect(self, data: Observations) -> Decisions:
        actions, (observation, mask) = self.spec.actions, self.spec.batch_observations(data)
        if self.progress.env_steps < self.settings.random_collect_size:
            samples = actions.random(self._rng, None if mask is None else mask.numpy(), (len(data),))
        else:
            inputs = dict(enumerate(self.spec.get_model_input(observation, mask)))
            with self._seed_global_generators():
                outputs = self.engine_policy.collect_mode.forward(inputs, **self._get_collect_arguments())
            samples = np.array([output["action"].numpy() for output in outputs.values()])
            samples = samples.reshape(len(data), *(() if actions.is_discrete else (-1,)))
        return {
            i: {"action": sample if actions.is_discrete else sample.clip(-1, 1), "sampled_action": sample, "env_id": i}
            for i, sample in zip(data, samples, strict=True)
        }

    def _get_collect_arguments(self) -> dict[str, float]:
        return {}

    def get_observation_fields(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        return {**super().get_observation_fields(obs), "action_mask": get_stored_mask(obs)}

    def _process_transition(self, obs: object, policy_output: dict[str, Any], timestep: StepResult) -> dict[str, Any]:
        outcome = {"reward": timestep.reward, "terminated": timestep.terminated}
        return self.get_observation_fields(timestep.obs) | policy_output | outcome

    # Learning

    def get_scheduled_update_count(self) -> int:
        config = self.settings
        steps = self.progress.env_steps - max(config.random_collect_size, config.learn.batch_size)
        return (steps // config.collect.n_sample + 1) * config.learn.update_per_collect

    def sample_batches(self, count: int) -> list[np.ndarray]:
        """A batch is the rows (B,) of its transitions."""
        return [self.replay_buffer.sample(self.settings.learn.batch_size, self._rng) for _ in range(count)]

    def _read_transitions(self, rows: np.ndarray, step_count: int = 1) -> dict[str, Any]:
        """Return DI-engine's training data for returns of up to `step_count` rewards, which end with their episode."""
        buffer = self.replay_buffer
        indices = buffer.get_sequence_indices(rows, step_count, step_count)
        is_valid = indices[:-1] != indices[1:]
        observations, masks = (torch.from_numpy(buffer[name]) for name in ("observation", "action_mask"))
        obs, next_obs = (self.spec.get_model_input(observations[index], masks[index]) for index in indices[[0, -1]])
        arrays = {
            "action": buffer["sampled_action"][rows],
            "reward": (buffer["reward"][indices[:-1]] * is_valid).T,
            "done": (buffer["terminated"][indices[:-1]] & is_valid).any(0),
        }
        if step_count > 1:
            arrays["value_gamma"] = (self.settings.discount_factor ** is_valid.sum(0)).astype(np.float32)
        if buffer.sampler:
            arrays["IS"] = buffer.sampler.get_importance_weights(rows).astype(np.float32)
        return {"obs": obs, "next_obs": next_obs, **as_tensors(arrays)}

    def _forward_learn(self, data: np.ndarray) -> dict[str, float]:
        with self._seed_global_generators():
            batch = create_engine_batch(self._read_transitions(data, getattr(self.settings, "nstep", 1)))
            output = self.engine_policy.learn_mode.forward(batch)
        if self.replay_buffer.sampler:
            self.replay_buffer.sampler.update_priorities(data, np.array(output["priority"]))
        return _get_losses(output)

    # Checkpoints

    @classmethod
    def create_agent(cls, header: State, weights: Weights) -> ModelFreeAgent:
        if "policy" not in header:
            raise ValueError(f"it holds the weights of DI-engine's {header['algorithm']}, without its model's keys")
        spec = ModelFreeSpec.model_validate(header)
        with seed_torch(0), ParameterLimit(weights):
            model = spec.create_model()
        model.load_state_dict(as_tensors(weights))
        return ModelFreeAgent(spec, model)

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state, **get_learn_state(self.engine_policy)}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        load_learn_state(self.engine_policy, state)


class DQN(ModelFreePolicy):
    """DI-engine's DQN"""

    config_class, unsupported_actions = create_config_class("dqn"), "continuous"

    def _get_collect_arguments(self) -> dict[str, float]:
        eps = self.settings.other.eps
        return {"eps": get_epsilon_greedy_fn(eps.start, eps.end, eps.decay, eps.type)(self.progress.env_steps)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.engine_policy.learn_mode.get_attribute("target_model").reset_state(self.progress.updates)


class SAC(ModelFreePolicy):
    """DI-engine's SAC"""

    config_class, unsupported_actions = create_config_class("sac"), "discrete"

    def _get_temperature_tensors(self) -> dict[str, torch.Tensor]:
        """DI-engine's own checkpoints omit the learned temperature."""
        return {name: value for name, value in vars(self.engine_policy).items() if name in ("_alpha", "_log_alpha")}

    def state_dict(self) -> State:
        return {**super().state_dict(), "temperature": as_arrays(self._get_temperature_tensors())}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        for name, tensor in self._get_temperature_tensors().items():
            tensor.data.copy_(torch.from_numpy(state["temperature"][name]))


class PPO(ModelFreePolicy):
    """DI-engine's PPO"""

    config_class = create_config_class("ppo")

    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        config, env_count = self.settings, env.cfg.collector_env_num
        self._rollout_size = math.ceil(config.collect.n_sample / env_count) * env_count
        if config.learn.batch_size > self._rollout_size:
            raise UserError(f"policy.learn.batch_size should be at most policy.collect.n_sample, {self._rollout_size}")
        minibatch_count = math.ceil(self._rollout_size / config.learn.batch_size)
        self.updates_per_block = config.learn.epoch_per_collect * minibatch_count  # all the updates on one rollout
        super().setup(env, run)

    def _get_capacity(self) -> int:
        return 2 * (self._rollout_size + self._env_count)  # each step may start an episode

    def get_scheduled_update_count(self) -> int:
        return self.progress.env_steps // self._rollout_size * self.updates_per_block

    def sample_batches(self, count: int) -> list[np.ndarray]:
        """Every update has the rows of the newest rollout, by environment and then by time."""
        buffer, rows = self.replay_buffer, self.replay_buffer.get_transition_indices()
        rows = rows[np.argsort(-buffer.get_age(buffer.next_index[rows]))[-self._rollout_size :]]
        return [rows[np.argsort(buffer["env_id"][rows], kind="stable")]] * count

    def run_updates(self, batches: Sequence[np.ndarray]) -> State:
        return {"metrics": self.learn_mode.forward(batches[0])}

    def _forward_learn(self, data: np.ndarray) -> dict[str, float]:
        """Make all the updates on the rollout `data`."""
        model, collect = self._eval_model, self.settings.collect
        device = next(model.parameters()).device
        batch = create_engine_batch(self._read_transitions(data)).to(device)
        is_last = self.replay_buffer.next_index[data] != np.append(data[1:], -1)  # of its episode or its rollout
        batch.traj_flag = torch.tensor(is_last).float().to(device)
        with torch.no_grad():
            output, scale = model(batch.obs, "compute_actor_critic"), model.get_buffer("return_std")
            batch.update(create_engine_batch({name: output[name] for name in ("logit", "value")}))
            values = output["value"] * scale, model(batch.next_obs, "compute_critic")["value"] * scale
            steps = gae_data(*values, batch.reward[:, 0], batch.done.float(), batch.traj_flag)
            batch.adv = gae(steps, collect.discount_factor, collect.gae_lambda)
        with self._seed_global_generators():
            losses = _get_losses(self.engine_policy.learn_mode.forward(batch)[-1])
        scale.fill_(float(getattr(self._get_return_statistics(), "std", 1)))
        return losses

    def _get_return_statistics(self) -> Any:
        return getattr(self.engine_policy, "_running_mean_std", None)

    def state_dict(self) -> State:
        """DI-engine's own checkpoints omit the statistics of the returns."""
        statistics = self._get_return_statistics()
        moments = statistics and {name: np.array(vars(statistics)[name]) for name in ("_mean", "_var", "_count")}
        return {**super().state_dict(), "return_statistics": moments}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        for name, array in (state["return_statistics"] or {}).items():  # each was a NumPy float32 or a Python float
            setattr(self._get_return_statistics(), name, array[()] if array.dtype == np.float32 else array.item())
        if scheduler := getattr(self.engine_policy, "_lr_scheduler", None):
            scheduler.last_epoch = self.progress.updates // self.updates_per_block - 1
            with warnings.catch_warnings(action="ignore"):  # that the optimizer has not stepped yet
                scheduler.step()


def _get_losses(output: Mapping[str, Any]) -> dict[str, float]:
    losses = {name: torch.as_tensor(value).item() for name, value in output.items() if name.endswith("_loss")}
    if not all(map(math.isfinite, losses.values())):
        raise DivergedError("a loss is not finite: try a lower learning rate under policy.learn")
    return losses
