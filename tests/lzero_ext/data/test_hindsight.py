"""Relabeled sequences against the environment itself, and training on goal environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, flatten, unflatten

from lzero_ext import load
from lzero_ext.data.hindsight import Goals, relabel_hindsight
from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.errors import UserError


class Bits(gymnasium.Env):
    """Flip bits until they equal the goal. If `has_trap`, all ones is a failure, whatever the goal."""

    def __init__(self, space, has_trap=False):
        self.size, self.has_trap = space.shape[0], has_trap
        self.observation_space = Dict(achieved_goal=space, desired_goal=space, step=Box(0, 99, (1,)))
        self.action_space = Discrete(self.size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size))
        self.step_count = 0
        return self.observe(), {}

    def step(self, action):
        self.bits, self.step_count = self.bits ^ (np.arange(self.size) == action), self.step_count + 1
        terminated = self.compute_terminated(self.bits, self.goal, {}) or (self.has_trap and self.bits.all())
        reward = self.compute_reward(self.bits, self.goal, {})
        return self.observe(), reward, terminated, self.step_count == self.size + 2, {}

    def observe(self):
        return {"achieved_goal": self.bits, "desired_goal": self.goal, "step": np.float32([self.step_count])}

    def compute_terminated(self, achieved, desired, info):
        return np.array_equal(achieved, desired)

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0


class Jump(gymnasium.Env):
    """One step, to the position that the action gives. A continuous goal is too small for random actions to hit."""

    def __init__(self, space):
        self.action_space, self.observation_space = space, Dict(achieved_goal=space, desired_goal=space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.action_space.seed(seed)
        self.goal = self.action_space.sample()
        return {"achieved_goal": 0 * self.goal, "desired_goal": self.goal}, {}

    def step(self, action):
        observation = {"achieved_goal": action, "desired_goal": self.goal}
        return observation, self.compute_reward(action, self.goal, {}), True, False, {}

    def compute_reward(self, achieved, desired, info):
        return float(np.linalg.norm(achieved - desired) < 1e-4)


def fill_buffer(space, frame_count):
    """Interleave random episodes of three environments, until the ring has wrapped."""
    envs, rng = [Bits(space, has_trap=True) for _ in range(3)], np.random.default_rng(0)
    size = len(flatten(envs[0].observation_space, envs[0].reset()[0]))
    mutable = {"action": Field((), int), "reward": Field(), "terminated": Field((), bool)}
    buffer, is_done = ReplayBuffer(200, {"observation": Field((size,))}, mutable, frame_count), [True] * 3
    for seed in range(300):
        env, fields, is_first = envs[i := int(rng.integers(3))], {}, is_done[i]
        if is_first:
            (observation, _), is_done[i] = env.reset(seed=seed), False
        else:
            observation, reward, terminated, truncated, _ = env.step(action := rng.integers(env.size))
            fields, is_done[i] = {"action": action, "reward": reward, "terminated": terminated}, terminated or truncated
        buffer.add(Transition(i, {"observation": flatten(env.observation_space, observation), **fields}, is_first))
    return buffer, envs[0]


@pytest.mark.parametrize(("space", "frame_count"), [(MultiBinary(4), 1), (MultiDiscrete([2] * 4), 2)])
def test_a_relabeled_sequence_is_what_the_environment_gives_for_a_later_goal(space, frame_count):
    (buffer, env), rng = fill_buffer(space, frame_count), np.random.default_rng(1)
    stored_rewards, sequence = buffer["reward"].copy(), buffer.get_sequence_indices(buffer.sample(400, rng), 3, 3)
    frames, rewards, terminations, is_valid = relabel_hindsight(buffer, ["observation"], sequence, Goals(env), 1, rng)
    assert np.array_equal(buffer["reward"], stored_rewards)
    for column, rows in enumerate(sequence.T):
        oldest, start = (unflatten(env.observation_space, frames[0, column, frame]) for frame in (0, -1))
        env.bits, env.goal, env.step_count = start["achieved_goal"], start["desired_goal"], int(start["step"][0])
        future = buffer["observation"][buffer.get_sequence_indices(rows[:1], 1, 99)[1:, 0]]
        assert env.goal.tolist() in [unflatten(env.observation_space, row)["achieved_goal"].tolist() for row in future]
        assert np.array_equal(oldest["desired_goal"], env.goal)
        terminated = False
        for step, row in enumerate(rows[:-1]):
            assert is_valid[step, column] == (not terminated and rows[step + 1] != row)
            if is_valid[step, column]:
                observation, reward, terminated, _, _ = env.step(buffer["action"][row])
                assert np.array_equal(frames[step + 1, column, -1], flatten(env.observation_space, observation))
                assert rewards[step, column] == reward
                is_ambiguous = env.bits.all() and buffer["reward"][row] == 0  # the real goal was the trap
                assert is_ambiguous or terminations[step, column] == terminated
                terminated = terminations[step, column]


def test_the_ratio_is_the_fraction_that_is_relabeled():
    (buffer, env), rng = fill_buffer(MultiBinary(12), 1), np.random.default_rng(1)
    sequence = buffer.get_sequence_indices(buffer.sample(1_000, rng), 1, 1)
    frames = relabel_hindsight(buffer, ["observation"], sequence, Goals(env), 0.3, rng).observation
    assert (frames[0, :, 0] != buffer["observation"][sequence[0]]).any(1).mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("space", [Discrete(5), Box(-1, 1, (2,))])
def test_goals_are_learned(space, train, register, tmp_path):
    policy = {"use_hindsight": True, "use_second_core": False, "num_unroll_steps": 1, "batch_size": 64}
    train(register(Jump, space=space), max_env_step=1_400, policy=policy)
    agent, env = load(tmp_path / "run"), Jump(space)
    distances = [np.linalg.norm(agent.act(env.reset(seed=seed)[0]) - env.goal) for seed in range(20)]
    assert np.mean(distances) < 0.3  # a random action's is above 1


def create_jump(**methods):
    return lambda: type("Changed", (Jump,), methods)(Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    ("creator", "policy", "message"),
    [
        (lambda: gymnasium.make("CartPole-v1"), {}, "needs Dict observations with achieved_goal"),
        (create_jump(step=lambda self, action: (self.reset()[0], 7.0, True, False, {})), {}, "a step returned 7"),
        (create_jump(compute_terminated=lambda self, achieved, desired, info: info["speed"]), {}, "an empty info"),
        (create_jump(), {"action_repeat": 2}, "needs action_repeat=1"),
    ],
)
def test_what_cannot_be_relabeled_is_refused(creator, policy, message, train, register, tmp_path):
    with pytest.raises(UserError, match=message):
        train(register(creator, 15), policy={"use_hindsight": True, **policy})
    assert not (tmp_path / "run").exists()
