"""The defaults that follow from an environment, which is opened to find them."""

import contextlib
from collections.abc import Container, Iterator, Mapping
from typing import Any

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.checker import check_env_api
from lzero_ext.envs.factory import may_be_vectorized
from lzero_ext.utils.signals import Watchdog

MAX_DEFAULT_GRID_SIZE = 256
PHYSICS_MODULES = ("gymnasium.envs.box2d.", "gymnasium.envs.mujoco.")
DECISIONS_PER_SECOND, DECISION_BUDGET, UPDATES_PER_DECISION = 30, 120_000, 0.35
# The Q-function resolves each dimension's term long before the dynamics do.
FACTORED_DEFAULTS = {"policy": {"num_unroll_steps": 1, "estimate_visits": 8.0}}


def get_physics_defaults(env: GymnasiumEnv, action_repeat: int | None) -> dict[str, Any]:
    """Return the defaults for Box2D and MuJoCo tasks. `env.fps` is their control rate, and sets the action repeat."""
    assert env.gym_env is not None
    is_physics_task = env.has_no_preset and type(env.gym_env.unwrapped).__module__.startswith(PHYSICS_MODULES)
    if not is_physics_task or env.actions.is_discrete or env.is_uint8:
        return {}
    repeat = action_repeat or max(1, round(env.fps / DECISIONS_PER_SECOND))
    return {
        "max_env_step": DECISION_BUDGET * repeat,
        "policy": {
            "model": {"hidden_size": 96, "latent_state_dim": 32},
            "action_repeat": repeat,
            "replay_ratio": UPDATES_PER_DECISION / repeat,
            "decay_steps": DECISION_BUDGET * repeat,
            "random_collect_steps": 10_000,
            "td_lambda": 0.5,
            "initial_sigma": 0.6,
            "c_scale": 0.03,  # a greedier policy throws a cheetah onto its back, and then learns to run there
            "eval_freq": 2_500,
        },
    }


def should_factor_actions(env: GymnasiumEnv) -> bool:
    """Whether a grid that fits is still too large to be the default. It may reset `env`, to see its mask's format."""
    actions = env.actions
    is_large_grid = actions.is_discrete and actions.whole and actions.shape and actions.size > MAX_DEFAULT_GRID_SIZE
    if not (is_large_grid and env.has_no_preset and env.cfg.factored_actions is None):
        return False
    return check_env_api(env).actions.mask_format != "joint"


def should_use_vector_manager(env_values: Mapping[str, Any], set_keys: Container[str]) -> bool:
    if "env.manager.type" in set_keys or not may_be_vectorized(str(env_values.get("env_id"))):
        return False
    with open_env(GymnasiumEnv, env_values) as env:
        return env.is_vectorized


@contextlib.contextmanager
def open_env(adapter: type[GymnasiumEnv], values: Mapping[str, Any]) -> Iterator[GymnasiumEnv]:
    keys = adapter.schema.parse(values, prefix="env.")
    with Watchdog(keys.step_timeout), contextlib.closing(adapter.create_headless(keys.model_dump())) as env:
        yield env
