"""ale-py's own vector environment, which steps and preprocesses every game in threaded C++."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit, TransformObservation

from zoo.atari.envs.keys import AtariConfig
from zoo.atari.games import STICKY_ACTION_PROBABILITY, get_rom_name


def create_ale_vector_env(cfg: AtariConfig, size: int) -> gymnasium.vector.VectorEnv:
    from ale_py.vector_env import AtariVectorEnv

    vector_env = AtariVectorEnv(
        get_rom_name(cfg.env_id),
        size,
        img_height=cfg.screen_size,
        img_width=cfg.screen_size,
        grayscale=cfg.gray_scale,
        stack_num=1,
        repeat_action_probability=STICKY_ACTION_PROBABILITY * cfg.sticky_actions,
        reward_clipping=False,
        use_fire_reset=False,
    )
    vector_env.metadata = {**vector_env.metadata, "supports_reset_mask": True}
    return vector_env


def wrap_ale_sub_env(sub_env: gymnasium.Env, cfg: AtariConfig) -> gymnasium.Env:
    """Convert its stacks of one frame, (1, H, W) or (1, H, W, 3), to frames (C, H, W), and limit its episodes."""
    space = Box(0, 255, (1 if cfg.gray_scale else 3, cfg.screen_size, cfg.screen_size), np.uint8)
    game = TransformObservation(sub_env, lambda stack: np.atleast_3d(stack[0]).transpose(2, 0, 1), space)
    return TimeLimit(game, cfg.max_episode_steps) if cfg.max_episode_steps else game
