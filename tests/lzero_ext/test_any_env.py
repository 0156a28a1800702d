"""`lzero_ext.train`, on users' own gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from lzero_ext import train
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.spaces.observations import ObservationSpec
from lzero_ext.training.config import resolve_config
from lzero_ext.training.sources import read_id

NESTED = Dict(
    {"b": Tuple((Discrete(3, start=-1), Box(0, 1, (2, 2)))), "a": MultiDiscrete([2, 3]), "c": MultiBinary(2)},
    sort_keys=False,
)
SMALL = {"max_env_step": 2000, "policy": {"batch_size": 32, "model": {"hidden_size": 64, "num_channels": 4}}}


class Echo(gymnasium.Env):
    """Shows one of two observations, and pays for the action that goes with it."""

    def __init__(self, observation_space, action_space, observations, actions):
        self.observation_space, self.action_space = observation_space, action_space
        self.observations, self.actions = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(2)
        return self.observations[self.shown], {}

    def step(self, action):
        assert action in self.action_space
        return self.observations[0], float(np.all(action == self.actions[self.shown])), True, False, {}


def picture(shape, corner):
    image = np.zeros(shape, np.uint8)
    image[(slice(corner, corner + 2),) * 3] = 255
    return image


@pytest.mark.parametrize(
    "task",
    [
        (Discrete(2, start=5), Discrete(3, start=-1), [5, 6], [-1, 1]),
        (Tuple((Discrete(2), Box(0, 1, (1,)))), MultiDiscrete([2, 3]), [(0, [0]), (0, [1])], [[0, 2], [1, 0]]),
        (Dict(x=Box(0, 1, (1,)), y=Box(0, 1, (1,))), Discrete(2), [{"x": [0], "y": [0]}, {"y": [1], "x": [0]}], [1, 0]),
        (Box(-np.inf, np.inf, (1,)), Discrete(2), [[7.0001], [7.0002]], [0, 1]),
        (Box(0, 255, (24, 30, 3), np.uint8), Discrete(2), [picture((24, 30, 3), at) for at in (0, 1)], [0, 1]),
        (Box(0, 255, (3, 5, 5), np.uint8), Discrete(2), [picture((3, 5, 5), at) for at in (0, 1)], [0, 1]),
    ],
    ids=["discrete", "tuple", "dict", "tiny differences", "picture", "planes"],
)
def test_an_agent_takes_the_environments_own_observations_and_gives_its_own_actions(task, tmp_path):
    agent = train(lambda: Echo(*task), {**SMALL, "exp_name": tmp_path})
    np.testing.assert_array_equal([agent.act(observation) for observation in task[2]], task[3])
    assert not [name for name in gymnasium.registry if name.startswith("user/")]


def test_an_observation_is_flattened_as_gymnasium_does_also_after_storing():
    spec = ObservationSpec.model_validate_json(ObservationSpec.of(NESTED).model_dump_json())
    NESTED.seed(0)
    for observation in (NESTED.sample() for _ in range(20)):
        np.testing.assert_allclose(spec.encode(observation), gymnasium.spaces.flatten(NESTED, observation))


@pytest.mark.parametrize(
    ("change", "words"), [({"a": [2, 0]}, r"\['a'\] has"), ({"b": 3}, "tuple"), ({"c": [1]}, "shape")]
)
def test_an_observation_that_does_not_fit_is_refused(change, words):
    with pytest.raises(ValueError, match=words):
        ObservationSpec.of(NESTED).encode({**NESTED.sample(), **change})


def test_a_grid_reaches_both_bounds_and_its_last_dimension_varies_fastest():
    grid = ActionSpec.of(Box(np.float32([0, -3]), np.float32([4, -1])), grid_levels=3)
    assert [grid.decode(index).tolist() for index in (0, 1, 3, 8)] == [[0, -3], [0, -2], [2, -3], [4, -1]]


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (gymnasium.make("CartPole-v1"), "a callable that makes"),
        (lambda: Echo(Text(3), Discrete(2), [], []), "TransformObservation"),
        (lambda: Echo(Box(0, 1, (2,)), Discrete(2), [[0], [0]], []), r"has shape \(2,\): got shape \(1,\)"),
    ],
)
def test_what_cannot_be_learned_is_refused_with_nothing_written(env, words, tmp_path):
    with pytest.raises(UserError, match=words):
        train(env, {"exp_name": tmp_path / "run"})
    assert not list(tmp_path.iterdir())


def test_gymnasiums_robots_hold_their_actions_by_their_frame_rate():
    def keys(env_id, **values):
        cfg = resolve_config(read_id(env_id), values)
        return cfg.policy.action_repeat, cfg.max_env_step, cfg.policy.random_collect_steps

    assert keys("Hopper-v5") == (4, 480_000, 10_000)
    assert keys("LunarLanderContinuous-v3", max_env_step=500) == (2, 500, 100)
    assert keys("Hopper-v5", policy={"action_repeat": 1}) == (1, 120_000, 10_000)
    assert keys("LunarLander-v3") == keys("MountainCarContinuous-v0") == (1, 100_000, 2_000)
