"""What evaluation measures and reports, and how many environments it opens."""

import json
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete


class Coin(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(self.np_random.integers(2)), True, False, {}


class TwoMoves(Coin):
    """Each player has one legal move, and the second player's wins."""

    players = (1, 2, 1)

    def reset(self, *, seed=None, options=None):
        self.move_count = 0
        return super().reset(seed=seed)[0], self.get_info()

    def get_info(self):
        return {"to_play": self.players[self.move_count], "action_mask": np.eye(2, dtype=np.int8)[self.move_count % 2]}

    def step(self, action):
        assert action == self.move_count
        self.move_count += 1
        return np.zeros(1, np.float32), float(self.move_count == 2), self.move_count == 2, False, self.get_info()


class OnePlayer(TwoMoves):
    players = (1, 1, 1)


class Endless(Coin):
    def __init__(self, length=None):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.step_count += 1
        return np.zeros(1, np.float32), 1.0, self.step_count == self.length, False, {}


def read_summary():
    return json.loads(Path("run/summary.json").read_text())


def test_an_unsolved_run_has_a_complete_final_test_and_prints_its_standard_error(train_small, register):
    _, output = train_small("exp_name=run", "env.stop_value=2", "env.n_test_episode=101", source=register(Coin))
    summary = read_summary()
    expected = (summary["eval_return"] * (1 - summary["eval_return"]) / 100) ** 0.5
    assert (summary["eval_episodes"], summary["eval_return_standard_error"]) == (101, pytest.approx(expected))
    assert f"over 101 held-out episodes (standard error {expected:.3g}" in output


def test_two_players_are_scored_against_a_random_one_on_each_side_in_turn(train_small, zoo, register):
    keys = ["exp_name=run", "env.stop_value=0.9", "env.n_test_episode=10", "env.evaluator_env_num=3"]
    _, output = train_small(*keys, source=register(TwoMoves))
    assert {"solved": False, "eval_return": 0, "eval_return_std": 1}.items() <= read_summary().items()
    assert "1 wins, 0 draws, 1 losses against a uniformly random player" in output
    assert "10 held-out episodes against a uniformly random player" in output
    assert "4 wins, 0 draws, 4 losses against a uniformly random player" in zoo("eval", "run", "--episodes", 8)[1]


def test_a_constant_to_play_is_one_player(train_small, register):
    train_small("exp_name=run", source=register(OnePlayer))
    assert {"eval_return": 1, "opponent": None}.items() <= read_summary().items()


def test_an_env_that_never_ends_is_refused_before_a_run_exists(train_small, register, monkeypatch):
    monkeypatch.setattr("lzero_ext.envs.checker.MAX_PROBE_SECONDS", 600)  # for a busy machine
    status, output = train_small("exp_name=run", source=register(Endless))
    assert (status, "env.max_episode_steps" in output, Path("run").exists()) == (2, True, False)
    train_small("exp_name=run", "env.max_episode_steps=7", source="Test-v0")
    assert read_summary()["eval_return"] == 7


def test_an_episode_longer_than_the_budget_runs_to_its_end_with_progress(
    train_small, zoo, register, monkeypatch, caplog
):
    train_small("exp_name=run", "policy.eval_num_simulations=0", source=register(Endless, length=2100))
    assert read_summary()["eval_return"] == 2100
    monkeypatch.setattr("lzero_ext.training.progress.SECONDS_BEFORE_PROGRESS", 0)
    monkeypatch.setattr("lzero_ext.training.episodes.PROGRESS_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("lzero_ext.training.episodes.LONG_EPISODE_SECONDS", 0)
    assert re.search(r"0 of 1 episodes; 1 running, at step \d", zoo("eval", "run", "--episodes", 1)[1])
    assert "set env.max_episode_steps" in caplog.text


def test_watch_shows_progress(zoo, root, monkeypatch):
    monkeypatch.setattr("lzero_ext.training.progress.SECONDS_BEFORE_PROGRESS", 0)
    assert "Recording episode 1 of 1: step 0" in zoo("watch", root / "tests/stored/format3", "--out", "a.gif")[1]


@pytest.mark.parametrize("keys", [[], ["policy.type=dqn"]])
def test_at_most_two_instances_are_open_and_all_are_closed(zoo, register, keys):
    open_envs, open_counts = set(), []

    class Counted(Coin):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

        def __init__(self, render_mode=None):
            self.render_mode = render_mode
            open_envs.add(self)
            open_counts.append(len(open_envs))

        def render(self):
            return np.zeros((8, 8, 3), np.uint8)

        def close(self):
            open_envs.discard(self)

    words = ["exp_name=run", "max_env_step=20", "env.collector_env_num=1", "env.evaluator_env_num=1"]
    words += ["env.n_test_episode=3", *keys]
    assert zoo("train", register(Counted), *words)[0] == zoo("eval", "run")[0] == zoo("watch", "run")[0] == 0
    assert (max(open_counts), open_envs, Path("run/replay.gif").exists()) == (2, set(), True)


def test_wrapper_statistics_are_stored_and_frozen_for_evaluation(train_small, zoo, register):
    observations = []

    class Constant(Coin):
        observation_space = Box(0, 200, (1,))

        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0] + 90, {}

        def step(self, action):
            return np.float32([110]), 0.0, True, False, {}

    def make_env():
        env = gymnasium.wrappers.NormalizeObservation(Constant())
        return gymnasium.wrappers.TransformObservation(env, lambda x: observations.append(x[0]) or x, None)

    train_small("exp_name=run", "env.n_test_episode=10", source=register(make_env))
    tested = set(observations[-20:])
    zoo("eval", "run", "--episodes", 10)
    assert sorted(observations[-20:]) == pytest.approx(sorted([*tested] * 10))
    assert sorted(tested) == pytest.approx([-1, 1], abs=0.15)
