"""The continuous lander, with its actions on a grid."""

from typing import Any, ClassVar

from lzero_ext.engine import ENV_REGISTRY
from zoo.box2d.lunarlander.envs.lunarlander_env import LunarLanderEnv


@ENV_REGISTRY.register("lunarlander_cont_disc")
class LunarLanderDiscEnv(LunarLanderEnv):
    """`each_dim_disc_size` squared actions."""

    config: ClassVar[dict[str, Any]] = dict(
        type="lunarlander_cont_disc", env_id="LunarLanderContinuous-v3", manually_discretization=True
    )
