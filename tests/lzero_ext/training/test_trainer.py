import json
import logging
import multiprocessing
import random

import gymnasium
import numpy as np
import pytest
import torch

from lzero_ext.errors import DivergedError, UserError
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.utils.tensors import use_thread_count


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_weights(directory):
    return (directory / "checkpoints/latest/model.safetensors").read_bytes()


@use_thread_count(2)  # which a run must restore
def test_the_seed_alone_decides_the_weights_whichever_manager_runs(train, tmp_path):
    def get_global_state():
        return random.getstate(), torch.get_rng_state().tolist(), torch.get_num_threads(), logging.root.handlers[:]

    before = get_global_state()
    for name, seed, manager in (("a", 0, "base"), ("b", 0, "subprocess"), ("c", 1, "base")):
        env = {"max_episode_steps": 7, "manager": {"type": manager}}
        train("Pendulum-v1", exp_name=tmp_path / name, seed=seed, env=env)
    assert read_weights(tmp_path / "a") == read_weights(tmp_path / "b") != read_weights(tmp_path / "c")
    assert get_global_state() == before


def test_a_run_stops_once_solved_and_gets_a_complete_final_test(scripted, train, tmp_path, capsys):
    env = {"stop_value": 10, "n_test_episode": 12}
    train(scripted(), max_env_step=100_000, env=env, policy={"eval_freq": 10})
    expected = {"solved": True, "env_steps": 240, "updates": 10, "eval_return": 10, "eval_episodes": 12}
    assert expected.items() <= read_summary(tmp_path / "run").items()
    assert "Solved after 240 steps" in capsys.readouterr().out


def test_a_run_that_misses_its_threshold_is_reported_as_not_solved(scripted, train, tmp_path, capsys):
    train(scripted(), env={"stop_value": 11})
    assert {"solved": False, "env_steps": 400, "updates": 50}.items() <= read_summary(tmp_path / "run").items()
    assert "Not solved after 400 steps" in capsys.readouterr().out


def test_no_episode_seed_is_used_twice(scripted, train, monkeypatch):
    seeds = []
    env_id = scripted()
    reset = "gymnasium.wrappers.TimeLimit.reset"
    original = gymnasium.wrappers.TimeLimit.reset
    monkeypatch.setattr(reset, lambda self, seed, options: seeds.append(seed) or original(self, seed=seed))
    for seed in (0, 1):
        train(env_id, seed=seed, policy={"eval_freq": 10})
    seeds = [seed for seed in seeds if seed is not None]  # the reset that only reads the task's shapes
    assert len(set(seeds)) == len(seeds) >= 2 * (40 + 5 * 5 + 5)  # collected, evaluated and tested


def test_the_best_checkpoint_is_not_replaced_by_a_worse_one(scripted, train, tmp_path):
    calls = iter(range(10**6))
    train(scripted(lambda step, action: -next(calls) / 1000), policy={"eval_freq": 10})
    assert (tmp_path / "run/checkpoints/best/model.safetensors").read_bytes() != read_weights(tmp_path / "run")


def test_a_run_never_writes_into_a_used_directory(scripted, train, tmp_path):
    env_id = scripted()
    (tmp_path / "run").mkdir()
    train(env_id)
    first = read_weights(tmp_path / "run")
    (tmp_path / "run-2").write_text("notes")
    train(env_id, seed=1)
    assert read_weights(tmp_path / "run") == first != read_weights(tmp_path / "run-3")
    assert (tmp_path / "run-2").read_text() == "notes"
    assert "run-3\n" in (tmp_path / "run-3/config.yaml").read_text()
    with pytest.raises(UserError, match="cannot write"):
        train(env_id, exp_name=tmp_path / "run-2" / "below_a_file")


@pytest.mark.parametrize(
    "values",
    [
        {"policy": {"batch_size": 1}},
        {"policy": {"batch_size": 700, "random_collect_steps": 1}, "max_env_step": 40},
        {"policy": {"num_unroll_steps": 1, "num_simulations": 1}},
        {"policy": {"num_unroll_steps": 12, "action_repeat": 7}},
        {"policy": {"replay_buffer_size": 32}, "env": {"max_episode_steps": 1}},
        {"env": {"collector_env_num": 1, "evaluator_env_num": 1, "n_evaluator_episode": 3}},
        {"max_env_step": 1},
        {"policy": {"type": "sampled_efficientzero", "td_steps": 30, "num_unroll_steps": 12, "reanalyze_ratio": 1.0}},
        {"policy": {"type": "sampled_muzero", "batch_size": 1, "use_priority": True, "buffer_reanalyze_freq": 1.0}},
        {"policy": {"collect_with_pure_policy": True, "optim_type": "SGD", "model": {"norm_type": "BN"}}},
    ],
)
def test_odd_sizes_train_with_finite_metrics(scripted, train, tmp_path, values):
    train(scripted(), **values)
    records = RunDirectory(tmp_path / "run").metrics.read()
    assert np.isfinite([metric for record in records for metric in record.values()]).all()
    assert read_summary(tmp_path / "run")["eval_return"] in (1, 10)


def test_a_nan_reward_stops_the_run(scripted, train):
    with pytest.raises(DivergedError, match="a reward of nan, by step 3"):
        train(scripted(lambda step, action: np.nan if step == 3 else 0.0))


def test_a_learning_rate_that_diverges_stops_the_run(scripted, train):
    with pytest.raises(DivergedError, match=r"at update \d+"):
        train(scripted(), policy={"learning_rate": 1e30})


def test_values_past_the_limit_log_one_warning(scripted, train, caplog):
    train(scripted(lambda step, action: 5000.0), policy={"model": {"value_limit": 1000}})
    assert caplog.text.count("raise policy.model.value_limit") == 1


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_an_environments_own_error_surfaces(scripted, train, manager):
    with pytest.raises(ZeroDivisionError):
        train(scripted(lambda step, action: 1 / (3 - step)), env={"manager": {"type": manager}})
    for child in multiprocessing.active_children():
        child.join(5)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"policy": {"device": "cuda:99"}}, "CUDA devices"),
        ({"policy": {"replay_buffer_size": 1e14}}, "replay_buffer_size"),
        ({"policy": {"type": "muzero"}}, "muzero needs discrete actions"),
        ({"policy": {"type": "alphazero"}}, "alphazero needs discrete actions"),
        ({"env": {"env_id": "CartPole-v1", "continuous": True}}, "has discrete actions"),
        ({"policy": {"model": {"observation_shape": 5}}}, r"is \(5,\), but Test-v0 gives \(1,\)"),
        ({"policy": {"model": {"action_space_size": 5}}}, "is 5, but for Test-v0 it is 1"),
        ({"policy": {"model": {"model_type": "conv"}}}, "needs observations that are images"),
        ({"policy": {"model_path": "nowhere"}}, "no checkpoint"),
        ({"env": {"replay_path": "videos"}}, "cannot be recorded"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(scripted, train, tmp_path, values, message):
    with pytest.raises(UserError, match=message):
        train(scripted(), **values)
    assert not list(tmp_path.iterdir())
