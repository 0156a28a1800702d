"""A user's own DI-engine `BaseEnv`, as written for DI-engine or LightZero, behind the gymnasium adapter."""

import copy
import functools
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from easydict import EasyDict
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pydantic import ConfigDict, Field, field_validator, model_validator

from lzero_ext.engine import BaseEnv
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig, normalize_env_id
from lzero_ext.errors import UserError
from lzero_ext.utils.config import CommandLineValue, merge, parse_untyped

NO_RECORDING = {"save_replay_gif": False, "replay_path": None}  # the adapter does the recording
# Keys that many classes read without declaring. These values leave scaling and recording to the adapter.
FALLBACKS = {"act_scale": False, "replay_path_gif": None, **NO_RECORDING}
METADATA_KEYS = ("action_mask", "to_play", "timestep", "chance")


class BaseEnvConfig(EnvConfig):
    model_config = ConfigDict(extra="allow")  # the class declares no keys, so none can be called unknown

    unset_keys: list[str] = Field(default=[])
    """Filled in automatically: the keys that neither the class nor the user has set, which the class does not get."""
    instance_config: dict[str, Any] | None = Field(default=None, exclude=True)  # from `create_*_env_cfg`

    @field_validator("env_id", mode="plain")
    @classmethod
    def _keep_env_id(cls, env_id: object) -> str:
        """The class may use gym, which still has the ids that gymnasium has retired."""
        return str(env_id)

    @model_validator(mode="before")
    @classmethod
    def _record_unset_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        parsed = {key: _parse_typed(value) for key, value in values.items() if key not in cls.model_fields}
        return {"unset_keys": [key for key in EnvConfig.defaults() if key not in values], **values, **parsed}

    def get_class_config(self) -> dict[str, Any]:
        """Return the keys that the class or the user has set. An unset key with a new value counts as set."""
        values, defaults = self.model_dump(exclude={"unset_keys"}), EnvConfig.defaults()
        hidden = {key for key in self.unset_keys if values.get(key) == defaults.get(key)}
        env_id = {} if values.pop("env_id") == self.type else dict.fromkeys(("env_id", "env_name"), self.env_id)
        return env_id | {key: value for key, value in values.items() if key not in hidden}


def _parse_typed(value: Any) -> Any:
    """Convert command-line text for a key with no declared type to a number, a boolean, null or a list."""
    if isinstance(value, Mapping):
        return {key: _parse_typed(item) for key, item in value.items()}
    return parse_untyped(value) if isinstance(value, CommandLineValue) else value


class ClassConfig(EasyDict):
    """`cfg.key` and `cfg[key]` find `FALLBACKS`; `key in cfg` and `cfg.get(key, default)` do not."""

    def __missing__(self, key: str) -> Any:
        return FALLBACKS[key]

    def __getattr__(self, key: str) -> Any:
        if key not in FALLBACKS:
            raise AttributeError(f"env.{key} is not set, and the environment's class has no default for it")
        return FALLBACKS[key]


class BaseEnvWrapper(gymnasium.Env):
    """Its observations are arrays, dicts of arrays, or LightZero's obs dicts. Its spaces are gym's or gymnasium's."""

    def __init__(self, env: BaseEnv, takes_unit_actions: bool) -> None:
        vars(np).update(bool8=np.bool_, float_=np.float64)  # gym, which DI-engine pins, uses these NumPy 1 aliases
        self._env, self._seed_arguments = env, [False]  # `dynamic_seed=False`: the seed is for one episode
        try:
            inspect.signature(env.seed).bind(0, False)
        except TypeError:
            self._seed_arguments = []
        env.seed(0, *self._seed_arguments)
        obs = env.reset()  # many have no spaces before their first reset
        self.observation_space = _infer_space(_split_obs(obs)[0])
        space: Any = getattr(env, "action_space", None)
        self._action_shape: tuple[int, ...] | None = None  # of the array that holds a discrete action
        if hasattr(space, "nvec"):
            self.action_space = MultiDiscrete(space.nvec, start=getattr(space, "start", None))
        elif hasattr(space, "n") and not space.shape:
            self.action_space = Discrete(space.n, start=getattr(space, "start", 0))
            if not (isinstance(obs, Mapping) and "observation" in obs):  # LightZero passes scalars, DI-engine arrays
                self._action_shape = np.shape(env.random_action()) if hasattr(env, "random_action") else ()
        elif hasattr(space, "low"):
            self.action_space = Box(-1, 1, space.shape) if takes_unit_actions else Box(space.low, space.high)
        else:
            raise UserError(f"{type(env).__name__}.action_space should be Discrete, MultiDiscrete or Box: got {space}")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._env.seed(seed % 2**31, *self._seed_arguments)
        return _split_obs(self._env.reset())

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._action_shape is not None:
            action = np.full(self._action_shape, action, np.int64)
        obs, reward, done, info = self._env.step(action)
        observation, metadata = _split_obs(obs)
        info = {key: value for key, value in (info or {}).items() if key not in METADATA_KEYS or value is not None}
        truncated = bool(done) and bool(info.get("TimeLimit.truncated", False))
        return observation, reward, bool(done) and not truncated, truncated, info | metadata

    def close(self) -> None:
        self._env.close()


