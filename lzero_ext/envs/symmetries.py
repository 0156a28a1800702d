"""The rotations and reflections of a board that a game's rules allow."""

import itertools

import numpy as np

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.simulator import Symmetry

TEST_GAME_COUNT, MAX_TEST_MOVE_COUNT = 20, 500


def can_find_symmetries(env: GymnasiumEnv) -> bool:
    is_game = env.is_turn_based and env.actions.is_discrete and len(env.observation_fields) == 1
    return is_game or env.simulator is not None


def find_symmetries(env: GymnasiumEnv) -> list[Symmetry]:
    """Return those that the environment's simulator declares, or else those under which random games repeat.

    The candidates assume that an action is a cell, in row order and before at most one pass, or a column.
    """
    if env.simulator is not None:
        return env.simulator.get_symmetries()
    identity, *candidates = _list_candidates(env)
    return [identity, *(each for each in candidates if all(_is_repeated(env, each, n) for n in range(TEST_GAME_COUNT)))]


def _list_candidates(env: GymnasiumEnv) -> list[Symmetry]:
    """The first is the identity."""
    (field,), action_count = env.observation_fields.values(), env.actions.size
    entries = np.arange(np.prod(field.shape)).reshape(field.image_shape or (1, 1, 1, -1))
    rows, columns = entries.shape[1:3]
    cells, candidates = np.arange(rows * columns).reshape(rows, columns), list[Symmetry]()
    for step, rotation in itertools.product((1, -1), range(0, 4, 1 if rows == columns else 2)):
        sources, actions = np.rot90(cells[:, ::step], rotation).ravel(), np.arange(action_count)
        if action_count - cells.size in (0, 1):
            actions[: cells.size] = sources
        elif action_count == columns and not rotation:
            actions = sources[:columns]
        elif candidates:
            continue
        candidates.append(Symmetry(entries.reshape(len(entries), cells.size, -1)[:, sources].ravel(), actions))
    return candidates


def _is_repeated(env: GymnasiumEnv, symmetry: Symmetry, seed: int) -> bool:
    """Return whether the transformed moves of a random game give its transformed observations and masks."""
    env.seed(seed, dynamic_seed=False)
    obs, done, steps = env.reset(), False, list[tuple]()
    while not done and len(steps) < MAX_TEST_MOVE_COUNT:
        action = env.random_action().item()
        next_obs, reward, done, _ = env.step(action)
        steps.append((obs, action, reward.item(), done))
        obs = next_obs
    obs, transformed_actions = env.reset(), symmetry.action.argsort()
    for original, action, *outcome in steps:
        if not (
            np.array_equal(obs["observation"].ravel(), original["observation"].ravel()[symmetry.observation])
            and np.array_equal(obs["action_mask"], original["action_mask"][symmetry.action])
        ):
            return False
        obs, reward, done, _ = env.step(transformed_actions[action])
        if [reward.item(), done] != outcome:
            return False
    return True
