"""Gymnasium's MuJoCo robots."""

from typing import Annotated, Any, ClassVar

import gymnasium
import numpy as np
from pydantic import Field, field_validator

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.envs.factory import make_gym_env
from lzero_ext.utils.config import BaseConfig, Int
from zoo.delay import DelayedReward


class NormalizationConfig(BaseConfig):
    use_norm: bool = False
    """Must be false: the trainer scales observations and rewards itself, and stores that with the agent."""

    @field_validator("use_norm")
    @classmethod
    def _reject_normalization(cls, use_norm: bool) -> bool:
        if use_norm:
            raise ValueError("use_norm under env.norm_obs or env.norm_reward is not supported: the trainer scales both")
        return use_norm


class MujocoConfig(EnvConfig):
    action_clip: bool = False
    """Clip actions to their bounds, also without `act_scale`."""
    delay_reward_step: Annotated[Int, Field(ge=0)] = 0
    """Accumulate rewards, and return their sum once in this many steps and at the end."""
    norm_obs: NormalizationConfig = NormalizationConfig()
    norm_reward: NormalizationConfig = NormalizationConfig()


@ENV_REGISTRY.register("mujoco_lightzero")
class MujocoEnvLightZero(GymnasiumEnv):
    """Takes each robot's own actions."""

    schema = MujocoConfig
    cfg: MujocoConfig
    config: ClassVar[dict[str, Any]] = dict(type="mujoco_lightzero", env_id="Hopper-v5", act_scale=False)
    accepts_kwargs = True
    has_no_preset = True

    def _build(self) -> gymnasium.Env:
        cfg = self.cfg
        arguments = {"use_contact_forces": True} if cfg.env_id == "Ant-v4" else {}  # v3's 111 observations
        gym_env = make_gym_env(cfg.env_id, **arguments | cfg.kwargs)
        if cfg.action_clip:
            bounds: Any = gym_env.action_space
            gym_env = gymnasium.wrappers.TransformAction(gym_env, lambda a: np.clip(a, bounds.low, bounds.high), None)
        if cfg.delay_reward_step > 1:
            if cfg.max_episode_steps:  # so that `DelayedReward` sees the last step
                gym_env = gymnasium.wrappers.TimeLimit(gym_env, cfg.max_episode_steps)
            gym_env = DelayedReward(gym_env, cfg.delay_reward_step)
        return gym_env
