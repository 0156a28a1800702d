"""The alphazero types search a gymnasium environment through deep copies, or through `get_state` and `set_state`."""

import copy
import random

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from lzero_ext import load, train
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.object_simulator import create_simulator
from lzero_ext.envs.simulator_checker import check_simulator
from lzero_ext.errors import UserError


class Guess(gymnasium.Env):
    """Each step pays 1 for guessing a coin."""

    observation_space, action_space = Box(0, 100, (1,)), Discrete(2)

    def __init__(self, create_generator=None):
        self.create_generator = create_generator

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.generator = np.zeros(1), self.create_generator and self.create_generator(seed)
        return self.step_count.copy(), {}

    def step(self, action):
        self.step_count += 1
        return self.step_count, float(action == self.flip_coin()), bool(self.step_count == 100), False, {}

    def flip_coin(self):
        return (self.generator or self.np_random).random() < 0.5


class GuessWithState(Guess):
    def get_state(self):
        return self.step_count.copy()

    def set_state(self, state):
        self.step_count[:] = state


class GuessWithGeneratorInState(Guess):
    def get_state(self):
        return copy.deepcopy((self.step_count, self.np_random, self.generator))

    def set_state(self, state):
        self.step_count, self.np_random, self.generator = copy.deepcopy(state)


@pytest.mark.parametrize("env_class", [Guess, GuessWithState, GuessWithGeneratorInState])
@pytest.mark.parametrize("create_generator", [None, random.Random, np.random.RandomState])
def test_a_search_neither_sees_nor_consumes_the_episodes_random_numbers(env_class, create_generator, register):
    env_id = register(env_class, create_generator=create_generator)
    env, reference = GymnasiumEnv({"env_id": env_id, "shares_state": True}), env_class(create_generator)
    env.seed(0, dynamic_seed=False)
    reference.reset(seed=0)
    simulator, obs, correct_count = create_simulator(env), env.reset(), 0
    for quantile in np.random.default_rng(1).random(100):
        predicted = simulator.step_position(simulator.create_root(obs), 1, quantile)
        obs, reward, _, _ = env.step(1)
        assert predicted.is_random
        assert simulator.observe_position(predicted) == obs["observation"]
        assert reward == reference.step(1)[1]
        correct_count += predicted.reward == reward
    assert 35 < correct_count < 65


class AliasedState(GuessWithState):
    def get_state(self):
        return self.step_count


class GlobalGenerator(Guess):
    def flip_coin(self):
        return np.random.random() < 0.5  # noqa: NPY002


class CoinsDrawnAtReset(Guess):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.coins = self.np_random.integers(2, size=101)
        return result

    def flip_coin(self):
        return self.coins[int(self.step_count[0])]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("LunarLander-v3", "must survive copy.deepcopy"),
        (AliasedState, "must each copy"),
        (GlobalGenerator, "use self.np_random"),
        (CoinsDrawnAtReset, "imperfect information"),
    ],
)
def test_an_environment_that_would_mislead_the_search_is_refused(source, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(source, {"exp_name": tmp_path / "run", "policy": {"type": "alphazero"}})


@pytest.mark.parametrize(
    ("env_id", "wrappers"),
    [("FrozenLake-v1", []), ("CartPole-v1", [{"FrameStackObservation": {"stack_size": 2}}, "TimeAwareObservation"])],
)
def test_gymnasiums_environments_are_copied_with_their_wrappers_even_after_rendering(env_id, wrappers, monkeypatch):
    monkeypatch.setattr("lzero_ext.envs.simulator_checker.MAX_SECONDS", 0.2)
    env = GymnasiumEnv({"env_id": env_id, "wrappers": wrappers})
    env.reset()
    env.render()
    assert check_simulator(env) is None


class Target(gymnasium.Env):
    """Two steps, which must add up to a target. It cannot be stepped after its truncation."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(0, 4, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance, self.step_count = self.np_random.uniform(2, 6), 0
        return np.array([self.distance, 0]), {}

    def step(self, action):
        assert self.step_count < 2
        self.distance, self.step_count = self.distance - action[0], self.step_count + 1
        is_last = self.step_count == 2
        return np.array([self.distance, self.step_count]), -abs(self.distance) * is_last, False, is_last, {}


def test_a_loaded_agent_searches_continuous_actions_in_the_users_environment(tmp_path):
    policy = {"type": "sampled_alphazero", "use_second_core": False, "discount_factor": 0.5}
    train(Target, {"exp_name": tmp_path, "max_env_step": 2_000, "env": {"n_test_episode": 2}, "policy": policy})
    agent, env, rewards = load(tmp_path), Target(), []
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        for _ in range(2):
            observation, reward, *_ = env.step(agent.act(observation, state=env))
        rewards.append(reward)
    assert np.mean(rewards) > -0.3  # the best constant action scores -1
    with pytest.raises(UserError, match="state=env"):
        agent.act(observation)
    assert load(tmp_path, simulations=0).act(observation) in env.action_space
