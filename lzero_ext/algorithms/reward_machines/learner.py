"""Updates by DI-engine's DQN or TD3 on arrays of B transitions, for the worker and for HRM's controller."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from easydict import EasyDict

from lzero_ext.algorithms.engine_state import create_engine_batch, get_learn_state, load_learn_state
from lzero_ext.algorithms.reward_machines.agent import MachineSpec
from lzero_ext.algorithms.reward_machines.base import ActiveOption
from lzero_ext.algorithms.reward_machines.config import DeepConfig
from lzero_ext.algorithms.reward_machines.networks import Networks
from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.engine import DQN, POLICY_REGISTRY
from lzero_ext.envs.vector import StepResult
from lzero_ext.errors import DivergedError
from lzero_ext.utils.config import merge
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import as_tensors

type Batch = dict[str, np.ndarray]  # by DI-engine's names

CONTROLLER_CAPACITY, CONTROLLER_BATCH_SIZE = 20_000, 32


def read_batch(buffer: ReplayBuffer, rows: np.ndarray) -> Batch:
    fields = {"obs": "observation", "action": "action", "reward": "reward", "done": "terminated"}
    batch = {name: buffer[field][rows] for name, field in fields.items()}
    return batch | {"next_obs": buffer["observation"][buffer.next_index[rows]]}


class OffPolicyLearner:
    def __init__(self, model: torch.nn.Module, cfg: DeepConfig, standardize: Callable[..., np.ndarray]) -> None:
        self._standardize, gamma = standardize, cfg.discount_factor**cfg.action_repeat
        policy_class, rate = POLICY_REGISTRY["dqn" if isinstance(model, DQN) else "td3"], cfg.learning_rate
        learn = {"learning_rate": rate, "learning_rate_actor": rate, "learning_rate_critic": rate}
        learn |= {"discount_factor": gamma, "target_theta": cfg.target_update_theta}
        values = merge(policy_class.default_config(), {"discount_factor": gamma, "learn": learn})
        values["learn"].pop("target_update_freq", None)  # DQN would prefer it to target_theta
        self._policy, self._cfg, self.updates = policy_class(EasyDict(values), model, ["learn"]), cfg, 0
        self._mode = self._policy.learn_mode
        for name in self._mode.state_dict().keys() - {"model", "target_model"}:
            self._mode.get_attribute(name).register_step_pre_hook(self._clip_gradient)

    def update(self, batch: Batch) -> float:
        """Make one update, and return its loss."""
        scaled = {name: self._standardize(batch[name]) for name in ("obs", "next_obs")}
        scaled["reward"] = batch["reward"] / np.float32(self._cfg.reward_unit)
        output = self._mode.forward(create_engine_batch(as_tensors(batch | scaled)))
        loss, self.updates = torch.as_tensor(output["total_loss"]).item(), self.updates + 1
        if not math.isfinite(loss):
            raise DivergedError(f"the loss became {loss}: try a lower policy.learning_rate")
        return loss

    def state_dict(self) -> State:
        return {"updates": self.updates, **get_learn_state(self._policy)}

    def load_state_dict(self, state: State) -> None:
        load_learn_state(self._policy, state)
        self.updates = int(state["updates"])
        self._mode.set_attribute("forward_learn_cnt", self.updates)  # TD3 updates its actor at every other one

    def _clip_gradient(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], self._cfg.grad_clip_value)


class Controller:
    """The upper level of deep HRM: it selects options, and learns from each one that ends."""

    def __init__(self, spec: MachineSpec, networks: Networks, cfg: DeepConfig, rng: np.random.Generator) -> None:
        assert networks.controller is not None
        self._spec, self._networks, self._cfg, self._rng = spec, networks, cfg, rng
        self._learner = OffPolicyLearner(networks.controller, cfg, networks.standardize)
        fields = {"action": Field((), np.int64), "reward": Field(), "discount": Field(), "terminated": Field((), bool)}
        self._buffer = ReplayBuffer(CONTROLLER_CAPACITY, {"observation": Field(spec.observations.shape)}, fields)
        self._active_options: dict[int, ActiveOption] = {}  # by env id

    def select_option(self, env_id: int, obs: Mapping[str, Any]) -> int:
        """Return the active option, or start one."""
        if env_id not in self._active_options or obs["timestep"] == 0:
            features, state = self._spec.split(obs["observation"][None])
            if self._rng.random() < self._cfg.controller_epsilon:
                option = self._rng.choice(np.flatnonzero(self._spec.option_sources == state))
            else:
                option = self._networks.get_greedy_option(features, state).item()
            self._active_options[env_id] = ActiveOption(int(option), obs["observation"])
        return self._active_options[env_id].option

    def record_step(self, env_id: int, reward: float, result: StepResult, has_left_state: bool) -> None:
        self._active_options[env_id].add_reward(reward, self._cfg.discount_factor**self._cfg.action_repeat)
        if has_left_state or result.episode_return is not None:
            active = self._active_options.pop(env_id)
            fields = {"action": active.option, "reward": active.reward, "discount": active.discount}
            self._buffer.add(Transition(None, {"observation": active.start}, is_first=True))
            self._buffer.add(Transition(None, {**result.obs, **fields, "terminated": result.terminated}))

    def run_updates(self) -> None:
        """Make one update for each option that has ended, once there is a batch of them."""
        while self._learner.updates < self._buffer.insert_count // 2 - CONTROLLER_BATCH_SIZE:
            rows = self._buffer.sample(CONTROLLER_BATCH_SIZE, self._rng)
            self._learner.update({**read_batch(self._buffer, rows), "value_gamma": self._buffer["discount"][rows]})

    def state_dict(self) -> State:
        return {
            "learner": self._learner.state_dict(),
            "replay_buffer": {**self._buffer.state_dict(), **self._buffer.get_immutable_fields(0, len(self._buffer))},
            "active_options": {str(i): dataclasses.asdict(active) for i, active in self._active_options.items()},
        }

    def load_state_dict(self, state: State) -> None:
        self._learner.load_state_dict(state["learner"])
        self._buffer.load_immutable_fields(0, state["replay_buffer"])
        self._buffer.load_state_dict(state["replay_buffer"])
        self._active_options = {int(i): ActiveOption(**fields) for i, fields in state["active_options"].items()}