def _split_obs(obs: Any) -> tuple[Any, dict[str, Any]]:
    """Return the observation and its metadata. LightZero writes an absent mask or player as None."""
    if not isinstance(obs, Mapping):
        return obs, {}
    metadata = {key: np.squeeze(obs[key]) for key in METADATA_KEYS if key in obs}
    metadata = {
        key: value.ravel() if key == "action_mask" else value.item()
        for key, value in metadata.items()
        if value.dtype != object and value.size
    }
    if "observation" in obs:
        return obs["observation"], {key: obs[key] for key in obs.keys() - {"observation", *METADATA_KEYS}} | metadata
    return {key: value for key, value in obs.items() if key not in METADATA_KEYS}, metadata


def _infer_space(observation: Any) -> gymnasium.Space:
    if isinstance(observation, Mapping):
        return Dict({key: _infer_space(value) for key, value in observation.items()})
    return Box(-np.inf, np.inf, np.shape(observation))


class BaseEnvAdapter(GymnasiumEnv):
    schema = BaseEnvConfig
    cfg: BaseEnvConfig
    accepts_kwargs = True  # as keys of the config that the class gets
    original: ClassVar[Any]
    class_defaults: ClassVar[dict[str, Any]]

    @classmethod
    def with_defaults(cls, cfg: Mapping[str, Any]) -> dict[str, Any]:
        """Add only the class's defaults, so that `BaseEnvConfig` can tell which keys are unset."""
        return merge(cls.class_defaults, normalize_env_id(cfg))

    @classmethod
    def disable_outputs(cls, cfg: Mapping[str, Any]) -> dict[str, Any]:
        """Keep `act_scale` and `unset_keys`, which decide what the class gets."""
        unset_keys = cls.schema.parse({**cls.with_defaults(cfg), **NO_RECORDING, "manager": {}}, "env.").unset_keys
        return {**cfg, **NO_RECORDING, "observation_format": "dict", "unset_keys": unset_keys}

    @classmethod
    def create_collector_env_cfg(cls, cfg: Mapping[str, Any]) -> list[EasyDict]:
        return cls._add_instance_configs(super().create_collector_env_cfg(cfg)[0], cfg, "create_collector_env_cfg")

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Mapping[str, Any]) -> list[EasyDict]:
        return cls._add_instance_configs(super().create_evaluator_env_cfg(cfg)[0], cfg, "create_evaluator_env_cfg")

    @classmethod
    def _add_instance_configs(cls, template: EasyDict, cfg: Mapping[str, Any], hook_name: str) -> list[EasyDict]:
        """Return a copy of `template` for each config that the class's method `hook_name` returns."""
        parsed_config: Any = cls._parse_config(cfg)
        counts = parsed_config.model_dump(include={"collector_env_num", "evaluator_env_num"})
        instance_configs = getattr(cls.original, hook_name)(ClassConfig(parsed_config.get_class_config() | counts))
        return [EasyDict(template, instance_config=copy.deepcopy(dict(config))) for config in instance_configs]

    def _build(self) -> BaseEnvWrapper:
        if self.cfg.instance_config is None:
            instance_config = self.create_collector_env_cfg(self.cfg.model_dump())[0].instance_config
            self.cfg = self.cfg.model_copy(update={"instance_config": instance_config})
        self.cfg = self.cfg.model_copy(update={"act_scale": True})  # the adapter always takes actions in [-1, 1]
        config = ClassConfig(copy.deepcopy({**(self.cfg.instance_config or {}), **self.cfg.kwargs}))
        config.update({key: value for key, value in NO_RECORDING.items() if key in config})
        takes_unit_actions = bool(config.act_scale)
        return BaseEnvWrapper(self.original(config), takes_unit_actions)

    def _get_episode_return(self, last_info: Mapping[str, Any]) -> float:
        score = last_info.get("eval_episode_return", last_info.get("final_eval_reward", self._return))
        return float(np.squeeze(score))


@functools.cache
def wrap_base_env(name: str, original: type[BaseEnv]) -> type[BaseEnvAdapter]:
    try:
        config = dict(original.default_config())
    except AttributeError:  # `BaseEnv.default_config` needs a `config`
        config = dict(getattr(original, "config", {}))
    config = {"env_id": name, **normalize_env_id(config), "type": name}
    return type(
        original.__name__, (BaseEnvAdapter,), {"config": config, "class_defaults": config, "original": original}
    )
