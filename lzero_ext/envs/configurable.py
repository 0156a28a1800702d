"""The part of DI-engine's environment contract that concerns configs: defaults, and a config for each instance."""

import copy
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from easydict import EasyDict

from lzero_ext.engine import BaseEnv
from lzero_ext.envs.config import EnvConfig, normalize_env_id
from lzero_ext.utils.config import merge

TRAINER_CONFIG = {"act_scale": True, "keep_float64": True, "observation_format": "dict"}  # overrides the user's


class ConfigurableEnv(BaseEnv):
    """A subclass overrides defaults in `config`, and declares new keys in `schema`, a subclass of `EnvConfig`."""

    schema: ClassVar[type[EnvConfig]] = EnvConfig
    config: ClassVar[dict[str, Any]] = EnvConfig.defaults()

    def __init_subclass__(cls) -> None:
        """A direct subclass keeps this `config`, which must not override the defaults of another schema."""
        if ConfigurableEnv not in cls.__bases__:
            ancestors = [ancestor for ancestor in reversed(cls.__mro__) if ancestor is not ConfigurableEnv]
            cls.config = merge(cls.schema.defaults(), *(vars(ancestor).get("config", {}) for ancestor in ancestors))

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        self.cfg = self._parse_config(cfg or {})

    @classmethod
    def default_config(cls) -> EasyDict:
        config = EasyDict(copy.deepcopy(cls.config), cfg_type=f"{cls.__name__}Dict")
        if timeout := config.manager.get("step_timeout"):  # DI-engine's managers pass it to `signal.alarm`
            config.manager.step_timeout = math.ceil(timeout)
        if config.stop_value is None:  # DI-engine's evaluators compare it with a number
            config.stop_value = math.inf
        return config

    @classmethod
    def with_defaults(cls, cfg: Mapping[str, Any]) -> dict[str, Any]:
        """Merge `cfg` over the defaults."""
        return merge(normalize_env_id(cls.config), normalize_env_id(cfg))

    @classmethod
    def create_collector_env_cfg(cls, cfg: Mapping[str, Any]) -> list[EasyDict]:
        return cls._create_instance_configs(cfg, "collector_env_num", "collect_max_episode_steps")

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Mapping[str, Any]) -> list[EasyDict]:
        """Return the evaluators' configs, in which `eval_kwargs` is merged into `kwargs`."""
        config = cls._parse_config(cfg)
        kwargs = {"kwargs": merge(config.kwargs, config.eval_kwargs)} if config.eval_kwargs else {}
        return cls._create_instance_configs(
            {**cfg, **kwargs, "is_evaluator": True}, "evaluator_env_num", "eval_max_episode_steps"
        )

    @classmethod
    def create_headless(cls, cfg: Mapping[str, Any]) -> Self:
        """Return an instance with `TRAINER_CONFIG`, and without recording, display or terminal input."""
        return cls(cls.disable_outputs(cfg))

    @classmethod
    def disable_outputs(cls, cfg: Mapping[str, Any]) -> dict[str, Any]:
        overrides = {
            **TRAINER_CONFIG,
            "save_replay_gif": False,
            "replay_path": None,
            "render_mode": None,
            "agent_vs_human": False,
        }
        return {**cfg, **{key: value for key, value in overrides.items() if key in cls.schema.model_fields}}

    @classmethod
    def _parse_config(cls, cfg: Mapping[str, Any]) -> EnvConfig:
        # `manager` is not validated: it belongs to the env manager, and DI-engine adds its own keys to it.
        return cls.schema.parse({**cls.with_defaults(cfg), "manager": {}}, prefix="env.")

    @classmethod
    def _create_instance_configs(cls, cfg: Mapping[str, Any], count_key: str, limit_key: str) -> list[EasyDict]:
        config = cls._parse_config(cfg)
        limit = min(getattr(config, limit_key), config.max_episode_steps or np.inf)
        limits = {"max_episode_steps": limit, "keep_time_limit": config.keep_time_limit or not config.max_episode_steps}
        return [EasyDict(copy.deepcopy(dict(cfg)), **limits) for _ in range(getattr(config, count_key))]
