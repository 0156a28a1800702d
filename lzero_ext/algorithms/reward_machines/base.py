"""What the tabular and the deep learners share. A context is a state of the machines or, in HRM, an option."""

import dataclasses
from collections import deque
from statistics import fmean
from typing import Any

import numpy as np

from lzero_ext.algorithms.base import Algorithm, RunSettings
from lzero_ext.algorithms.reward_machines.agent import MachineSpec
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.counterfactuals import get_machines
from lzero_ext.errors import UserError
from lzero_ext.utils.serialization import State

SCORE_WINDOW = 100  # episodes


@dataclasses.dataclass
class ActiveOption:
    """An option in progress, as its controller sees it."""

    option: int
    start: Any  # the observation at which it was selected, or its row in a table
    reward: float = 0.0
    discount: float = 1.0

    def add_reward(self, reward: float, gamma: float) -> None:
        self.reward, self.discount = self.reward + self.discount * reward, self.discount * gamma


class RewardMachineAlgorithm(Algorithm):
    spec: MachineSpec

    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        config, machines = self.settings, get_machines(env.gym_env)
        if not env.rm_state_count:
            raise UserError(
                f"{config.type} needs wrappers that change observations or rewards to be inside the machines"
            )
        if env.actions.factors:
            raise UserError(f"{config.type} does not support factored actions: got {env.actions.summary}")
        if env.cfg.rew_clip:
            raise UserError(f"{config.type} learns from the machines' own rewards: leave env.rew_clip false")
        if env.actions.mask_format is not None or "action_mask" in machines.reset(seed=0)[1]:
            raise UserError(f"{config.type} does not support action masks: try gumbel_muzero with use_counterfactuals")
        self.states = machines.create_contexts(config.use_shaping, config.discount_factor, config.shaping_discount)
        self.options = None
        if config.scheme == "hrm":
            self.options = self.states.create_options(config.r_min, config.r_max, config.use_self_loops)
        self.contexts = self.options or self.states
        self.spec = MachineSpec(
            algorithm=config.type,
            observations=env.observations,
            actions=env.actions,
            states=self.states.size,
            option_sources=self.options.source.tolist() if self.options else [],
            layers=getattr(config, "layers", ()),
            action_repeat=self.action_repeat,
        )
        self._rng, self._scores = np.random.default_rng(run.acting_seed), deque[float](maxlen=SCORE_WINDOW)

    def record_scores(self, *returns_per_step: float) -> None:
        self._scores.extend(returns_per_step)
        self.extra_metrics = {"return_per_step": fmean(self._scores)} if self._scores else {}

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state, "scores": list(self._scores)}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.record_scores(*map(float, state["scores"]))
