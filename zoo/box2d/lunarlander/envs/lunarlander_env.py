"""Gymnasium's LunarLander."""

from typing import Any, ClassVar

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.registry import register_over_dizoo


@register_over_dizoo("lunarlander", "dizoo.box2d.lunarlander.envs.lunarlander_env")
class LunarLanderEnv(GymnasiumEnv):
    """8 observations, and 4 actions or, with `LunarLanderContinuous-v3`, 2 throttles."""

    config: ClassVar[dict[str, Any]] = dict(type="lunarlander", env_id="LunarLander-v3")
    rebuild_each_episode = True
