"""Common spellings of values are accepted, and common names of keys are recognized."""

import functools
import operator
from pathlib import Path

import pytest
from ruamel.yaml import YAML


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("max_env_step", "100k", 100_000),
        ("max_env_step", "1M", 1_000_000),
        ("max_env_step", "4.1M", 4_100_000),
        ("max_env_step", "1,000,000", 1_000_000),
        ("env.rew_clip", "yes", True),
        ("policy.reuse_search", "Off", False),
        ("policy.type", "MuZero", "muzero"),
        ("policy.type", "Gumbel-MuZero", "gumbel_muzero"),
        ("policy.type", "DQN", "dqn"),
        ("policy.optim_type", "adam", "Adam"),
        ("exp_name", "100k", "100k"),
    ],
)
def test_value_is_accepted(zoo, in_file, key, text, expected):
    Path("config.yaml").write_text(f"env.env_id: CartPole-v1\n{key}: {text}")
    status, output = zoo("train", *(["config.yaml"] if in_file else ["CartPole-v1", f"{key}={text}"]), "--print-config")
    assert status == 0, output
    assert functools.reduce(operator.getitem, key.split("."), YAML(typ="safe").load(output)) == expected


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("lr=1e-3", "did you mean policy.learning_rate?"),
        ("policy.lr=1e-3", "did you mean policy.learning_rate?"),
        ("gamma=0.9", "did you mean policy.discount_factor?"),
        ("total_timesteps=5", "did you mean max_env_step?"),
        ("n_envs=5", "did you mean env.collector_env_num?"),
        ("algo=dqn", "did you mean policy.type?"),
        ("learning-starts=5", "did you mean policy.random_collect_steps?"),
        ("policy.learning_rate=1,000", "should be a valid number: got '1,000'"),
        ("max_env_step=1.0005k", "should be a valid integer"),
    ],
)
def test_error_names_the_intended_key(zoo, argument, expected):
    status, output = zoo("train", "CartPole-v1", argument)
    assert (status, expected in output) == (2, True), output


def test_integer_options_accept_the_same_spellings(zoo, root):
    run = root / "tests/stored/format3"
    assert "over 10 episodes" in zoo("eval", run, "--episodes", "1e1", "--simulations", "0")[1]
    assert "should be an integer of at least 1: got '1.5'" in zoo("eval", run, "--episodes", "1.5")[1]


def test_a_section_with_no_keys_is_empty(zoo):
    Path("config.yaml").write_text("env:\n  env_id: CartPole-v1\npolicy:\n  # batch_size: 3\n")
    assert "  batch_size: 128\n" in zoo("train", "config.yaml", "--print-config")[1]
    Path("sweep.yaml").write_text("experiment: CartPole-v1\nfixed:\nsearch:\n")
    assert zoo("sweep", "sweep.yaml", "seeds=3,3") == (2, "error: seeds should all differ: got [3, 3]\n")
