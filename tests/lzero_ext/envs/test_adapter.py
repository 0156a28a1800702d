"""What the adapter does for environments unlike the walker."""

import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Text

from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.vector import VectorEnv

ASYMMETRIC_BOX = Box(np.float32([0, -3]), np.float32([5, -1]))


def create_vector_env(repeat=1, **cfg):
    configs = GymnasiumEnv.create_collector_env_cfg({"collector_env_num": 2, **cfg})
    return VectorEnv(GymnasiumEnv, configs, repeat, np.random.SeedSequence(0))


@pytest.mark.parametrize("act_scale", [True, False])
def test_unit_actions_reach_the_whole_range_whoever_scales_them(scripted, act_scale):
    received = []
    env_id = scripted(lambda step, action: received.append(action.tolist()) or 0, ASYMMETRIC_BOX)
    with create_vector_env(env_id=env_id, act_scale=act_scale) as envs:
        envs.reset([0])
        for action in ([-1, -1], [1, 1], [0, 0.5], [-7, 7]):
            envs.step({0: np.array(action)})
    assert received == [[0, -3], [5, -1], [2.5, -1.5], [0, -1]]


def test_a_repeated_action_sums_its_rewards_and_stops_with_the_episode(scripted):
    with create_vector_env(repeat=3, env_id=scripted(lambda step, action: step, terminate_at=4)) as envs:
        envs.reset([0, 1])
        first = envs.step({0: np.zeros(1)})[0]
        both = envs.step({0: np.zeros(1), 1: np.zeros(1)})
    assert first[1:4] == both[1][1:4] == (1 + 2 + 3, False, None)
    assert both[0][1:4] == (4, True, 10)
    assert envs.steps == 7


@pytest.mark.parametrize(("terminate_at", "terminated"), [(None, False), (2, True)])
def test_termination_beats_a_time_limit(scripted, terminate_at, terminated):
    with create_vector_env(repeat=2, env_id=scripted(terminate_at=terminate_at, max_episode_steps=2)) as envs:
        envs.reset([0])
        result = envs.step({0: np.zeros(1)})[0]
    assert (result.terminated, result.episode_return, result.obs["observation"]) == (terminated, 2, [2])


@pytest.mark.parametrize(
    ("raw_reward", "reward"),
    [(2, 2), (np.array(2.0), 2), (np.array([2.0]), 2), (1e5, 1e5), (-50, -10), (np.nan, np.nan)],
)
def test_rewards_of_any_shape_get_a_floor_that_hides_no_nan(scripted, raw_reward, reward):
    env = GymnasiumEnv({"env_id": scripted(lambda step, action: raw_reward), "rew_clip": True})
    env.reset()
    np.testing.assert_array_equal(env.step([0]).reward, np.float32([reward]), strict=True)


@pytest.mark.parametrize(
    ("actions", "message"),
    [(Box(-np.inf, 1, (1,)), "finite bounds"), (Text(3), "not supported"), (Discrete(70_000), "too many")],
)
def test_spaces_that_cannot_be_learned_in_are_refused(scripted, actions, message):
    with pytest.raises(ValueError, match=message):
        GymnasiumEnv({"env_id": scripted(actions=actions)})


@pytest.mark.parametrize("env_id", ["Pendulm-v1", "this:Pendulum-v1"])
def test_an_unknown_id_names_the_nearest_and_imports_nothing(env_id, capsys):
    with pytest.raises(ValueError, match="did you mean 'Pendulum-v1'"):
        GymnasiumEnv({"env_id": env_id})
    assert capsys.readouterr().out == ""


def test_a_minigrid_id_without_the_extra_gives_the_install_command(zoo, monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    monkeypatch.delitem(gymnasium.registry, "MiniGrid-Empty-5x5-v0", raising=False)
    status, output = zoo("train", "MiniGrid-Empty-5x5-v0")
    assert (status, "needs the extra [minigrid]" in output) == (2, True)


def test_a_subclass_lists_only_what_differs():
    class SwingEnv(GymnasiumEnv):
        config = dict(env_id="Pendulum-v1", stop_value=-200)  # noqa: RUF012

    class ShortSwingEnv(SwingEnv):
        config = dict(max_episode_steps=5)  # noqa: RUF012

    cfg = ShortSwingEnv().cfg
    assert (cfg.env_id, cfg.stop_value, cfg.max_episode_steps, cfg.act_scale) == ("Pendulum-v1", -200, 5, True)
    assert SwingEnv.default_config().max_episode_steps is None
