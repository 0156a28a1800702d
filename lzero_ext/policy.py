"""Importing this module registers the MuZero family with DI-engine, for its own `serial_pipeline`.

There, DI-engine's collector, learner and evaluator drive the policy, and its replay buffer holds only step counts:
sequences, reanalysis and priorities need this package's buffer, which the policy fills as transitions arrive.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from easydict import EasyDict

from lzero_ext.algorithms.base import Decisions, Observations, RunSettings, get_algorithm, get_algorithm_names
from lzero_ext.data.replay_buffer import Transition
from lzero_ext.engine import POLICY_REGISTRY, SERIAL_EVALUATOR_REGISTRY, CommandModePolicy, OnlineRLContext
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.history import History
from lzero_ext.envs.vector import StepResult
from lzero_ext.errors import UserError
from lzero_ext.training.learner import Learner, LearnerProcess
from lzero_ext.utils.config import merge

# One `learn_mode.forward` makes all the updates that are due, so the sizes of DI-engine's own batches do not matter.
SERIAL_PIPELINE_DEFAULTS = {
    "learn": {"update_per_collect": 1, "batch_size": 1, "learner": {"log_policy": False}},
    "collect": {"n_sample": 64, "unroll_len": 1},
    "eval": {"evaluator": {"type": "every_env", "eval_freq": 100}},
    "other": {"replay_buffer": {"replay_buffer_size": 100}},
}


class SerialPipelinePolicy(CommandModePolicy):
    """DI-engine passes a policy no spaces and no seed, so `algorithm` is set up from the first observation."""

    config: ClassVar[dict[str, Any]] = SERIAL_PIPELINE_DEFAULTS

    def __init__(self, cfg: EasyDict, model: None = None, enable_field: list[str] | None = None) -> None:
        super().__init__(cfg, enable_field=[])
        name, engine_keys = cfg.type.removesuffix("_command"), {*self.default_config(), "import_names"} - {"model"}
        values = {key: value for key, value in cfg.items() if key not in engine_keys}
        self.algorithm: Any = get_algorithm(name)(merge(values, {"type": name}))
        if self.algorithm.action_repeat != 1:
            raise UserError("policy.action_repeat should be 1: DI-engine's collector asks for an action at every step")
        self._history = History(self.algorithm.settings.model.frame_stack_num)
        self._learner = Learner(self.algorithm, LearnerProcess(), None)
        self._priority, self._unroll_len = False, 1

    def _convert_observations(self, data: Observations) -> Observations:
        converted = {i: _to_numpy(obs) for i, obs in data.items()}
        if self.algorithm.replay_buffer is None:
            seeds = np.random.SeedSequence(np.random.randint(2**31)).generate_state(3).tolist()  # noqa: NPY002
            env = _describe_env(next(iter(converted.values())), self.algorithm.settings)
            self.algorithm.setup(env, RunSettings(*seeds))
            self._learn_model, self._optimizer = self.algorithm.model, self.algorithm.optimizer
            self._collect_model, self._eval_model = self.algorithm.acting_model, self.algorithm.ema_model
        return converted

    def _forward_collect(self, data: Observations) -> Decisions:
        algorithm, observations = self.algorithm, self._convert_observations(data)
        first = {i: obs for i, obs in observations.items() if obs["timestep"] == 0}
        algorithm.store([Transition(i, algorithm.get_observation_fields(obs), True) for i, obs in first.items()])
        decisions = algorithm.collect_mode.forward(self._history.stack_observations(observations))
        return {i: {**output, "action": np.array(output["action"]), "env_id": i} for i, output in decisions.items()}

    def _process_transition(self, obs: object, policy_output: dict[str, Any], timestep: Any) -> dict[str, Any]:
        algorithm, (next_obs, reward, done, info) = self.algorithm, timestep
        terminated = done and not info.get("TimeLimit.truncated")
        result = StepResult(_to_numpy(next_obs), reward.item(), terminated, None, info.get("played_action"), [info])
        fields = algorithm.collect_mode.process_transition(obs, policy_output, result)
        algorithm.store([Transition(policy_output["env_id"], fields)])
        algorithm.progress.env_steps += 1
        algorithm.progress.episodes += bool(done)
        return {"env_step": algorithm.progress.env_steps}

    def _get_train_sample(self, transitions: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return transitions

    def _forward_learn(self, data: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        while self._learner.due_update_count:
            self._learner.sample(ctx := OnlineRLContext())
            self._learner.train(ctx)
        return {name: float(self._learner.metrics.get(name, 0)) for name in self._monitor_vars_learn()}

    def _forward_eval(self, data: Observations) -> Decisions:
        observations = self._convert_observations(data)
        decisions = self.algorithm.eval_mode.forward(observations)
        return {i: {"action": np.array(decision["action"])} for i, decision in decisions.items()}

    def _monitor_vars_learn(self) -> list[str]:
        return ["cur_lr", "total_loss", "value_loss", "policy_loss", "reward_loss"]

    def _get_batch_size(self) -> int:
        return 1

    def _get_settings(self, command_info: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The algorithm has its own schedules, and `setup` builds what the modes need."""
        return {}

    _get_setting_learn = _get_setting_collect = _get_setting_eval = _get_settings
    _init_learn = _init_collect = _init_eval = _init_command = _get_settings


@SERIAL_EVALUATOR_REGISTRY.register("every_env")
def create_evaluator(cfg: EasyDict, env: Any, **arguments: Any) -> Any:
    """DI-engine's evaluator refuses fewer episodes than environments, which the zoo's configs may have."""
    cfg.n_episode = max(cfg.n_episode, env.env_num)
    return SERIAL_EVALUATOR_REGISTRY.build("interaction", cfg=cfg, env=env, **arguments)


def _to_numpy(obs: Mapping[str, Any]) -> dict[str, Any]:
    """DI-engine turns every entry of an obs dict into a float32 tensor."""
    if not isinstance(obs, Mapping):
        raise UserError("the MuZero family needs obs dicts: set env.observation_format=dict")
    arrays = {name: np.asarray(obs[name]) for name in ("observation", "action_mask") if obs.get(name) is not None}
    integers = {name: int(obs[name]) for name in ("to_play", "timestep", "chance") if name in obs}
    return {"action_mask": None, **arrays, **integers}


def _describe_env(obs: Mapping[str, Any], config: Any) -> GymnasiumEnv:
    """Return an environment with the spaces that `obs` implies, which can only be reset."""
    mask, size = obs["action_mask"], config.model.action_space_size
    if mask is None and size is None:
        raise UserError("in DI-engine's pipeline, continuous actions need policy.model.action_space_size")

    class Spaces(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, obs["observation"].shape)
        action_space = gymnasium.spaces.Box(-1, 1, (size,)) if mask is None else gymnasium.spaces.Discrete(len(mask))

        def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
            return obs["observation"], dict(obs)

    return type("SerialPipelineEnv", (GymnasiumEnv,), {"_build": lambda _: Spaces()})()


for _name in get_algorithm_names(package="lzero_ext.algorithms.muzero"):
    POLICY_REGISTRY.register(_name, get_algorithm(_name))
    POLICY_REGISTRY.register(f"{_name}_command", SerialPipelinePolicy)
