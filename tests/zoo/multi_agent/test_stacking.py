"""Histories, and the stack on both kinds of environment."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from pettingzoo import ParallelEnv

from zoo.multi_agent import MultiDeque, ObservationStack


def test_histories_are_copies_and_come_oldest_first():
    deques, shared = MultiDeque(2, 2), np.zeros(1, np.int8)
    for n in range(3):
        with pytest.raises(ValueError, match="each of 2 agents"):
            deques.append_n([shared] * 3)
        if n < 2:
            with pytest.raises(RuntimeError, match="not full"):
                deques.numpy_n()
        shared[:] = n
        deques.append_n([shared, [n, -n]])
    deques.numpy_n()[0][:] = shared[:] = 9
    assert [each.tolist() for each in deques.numpy_n()] == [[1, 2], [1, -1, 2, -2]]
    assert deques.numpy_n()[0].dtype == np.int8
    for sizes in ((0, 1), (1, 0)):
        with pytest.raises(ValueError, match="at least 1"):
            MultiDeque(*sizes)


class Old:
    """It writes float64 into the same two arrays at every step."""

    def __init__(self):
        self.observation_space, self.seen = [Box(0, 99, (1,)), Box(-1, 99, (2,))], [np.zeros(1), np.zeros(2)]

    def seed(self, seed):
        self.start = seed

    def reset(self):
        for each in self.seen:
            each[:] = self.start
        return tuple(self.seen)

    def step(self, actions):
        for each in self.seen:
            each += 1
        return self.seen, actions, [False] * 2, {}


class New(Old):
    def __init__(self):
        super().__init__()
        self.observation_space = Tuple(self.observation_space)

    def reset(self, *, seed=None, options=None):
        self.seed(seed)
        return super().reset(), {"options": options}

    def step(self, actions):
        return *super().step(actions)[:3], [True] * 2, {}


@pytest.mark.parametrize("kind", [Old, New])
def test_a_list_style_environment_is_answered_in_its_own_convention(kind):
    env = ObservationStack(kind(), 3)
    assert (env.k, env.n_agents, env.agents, env.observation_space[1]) == (3, 2, [0, 1], Box(-1, 99, (6,)))
    for seed in (5, 20):
        obs_n, info = (env.reset(seed), None) if kind is Old else env.reset(seed, {"a": 1})
        assert info == (None if kind is Old else {"options": {"a": 1}})
        for expected in ([0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]):
            assert (obs_n[0] - seed).tolist() == expected and obs_n[1] in env.observation_space[1]
            obs_n[0][:] = -1
            obs_n, rewards, *rest = env.step([7, 8])
            assert (rewards, len(rest)) == ([7, 8], 2 if kind is Old else 3)


@pytest.mark.parametrize("space", [[Discrete(3)], [Box(0, 1, (2, 2))], Box(0, 1, (2,))])
def test_other_spaces_are_refused(space):
    (env := Old()).observation_space = space
    with pytest.raises(ValueError, match=r"one axis|a list of"):
        ObservationStack(env, 2)


class Shifts(ParallelEnv):
    """b joins at step 1, a leaves at step 2, and all ends at step 3."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, ["a"]
        return {"a": [0]}, {}

    def step(self, actions):
        self.steps += 1
        present, self.agents = [("ab", ["a", "b"]), ("ab", ["b"]), ("b", [])][self.steps - 1]
        return {agent: [self.steps] for agent in present}, {}, {}, {}, {}


def test_agents_that_come_and_go():
    env = ObservationStack(Shifts(), 3)
    assert isinstance(env, ParallelEnv) and isinstance(env, ObservationStack)
    for _ in range(2):
        seen = [env.reset()[0], *(env.step({})[0] for _ in range(3))]
        assert [{agent: stack.tolist() for agent, stack in each.items()} for each in seen] == [
            {"a": [0, 0, 0]},
            {"a": [0, 0, 1], "b": [1, 1, 1]},
            {"a": [0, 1, 2], "b": [1, 1, 2]},
            {"b": [1, 2, 3]},
        ]
        assert env.agents == []
