import multiprocessing
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from lzero_ext.api import run_training
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.utils.tensors import use_thread_count
from zoo.cli import main

ROOT = Path(__file__).parents[1]
# A run of the walker that goes through every phase in a few seconds.
TINY = [
    "max_env_step=400",
    "policy.random_collect_steps=200",
    "env.collector_env_num=4",
    "env.max_episode_steps=30",
    "env.n_evaluator_episode=2",
    "env.n_test_episode=2",
    "env.evaluator_env_num=2",
]


class Scripted(gymnasium.Env):
    """Observes its own step count, and returns the reward `reward_function(step, action)`."""

    observation_space = Box(0, np.inf, (1,))

    def __init__(self, reward_function, actions, terminate_at):
        self.reward_function, self.action_space, self.terminate_at = reward_function, actions, terminate_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1), {}

    def step(self, action):
        assert action in self.action_space
        self.steps += 1
        return (
            np.array([self.steps]),
            self.reward_function(self.steps, action),
            self.steps == self.terminate_at,
            False,
            {},
        )


@pytest.fixture(autouse=True)
def reset_start_method():
    """Starting any spawned process fixes Python's default start method, as if the user had chosen it."""
    multiprocessing.set_start_method(None, force=True)


@pytest.fixture(autouse=True)
def use_one_thread():
    """Each core has a pytest worker already, and torch's threads would wait for each other."""
    with use_thread_count(1):
        yield


@pytest.fixture
def register():
    """Register a gymnasium environment for one test, and return its id."""

    def register(entry_point, max_episode_steps=None, **kwargs):
        gymnasium.register("Test-v0", entry_point, max_episode_steps=max_episode_steps, kwargs=kwargs)
        return "Test-v0"

    yield register
    gymnasium.registry.pop("Test-v0", None)


@pytest.fixture
def scripted(register):
    def scripted(reward_function=lambda step, action: 1.0, actions=None, terminate_at=None, max_episode_steps=10):
        actions = Box(-1, 1, (1,)) if actions is None else actions
        return register(
            Scripted, max_episode_steps, reward_function=reward_function, actions=actions, terminate_at=terminate_at
        )

    return scripted


@pytest.fixture
def train(tmp_path):
    """Train a small network on a gymnasium id, into tmp_path/run unless `exp_name` is set."""
    small = {
        "exp_name": tmp_path / "run",
        "max_env_step": 400,
        "env": {"collector_env_num": 8, "evaluator_env_num": 5, "n_test_episode": 5},
        "policy": {
            "random_collect_steps": 200,
            "batch_size": 32,
            "average_update_theta": 0.05,
            "model": {"hidden_size": 32, "latent_state_dim": 16},
        },
    }

    def train(env_id, resume=False, **values):
        cfg = resolve_run_config(small, {"env": {"env_id": env_id}}, values, resume=resume)
        return run_training(cfg, resume).policy

    return train


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Run Python in a subprocess, in tmp_path."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return lambda *argv: subprocess.run([sys.executable, *argv], cwd=tmp_path, capture_output=True, text=True)


@pytest.fixture
def zoo(tmp_path, monkeypatch, capsys):
    """Run `python -m zoo` in this process, in tmp_path. Return its exit status and its output."""
    monkeypatch.chdir(tmp_path)

    def zoo(*argv):
        capsys.readouterr()
        try:
            status = main(list(map(str, argv))) or 0
        except SystemExit as exit:
            status = exit.code
        return status, "".join(capsys.readouterr())

    yield zoo
    for name in [name for name in gymnasium.registry if name.startswith("user/")]:
        del gymnasium.registry[name]


@pytest.fixture(scope="session")
def tiny():
    return TINY


@pytest.fixture(scope="session")
def root():
    return ROOT
