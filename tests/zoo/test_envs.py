"""The contract, for every environment; and what is particular to the gymnasium-based ones."""

from importlib.metadata import entry_points

import gymnasium
import numpy as np
import pytest

from lzero_ext.envs.registry import get_env_class

NAMES = sorted(entry_points(group="lzero_ext.envs").names)


def run_episode(env, seed):
    env.seed(seed)
    obs, done, steps = env.reset(), False, []
    while not done:
        assert obs["observation"] in env.observation_space
        assert obs["timestep"] == len(steps)
        if obs["action_mask"] is not None:
            assert obs["action_mask"].dtype == np.int8
            assert np.flatnonzero(obs["action_mask"]).tolist() == env.legal_actions.tolist()
            assert (env.random_action().shape, env.random_action().dtype) == ((1,), np.int64)
        obs, reward, done, info = env.step(env.random_action())
        assert reward in env.reward_space
        steps.append((obs["observation"].tolist(), reward.item()))
    assert (type(info["eval_episode_return"]), type(done)) == (float, bool)
    return steps


@pytest.mark.parametrize("name", NAMES)
def test_a_random_episode_keeps_the_contract_and_follows_from_its_seed(name):
    cls = get_env_class(name)
    assert cls.default_config().type == name
    assert cls(cls.default_config()).cfg.model_dump() == cls({}).cfg.model_dump()
    env = cls({"max_episode_steps": 40})
    assert run_episode(env, 0) == run_episode(env, 0) != run_episode(env, 1)
    with pytest.raises(RuntimeError, match="reset"):
        env.step(0)


@pytest.mark.parametrize(
    ("name", "cfg", "shape", "actions"),
    [
        ("cartpole_lightzero", {}, (4,), 2),
        ("pendulum_lightzero", {"continuous": False}, (3,), 11),
        ("pendulum_lightzero", {"continuous": False, "each_dim_disc_size": 5}, (3,), 5),
        ("mountain_car_lightzero", {}, (2,), 3),
        ("lunarlander", {"env_id": "LunarLander-v2"}, (8,), 4),
        ("lunarlander", {"env_name": "LunarLanderContinuous-v2"}, (8,), 2),
        ("lunarlander_cont_disc", {"each_dim_disc_size": 7}, (8,), 49),
        ("bipedalwalker_cont_disc", {}, (24,), 256),
        ("mujoco_lightzero", {"env_id": "Ant-v3"}, (111,), 8),
        ("mujoco_lightzero", {"env_id": "Humanoid-v3"}, (376,), 17),
        ("mujoco_disc_lightzero", {"env_id": "Hopper-v3", "each_dim_disc_size": 5}, (11,), 125),
        ("minigrid_lightzero", {}, (2835,), 7),
        ("minigrid_lightzero", {"flat_obs": False}, (7, 7, 3), 7),
        ("game_2048", {}, (16, 4, 4), 4),
        ("game_2048", {"channel_last": True}, (4, 4, 16), 4),
        ("game_2048", {"obs_type": "raw_board", "need_flatten": True}, (16,), 4),
        ("connect4", {"channel_last": True}, (6, 7, 3), 7),
        ("gomoku", {"board_size": 9}, (3, 9, 9), 81),
    ],
)
def test_shapes_are_lightzeros(name, cfg, shape, actions):
    env = get_env_class(name)(cfg)
    assert (env.reset()["observation"].shape, env.actions.size) == (shape, actions)


@pytest.mark.parametrize(
    ("name", "env_id", "action", "gym_action"),
    [
        ("cartpole_lightzero", "CartPole-v1", 1, 1),
        ("mountain_car_lightzero", "MountainCar-v0", np.array([2]), 2),
        ("pendulum_lightzero", "Pendulum-v1", [0.5], np.float32([1])),
        ("lunarlander_cont_disc", "LunarLanderContinuous-v3", 12, np.float32([1, -1])),
        ("bipedalwalker_cont_disc", "BipedalWalker-v3", 3, np.float32([-1, -1, -1, 1])),
    ],
)
def test_steps_are_plain_gymnasiums(name, env_id, action, gym_action):
    env, reference = get_env_class(name)({"env_id": env_id}), gymnasium.make(env_id)
    env.seed(3, dynamic_seed=False)
    np.testing.assert_array_equal(env.reset()["observation"], reference.reset(seed=3)[0])
    for _ in range(5):
        np.testing.assert_array_equal(env.step(action).obs["observation"], reference.step(gym_action)[0])


@pytest.mark.parametrize("action", [2, -1, 0.5, [0, 1], "1", None, np.nan])
def test_a_bad_discrete_action_lists_the_legal_ones(action):
    env = get_env_class("cartpole_lightzero")()
    env.reset()
    with pytest.raises(ValueError, match=r"the legal ones are \[0, 1\]"):
        env.step(action)


def test_cartpoles_chance_names_the_number_that_it_doubled():
    reference, doubled = (get_env_class("cartpole_lightzero")({"enable_chance": on}) for on in (False, True))
    for seed in range(6):
        for env in (reference, doubled):
            env.seed(seed)
        obs = doubled.reset()
        assert (obs["observation"] / reference.reset()["observation"]).tolist() == (
            1 + np.eye(4)[obs["chance"]]
        ).tolist()


def test_delayed_rewards_keep_their_sum():
    immediate, delayed = (
        [reward for _, reward in run_episode(get_env_class("mujoco_lightzero")({"max_episode_steps": 7, **cfg}), 0)]
        for cfg in ({}, {"delay_reward_step": 3})
    )
    assert delayed == pytest.approx([0, 0, sum(immediate[:3]), 0, 0, sum(immediate[3:6]), immediate[6]])


def test_no_particles_accumulate_until_a_frame_is_rendered():
    env = get_env_class("lunarlander")()
    env.reset()
    env.step(2)
    assert not env._gym_env.unwrapped.particles
    assert env.render().shape == (400, 600, 3)
    env.step(2)
    assert env._gym_env.unwrapped.particles
