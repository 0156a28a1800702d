"""Situations that users meet, from end to end. Those of stopped runs and faults are in lzero_ext/training/."""

import json
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.utils._pytree import tree_map_only

from lzero_ext import load
from lzero_ext.algorithms.muzero.targets import build_train_batch, compute_targets, sample_sequences
from lzero_ext.api import run_training
from lzero_ext.envs.registry import get_env_class
from lzero_ext.models.support import Support
from lzero_ext.training.config import resolve_config
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.utils.serialization import load_tree


def test_cartpole_trains_with_no_compiler_and_no_box2d_and_the_walker_says_what_to_install(
    python, tiny, tmp_path, monkeypatch
):
    (tmp_path / "Box2D.py").write_text("raise ImportError")
    monkeypatch.setenv("PATH", "")
    assert python("-m", "zoo.classic_control.cartpole.config", *tiny).returncode == 0
    done = python("-m", "zoo.box2d.bipedalwalker.config")
    assert (done.returncode, done.stderr.count("\n"), "gymnasium[box2d]" in done.stderr) == (2, 1, True)


def test_a_board_game_needs_no_box2d(zoo, root, tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    assert zoo("train", root / "zoo/board_games/tictactoe/config.py", *tiny)[0] == 0


def test_a_retired_id_runs_as_its_successor(zoo, tiny, tmp_path):
    assert zoo("train", "LunarLander-v2", *tiny)[0] == 0
    assert "env_id: LunarLander-v3" in (tmp_path / "runs/LunarLander-v2/config.yaml").read_text()


@pytest.mark.parametrize("name", ["cartpole_lightzero", "lunarlander", "connect4", "game_2048", "mujoco_lightzero"])
def test_one_key_is_enough_to_build_an_environment(name):
    env, done = get_env_class(name)({"max_episode_steps": 50}), False
    env.reset()
    while not done:
        _, _, done, info = env.step(env.random_action())
    assert np.isfinite(info["eval_episode_return"])


@pytest.mark.parametrize(
    "values",
    [
        {"policy": {"batch_size": 7}},
        {"policy": {"n_episode": 5, "update_per_collect": 4}, "env": {"collector_env_num": 3}},
        *({"policy": {"reanalyze_ratio": ratio, "num_unroll_steps": 11, "td_steps": 20}} for ratio in (0.25, 1.0)),
    ],
)
def test_awkward_settings_train_with_finite_losses(scripted, train, tmp_path, values):
    train(scripted(), **values)
    metrics = load_tree(RunDirectory(tmp_path / "run").state)["learner"]["metrics"]
    assert np.isfinite([metrics["total_loss"], *metrics.values()]).all()


class ConstantEnv(gymnasium.Env):
    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, flags):
        self.flags = flags

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1), 1.0, *(self.flags if self.steps == 10 else (False, False)), {}


@pytest.mark.parametrize(
    ("flags", "value"),
    # Blind to the time, an agent sees an end at one step in ten: v = 1 + 0.9 * 0.9 * v.
    [((False, True), 10), ((True, False), 1 / 0.19), ((True, True), 1 / 0.19)],
)
def test_a_time_limit_bootstraps_and_a_termination_wins_over_it(register, train, flags, value):
    keys = {"discount_factor": 0.9, "td_lambda": 0, "learning_rate": 0.01, "num_simulations": 1}
    network = train(register(ConstantEnv, flags=flags), max_env_step=2400, policy=keys).ema_model
    assert network.predict(network.encode({"observation": torch.zeros(1)}))[1].item() == pytest.approx(value, rel=0.07)


def build_batch(policy, rows, horizon=1):
    """Return the batch of one-step sequences at `rows`, as tensors."""
    sequences = sample_sequences(policy.replay_buffer, policy.observation_keys, rows, 1, horizon)
    batch = build_train_batch(sequences, policy.model, policy.spec.players, policy.schedule, np.random.default_rng(0))
    return tree_map_only(np.ndarray, torch.from_numpy, batch)


class RotatingMaskEnv(ConstantEnv):
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        return super().reset()[0], {"action_mask": np.arange(4) != 0}

    def step(self, action):
        assert action != self.steps % 4
        return *super().step(action)[:4], {"action_mask": np.arange(4) != self.steps % 4}


@pytest.mark.parametrize("name", ["muzero", "gumbel_muzero"])
def test_a_masked_actions_target_is_zero(register, train, name):
    policy = train(register(RotatingMaskEnv, flags=(True, False)), policy={"type": name})
    buffer = policy.replay_buffer
    rows = buffer.get_transition_indices()[-100:]
    targets = build_batch(policy, rows).policy_target[0].numpy()
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-5)
    assert not targets[np.arange(len(targets)), buffer["step"][rows[: len(targets)]] % 4].any()


@pytest.mark.parametrize("best", [[0.5], [0.5, -0.5, 0.2, -0.2]])
def test_each_of_any_number_of_dimensions_learns_its_own_value(scripted, train, tmp_path, best):
    env_id = scripted(lambda step, action: -np.abs(action - best).sum(), Box(-1, 1, (len(best),)), terminate_at=1)
    train(env_id, max_env_step=3000, policy={"num_unroll_steps": 1, "learning_rate": 0.005})
    np.testing.assert_allclose(load(tmp_path / "run").act([0]), best, atol=0.15)


def test_a_decided_games_targets_are_positive_on_the_winners_turns(tmp_path):
    values = {"env": {"type": "tictactoe", "n_test_episode": 2}, "policy": {"type": "alphazero", "num_simulations": 2}}
    policy = run_training(resolve_config(values, {"exp_name": tmp_path, "max_env_step": 400})).policy
    buffer = policy.replay_buffer
    rows = buffer.get_transition_indices()
    last_moves = np.array([game[game != game[-1]][-1] for game in buffer.get_sequence_indices(rows, 9, 9).T])
    rows, winners = (each[buffer["reward"][last_moves] == 1] for each in (rows, buffer["to_play"][last_moves]))
    targets = compute_targets(build_batch(policy, rows, 9), policy.target_model, policy.settings)
    assert set(winners) == {1, 2}
    np.testing.assert_array_equal(targets.value[0], np.where(buffer["to_play"][rows] == winners, 1, -1))


@pytest.mark.parametrize(("limit", "unit", "count"), [(0.1, 1e-3, 41), (1e7, 1e5, 41), (300, 1, 8)])
def test_values_of_any_size_survive_their_bins(limit, unit, count):
    support, values = Support(count), torch.tensor([-0.99 * limit, -unit, 0, unit, 3.3 * unit, limit])
    support.set_range(limit, unit)
    np.testing.assert_allclose(support.decode(support.encode(values).log()), values, rtol=1e-4, atol=1e-4 * unit)


def test_a_run_from_a_gpu_is_scored_and_resumed_on_a_cpu(train, zoo, tmp_path):
    """Weights are stored as plain arrays, so only the config tells where they were trained."""
    train("Pendulum-v1", env={"max_episode_steps": 5})
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace("device: cpu", "device: cuda:7"))
    assert zoo("eval", "run", "--episodes", 2)[0] == 0
    assert zoo("train", "run", "--resume", "policy.device=cpu", "max_env_step=440")[0] == 0
    assert json.loads((tmp_path / "run/summary.json").read_text())["env_steps"] == 440
