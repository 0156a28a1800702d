"""Gymnasium's Pendulum."""

from typing import Any, ClassVar

from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv


@ENV_REGISTRY.register("pendulum_lightzero")
class PendulumEnv(GymnasiumEnv):
    """3 observations and one torque, which is on a grid if `continuous` is false."""

    config: ClassVar[dict[str, Any]] = dict(
        type="pendulum_lightzero", env_id="Pendulum-v1", continuous=True, each_dim_disc_size=11
    )
