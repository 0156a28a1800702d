"""MiniGrid's tasks."""

from typing import Any, ClassVar

import gymnasium

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.envs.factory import make_gym_env
from lzero_ext.utils.config import PositiveInt
from lzero_ext.utils.requirements import create_missing_extra_error


class MiniGridConfig(EnvConfig):
    flat_obs: bool = True
    """The view and the mission's letters as one vector. False gives the 7 by 7 by 3 view alone."""
    max_step: PositiveInt = 300
    """The task's time limit. The reward for success is 1 - 0.9 * steps / max_step."""


@ENV_REGISTRY.register("minigrid_lightzero")
class MiniGridEnvLightZero(GymnasiumEnv):
    """2835 observations and 7 actions."""

    schema = MiniGridConfig
    cfg: MiniGridConfig
    config: ClassVar[dict[str, Any]] = dict(type="minigrid_lightzero", env_id="MiniGrid-Empty-8x8-v0")
    accepts_kwargs = True

    def _build(self) -> gymnasium.Env:
        try:
            from minigrid.wrappers import FlatObsWrapper, ImgObsWrapper  # the import registers the ids
        except ImportError:
            raise create_missing_extra_error("MiniGrid", "minigrid") from None
        gym_env = make_gym_env(self.cfg.env_id, **{"max_steps": self.cfg.max_step} | self.cfg.kwargs)
        return FlatObsWrapper(gym_env) if self.cfg.flat_obs else ImgObsWrapper(gym_env)
