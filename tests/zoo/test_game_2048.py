import itertools

import numpy as np
import pytest

from zoo.game_2048 import rules
from zoo.game_2048.envs.game_2048_env import Game2048Env


def slide_left(row):
    """Equal neighbours pair up from the left."""
    tiles, score = [], 0
    for tile, run in itertools.groupby(filter(None, row)):
        pairs, single = divmod(len(list(run)), 2)
        tiles, score = tiles + [tile + 1] * pairs + [tile] * single, score + pairs * 2 ** (tile + 1)
    return tiles + [0] * (4 - len(tiles)), score


@pytest.mark.parametrize(("direction", "turns"), [(rules.LEFT, 0), (rules.UP, 1), (rules.RIGHT, 2), (rules.DOWN, 3)])
def test_slides_agree_with_a_plain_reference(direction, turns):
    assert slide_left([1, 1, 2, 0]) == ([2, 2, 0, 0], 4)
    for board in np.random.default_rng(0).integers(4, size=(200, 4, 4)):
        rows, scores = zip(*map(slide_left, np.rot90(board, turns).tolist()), strict=True)
        moved, score = rules.slide(board, direction)
        assert (np.rot90(moved, turns).tolist(), score) == (list(rows), sum(scores))
        assert rules.get_action_mask(board)[direction] == (moved != board).any()


def test_chance_names_the_new_tile_and_the_return_is_the_score():
    env, fours = Game2048Env({"ignore_legal_actions": False, "reward_normalize": True}), []
    env.seed(0)
    for _ in range(10):
        obs, done, score = env.reset(), False, 0
        while not done:
            action = env.random_action().item()
            board, merged_sum = rules.slide(obs["observation"].argmax(0), action)
            obs, reward, done, info = env.step(action)
            kind, cell = divmod(obs["chance"], 16)
            assert board.flat[cell] == 0
            board.flat[cell], score = kind + 1, score + merged_sum
            assert (obs["observation"].argmax(0).tolist(), reward) == (board.tolist(), np.float32(merged_sum / 100))
            fours.append(kind)
        assert (info["eval_episode_return"], obs["action_mask"].any()) == (score, False)
    assert np.mean(fours) == pytest.approx(0.1, abs=0.03)


def test_a_game_ends_at_the_largest_tile():
    env, done = Game2048Env({"max_tile": 16, "obs_type": "raw_board"}), False
    env.seed(0)
    env.reset()
    while not done:
        obs, _, done, _ = env.step(env.random_action())
        assert done == (obs["observation"].max() == 16)


@pytest.mark.parametrize("cfg", [{"possible_tiles": [2, 3]}, {"tile_probabilities": [0.5, 0.4]}, {"possible_tiles": 2}])
def test_tiles_that_make_no_game_are_refused(cfg):
    with pytest.raises(ValueError, match=next(iter(cfg))):
        Game2048Env(cfg)
