"""Gymnasium's MountainCar."""

from typing import Any, ClassVar

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv


@ENV_REGISTRY.register("mountain_car_lightzero")
class MountainCarEnv(GymnasiumEnv):
    """2 observations, 3 actions, and -1 for each step short of the flag."""

    config: ClassVar[dict[str, Any]] = dict(type="mountain_car_lightzero", env_id="MountainCar-v0")
