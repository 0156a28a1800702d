import pytest

COUNTDOWN = """
import gymnasium
import numpy as np


class Countdown(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        self.step_count += 1
        return np.float32([self.step_count]), {reward}, self.step_count == 4, False, {{}}


def make_env():
    return Countdown()
"""
SMALL_KEYS = (
    *("env.collector_env_num=4", "env.evaluator_env_num=2", "env.n_evaluator_episode=2", "env.n_test_episode=2"),
    *("policy.type=gumbel_muzero", "policy.batch_size=8", "policy.num_simulations=2", "policy.replay_ratio=0.05"),
    *("policy.model.hidden_size=8", "policy.model.latent_state_dim=4", "policy.num_unroll_steps=1"),
    *("policy.use_second_core=false", "max_env_step=80"),
)


@pytest.fixture
def write_env(tmp_path):
    """Write a file whose environment returns `reward` at each of four steps."""
    return lambda name="tiny.py", reward=1.0: (tmp_path / name).write_text(COUNTDOWN.format(reward=reward))


@pytest.fixture
def train_small(zoo, write_env):
    """Run `train` with a small network and budget, on tiny.py unless `source` is given."""
    write_env()
    return lambda *words, source="tiny.py": zoo("train", source, *SMALL_KEYS, *words)


@pytest.fixture
def read_files():
    return lambda directory: {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
