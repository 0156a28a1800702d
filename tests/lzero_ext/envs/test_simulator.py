"""AlphaZero searches a user's game through the `Simulator` protocol. In this game a player can move twice in a row."""

import functools

import gymnasium
import numpy as np
import pytest

from lzero_ext.algorithms.base import get_algorithm
from lzero_ext.algorithms.muzero.planner import Planner
from lzero_ext.algorithms.muzero.spec import create_spec
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.simulator import SimulatorStep, Symmetry

MAX_PILE_SIZE = 7
TAKE_COUNTS = np.array([1, 2, 3])


@functools.cache
def get_minimax_values(pile_size, has_extra_move=True):
    """Taking the last stone loses. A player who takes two stones moves again."""
    values = {}
    for action, count in enumerate(TAKE_COUNTS[:pile_size].tolist()):
        sign = 1 if count == 2 and has_extra_move else -1
        remaining = pile_size - count
        values[action] = sign * max(get_minimax_values(remaining, has_extra_move).values()) if remaining else -1
    return values


class NimSimulator:
    """A state is the pile size and the player to move."""

    def get_states(self, observation, obs_dicts):
        return self.describe(observation["observation"].astype(int))

    def step(self, states, actions, quantiles=None):
        return self.describe(
            np.c_[states[:, 0] - TAKE_COUNTS[actions], np.where(actions == 1, states[:, 1], 3 - states[:, 1])]
        )

    def observe(self, states):
        return {"observation": states.astype(np.float32)}

    def get_symmetries(self):
        return [Symmetry(np.arange(2), np.arange(3))]

    def describe(self, states):
        terminated = states[:, 0] <= 0
        return SimulatorStep(states, states[:, 1], states[:, :1] >= TAKE_COUNTS, -1.0 * terminated, terminated)


class Nim(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, MAX_PILE_SIZE, (2,)), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.result = NimSimulator().describe(np.array([(options or {}).get("state", (MAX_PILE_SIZE, 1))]))
        return self.observe()

    def step(self, action):
        self.result = NimSimulator().step(self.result.state, np.array([action]))
        observation, info = self.observe()
        return observation, self.result.reward[0], self.result.terminated[0], False, info

    def observe(self):
        return self.result.state[0], {"to_play": self.result.to_play[0], "action_mask": self.result.action_mask[0]}


class NimEnv(GymnasiumEnv):
    simulator = NimSimulator()

    def _build(self):
        return Nim()


@pytest.mark.parametrize("name", ["alphazero", "gumbel_alphazero"])
def test_search_agrees_with_minimax(name):
    env, config = NimEnv(), get_algorithm(name).parse_config({"type": name, "num_simulations": 300})
    spec = create_spec(env, config)
    planner = Planner(spec.create_model(), config, spec.parts, env.simulator)
    states = [(pile_size, player) for pile_size in range(1, MAX_PILE_SIZE + 1) for player in (1, 2)]
    actions = planner.act(spec.create_roots([env.reset(state=state) for state in states]))

    def is_optimal(has_extra_move):
        values = [get_minimax_values(pile_size, has_extra_move) for pile_size, _ in states]
        return all(value[action] == max(value.values()) for value, action in zip(values, actions, strict=True))

    assert is_optimal(has_extra_move=True)
    assert not is_optimal(has_extra_move=False)  # so a search that always alternates players would fail
