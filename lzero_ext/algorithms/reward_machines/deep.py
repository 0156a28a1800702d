"""QL, CRM and HRM with networks: DI-engine's DQN for discrete actions, and its TD3 for continuous ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_ext.algorithms.base import Decisions, Observations, RunSettings
from lzero_ext.algorithms.reward_machines.agent import MachineAgent, MachineSpec
from lzero_ext.algorithms.reward_machines.base import RewardMachineAlgorithm
from lzero_ext.algorithms.reward_machines.config import DeepConfig
from lzero_ext.algorithms.reward_machines.learner import Batch, Controller, OffPolicyLearner, read_batch
from lzero_ext.algorithms.reward_machines.networks import Networks
from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.data.transforms import compute_vector_statistics, declare_counterfactual_fields, relabel_counterfactual
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.counterfactuals import Counterfactuals
from lzero_ext.envs.vector import StepResult
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import ParameterLimit, Weights, as_arrays, as_tensors, seed_torch


class DeepLearner(RewardMachineAlgorithm):
    """QL, CRM or HRM for reward machines, with networks"""

    config_class = DeepConfig

    settings: DeepConfig
    replay_buffer: ReplayBuffer  # holds each real step once, with its reward and its termination in every context

    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        super().setup(env, run)
        config, spec = self.settings, self.spec
        self._networks = self._eval_model = networks = Networks(spec, run.weight_seed)
        self._eval_agent = MachineAgent(spec, networks)
        self._observation_range = env.observation_range[: spec.features]
        self._learner = OffPolicyLearner(networks.worker, config, networks.standardize)
        self._controller = Controller(spec, networks, config, self._rng) if self.options else None
        immutable = {"observation": Field(spec.observations.shape)}
        if config.scheme != "ql":
            immutable |= declare_counterfactual_fields(spec.contexts)
        action = Field((), np.int64) if spec.actions.is_discrete else Field((spec.actions.size,))
        mutable = {"action": action, "reward": Field(), "terminated": Field((), bool)}
        self.replay_buffer = self.create_replay_buffer(run, config.replay_buffer_size, immutable, mutable)

    def _forward_collect(self, data: Observations) -> Decisions:
        config, rng, steps = self.settings, self._rng, self.progress.env_steps
        features, states = self.spec.split(np.array([obs["observation"] for obs in data.values()]))
        options = [self._controller.select_option(*item) for item in data.items()] if self._controller else None
        actions = self._networks.get_greedy_action(features, states if options is None else np.array(options))
        epsilon = np.interp(steps, (0, config.epsilon_decay), (1, config.epsilon))
        is_random = rng.random(len(actions)) < (1 if steps < config.random_collect_steps else epsilon)
        if self.spec.actions.is_discrete:
            actions[is_random] = rng.integers(self.spec.actions.size, size=is_random.sum())
        else:
            actions = rng.normal(actions, config.action_noise).clip(-1, 1).astype(np.float32)
            actions[is_random] = rng.uniform(-1, 1, actions[is_random].shape)
        return {i: {"action": actions[row], "env_id": i, "state": states[row]} for row, i in enumerate(data)}

    def get_observation_fields(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        return {"observation": obs["observation"], **self.contexts.at_start._asdict()}

    def _process_transition(self, obs: object, policy_output: dict[str, Any], timestep: StepResult) -> dict[str, Any]:
        state, (next_states, rewards, _) = policy_output["state"], self._combine_steps(self.states, timestep)
        if self._controller:
            has_left_state = next_states[state] != state
            self._controller.record_step(policy_output["env_id"], rewards.item(state), timestep, has_left_state)
        if timestep.episode_return is not None:
            self.record_scores(timestep.episode_return / timestep.obs["timestep"])
        outcome = {"reward": rewards[state], "terminated": timestep.terminated}
        return (
            {"observation": timestep.obs["observation"]}
            | policy_output
            | outcome
            | self._combine_steps(self.contexts, timestep)._asdict()
        )

    def _combine_steps(self, contexts: Any, result: StepResult) -> Counterfactuals:
        """Return all the steps of one repeated action as one."""
        combined, *later_steps = (contexts.after[info["rm-signal"]] for info in result.infos)
        for index, step in enumerate(later_steps, 1):
            combined = combined.then(step, self.settings.discount_factor**index)
        return combined

    def store(self, transitions: Sequence[Transition]) -> None:
        super().store(transitions)
        if self._controller and self.progress.updates:
            self._controller.run_updates()

    def sample_batches(self, count: int) -> list[Batch]:
        buffer, networks = self.replay_buffer, self._networks
        if self.progress.updates == 0:
            features = buffer["observation"][: len(buffer), : self.spec.features]
            networks.mean, networks.std = compute_vector_statistics(features, self._observation_range)
        return [self._read_batch(buffer.sample(self.settings.batch_size, self._rng)) for _ in range(count)]

    def _read_batch(self, rows: np.ndarray) -> Batch:
        buffer = self.replay_buffer
        if self.settings.scheme == "ql":
            return read_batch(buffer, rows)
        sequence = buffer.get_sequence_indices(rows, 1, 1)
        (obs, next_obs), (reward,), (done,), _ = relabel_counterfactual(buffer, sequence, self.spec.features, self._rng)
        return {"obs": obs, "next_obs": next_obs, "action": buffer["action"][rows], "reward": reward, "done": done}

    def _forward_learn(self, data: Batch) -> dict[str, float]:
        with seed_torch(int(self._rng.integers(2**63))):  # TD3 draws its target's noise from the global generator
            return {"total_loss": self._learner.update(data)}

    @classmethod
    def create_agent(cls, header: State, weights: Weights) -> MachineAgent:
        spec = MachineSpec.model_validate(header)
        with ParameterLimit(weights):
            networks = Networks(spec)
        networks.load_state_dict(as_tensors(weights))
        return MachineAgent(spec, networks)

    def state_dict(self) -> State:
        return {
            **super().state_dict(),
            "statistics": as_arrays(dict(self._networks.named_buffers(recurse=False))),
            "learner": self._learner.state_dict(),
            "controller": self._controller and self._controller.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._networks.load_state_dict(as_tensors(state["statistics"]), strict=False)
        self._learner.load_state_dict(state["learner"])
        if self._controller:
            self._controller.load_state_dict(state["controller"])
