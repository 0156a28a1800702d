"""MuJoCo's robots, with their actions on a grid."""

from typing import Any, ClassVar

from lzero_ext.engine import ENV_REGISTRY
from zoo.mujoco.envs.mujoco_lightzero_env import MujocoEnvLightZero


@ENV_REGISTRY.register("mujoco_disc_lightzero")
class MujocoDiscEnvLightZero(MujocoEnvLightZero):
    """`each_dim_disc_size` levels for each joint."""

    config: ClassVar[dict[str, Any]] = dict(type="mujoco_disc_lightzero", continuous=False)
