"""The defaults of the alphazero types for a user's game or simulator. They never depend on its name."""

from typing import Any

from lzero_ext.algorithms.base import get_algorithm
from lzero_ext.algorithms.muzero.policy import MuZeroPolicy
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.checker import check_env_api
from lzero_ext.envs.symmetries import can_find_symmetries
from lzero_ext.errors import UserError
from lzero_ext.utils.config import merge

EVALUATION_COUNT = 4
RANDOM_GAME_COUNT, MAX_RANDOM_MOVE_COUNT = 20, 200
MAX_BOOTSTRAPPED_MOVE_COUNT = 45  # in a random game, on average
MAX_EVAL_EDGE_COUNT = 400_000  # simulations times actions, which sets the memory of a tree

COMMON_DEFAULTS = {
    "policy": {"model": {"value_limit": None, "value_bins": 41}, "num_simulations": 16, "td_steps": 4},
}
BOARD_DEFAULTS = {  # convolutions take most of the time
    "max_env_step": 500_000,
    "policy": {
        "model": {"num_channels": 16},
        "replay_ratio": 0.03,
        "replay_buffer_size": 60_000,
        "eps": {"start": 0.1, "end": 0.02},
    },
}
VECTOR_DEFAULTS = {"max_env_step": 150_000, "policy": {"replay_ratio": 0.15, "replay_buffer_size": 20_000}}
TWO_PLAYER_DEFAULTS = {
    "env": {"collector_env_num": 128, "n_evaluator_episode": 10, "n_test_episode": 20},
    "policy": {
        "eval_num_simulations": 400,
        "discount_factor": 0.99,
        # Self-play alone soon stops visiting the positions that another opponent would reach.
        "eps": {"eps_greedy_exploration_in_collect": True, "start": 0.2, "end": 0.05},
    },
}
# Returns of a few moves do not carry a long game's result back to its opening within the budget. The result itself is
# so noisy that the policy's gradient would keep a deep value head at zero, hence a linear head with a high weight.
LONG_GAME_DEFAULTS = {
    "policy": {
        "model": {"value_head_hidden_channels": []},
        "td_steps": MAX_RANDOM_MOVE_COUNT,
        "discount_factor": 1.0,
        "value_loss_weight": 8.0,
        "learning_rate": 1e-3,
        "random_collect_steps": 12_000,
    },
}
LONG_BOARD_GAME_DEFAULTS = {  # more games, in place of larger searches
    "max_env_step": 1_000_000,
    "policy": {"num_simulations": 8, "replay_buffer_size": 100_000, "remove_background": True},
}
ONE_PLAYER_DEFAULTS = {
    "env": {"collector_env_num": 32, "n_evaluator_episode": 20, "n_test_episode": 50},
    # The best actions' values differ by a small fraction of the range that normalizes them, hence the high `c_scale`.
    "policy": {"eval_num_simulations": 128, "discount_factor": 0.997, "c_scale": 0.5},
}


def searches_simulator(policy_type: str) -> bool:
    algorithm = get_algorithm(policy_type)
    return issubclass(algorithm, MuZeroPolicy) and algorithm.parts.dynamics is None


def get_default_search_type(env: GymnasiumEnv) -> str | None:
    """Return the `policy.type` for a game, or None for any other environment."""
    if not (env.has_no_preset and env.is_turn_based):
        return None
    return "gumbel_alphazero" if env.actions.is_discrete else "sampled_alphazero"


def get_search_defaults(env: GymnasiumEnv, manager_type: str) -> dict[str, Any]:
    """Return the values that replace those of the type. An environment with its own `Simulator` keeps the type's."""
    if env.simulator is not None or env.gym_env is None:
        return {}
    if manager_type != "base":
        raise UserError(
            f"a search steps copies of {env.cfg.gym_id} in the trainer's process: set env.manager.type=base"
        )
    is_board = any(field.image_shape for field in env.observation_fields.values())
    has_two_players = getattr(env.gym_env.unwrapped, "player_count", 1) == 2
    defaults = merge(
        COMMON_DEFAULTS,
        TWO_PLAYER_DEFAULTS if has_two_players else ONE_PLAYER_DEFAULTS,
        BOARD_DEFAULTS if is_board else VECTOR_DEFAULTS,
        _fit_game_defaults(env, is_board) if has_two_players else {},
    )
    budget, policy = defaults["max_env_step"], defaults["policy"]
    derived = {
        "use_symmetries": is_board and can_find_symmetries(env),
        "decay_steps": budget,
        "eval_freq": round(budget * policy["replay_ratio"] / EVALUATION_COUNT),
        "eval_num_simulations": min(policy["eval_num_simulations"], MAX_EVAL_EDGE_COUNT // env.actions.size),
    }
    return merge(defaults, {"policy": derived})


def _fit_game_defaults(env: GymnasiumEnv, is_board: bool) -> dict[str, Any]:
    """Return the keys that depend on the length and the rewards of a game, which random games show."""
    check_env_api(env).seed(0)
    move_count, has_only_results = 0, True
    for _ in range(RANDOM_GAME_COUNT):
        env.reset()
        for _ in range(MAX_RANDOM_MOVE_COUNT):
            _, reward, done, _ = env.step(env.random_action())
            move_count, has_only_results = move_count + 1, has_only_results and abs(reward.item()) <= done
            if done:
                break
    is_long = move_count > MAX_BOOTSTRAPPED_MOVE_COUNT * RANDOM_GAME_COUNT
    return merge(
        {"policy": {"model": {"value_limit": 1.0, "value_bins": 3}}} if has_only_results else {},
        LONG_GAME_DEFAULTS if is_long else {},
        LONG_BOARD_GAME_DEFAULTS if is_long and is_board else {},
    )
