"""Gymnasium's BipedalWalker, on normal or hardcore terrain."""

from typing import Any, ClassVar, Literal

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import EnvConfig
from lzero_ext.envs.registry import register_over_dizoo


class BipedalWalkerConfig(EnvConfig):
    env_id: Literal["BipedalWalker-v3", "BipedalWalkerHardcore-v3"]
    """The gymnasium id. `env_name` is an alias."""
    env_type: Literal["normal", "hardcore"] = "normal"
    """The terrain. Hardcore has stairs, stumps and pits, and 2000 steps in place of 1600."""

    @property
    def gym_id(self) -> str:
        return "BipedalWalkerHardcore-v3" if self.env_type == "hardcore" else self.env_id


@register_over_dizoo("bipedalwalker", "dizoo.box2d.bipedalwalker.envs.bipedalwalker_env")
class BipedalWalkerEnv(GymnasiumEnv):
    """24 observations, 4 motors in [-1, 1], about 300 for crossing the course and -100 for a fall."""

    schema = BipedalWalkerConfig
    config: ClassVar[dict[str, Any]] = dict(
        type="bipedalwalker", env_name="BipedalWalker-v3", rew_clip=True, stop_value=300
    )
    rebuild_each_episode = True
