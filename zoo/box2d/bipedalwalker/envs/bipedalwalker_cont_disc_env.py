"""The walker, with its actions on a grid."""

from typing import Any, ClassVar

from lzero_ext.engine import ENV_REGISTRY
from zoo.box2d.bipedalwalker.envs.bipedalwalker_env import BipedalWalkerEnv


@ENV_REGISTRY.register("bipedalwalker_cont_disc")
class BipedalWalkerDiscEnv(BipedalWalkerEnv):
    """`each_dim_disc_size` to the fourth power actions."""

    config: ClassVar[dict[str, Any]] = dict(type="bipedalwalker_cont_disc", manually_discretization=True)
