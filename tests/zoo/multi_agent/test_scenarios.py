"""The three particle environments."""

import importlib

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from zoo.multi_agent import ObservationStack, make_env
from zoo.multi_agent.envs import TagEnv
from zoo.multi_agent.rover import RoverSimulation

SHAPES = {
    "simple_tag": ([16, 16, 16, 14], 25),
    "fullobs_collect_treasure": ([86] * 6 + [84] * 2, 100),
    "multi_speaker_listener": ([13] * 4 + [8] * 4, 25),
}


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("k", [None, 3])
def test_each_keeps_pettingzoos_contract_and_equals_its_list_style(name, k):
    env, listed = make_env(name, render_mode="rgb_array"), make_env(name, "list")
    if k:
        env, listed = ObservationStack(env, k), ObservationStack(listed, k)
    parallel_api_test(env, num_cycles=30)
    (widths, steps), rng = SHAPES[name], np.random.default_rng(0)
    observations, obs_n = env.reset(seed=1)[0], listed.reset(seed=1)
    assert [len(each) for each in obs_n] == [width * (k or 1) for width in widths]
    for step in range(1, steps + 1):
        actions = rng.integers(5, size=len(widths))
        observations, rewards, terminated, truncated, _ = env.step(dict(zip(env.agents, actions, strict=True)))
        obs_n, reward_n, done_n, _ = listed.step(np.eye(5)[actions])
        np.testing.assert_equal((obs_n, reward_n), (list(observations.values()), list(rewards.values())))
        assert all(each in env.observation_space(agent) for agent, each in observations.items())
        assert {*done_n, *truncated.values()} == {step == steps} and not any(terminated.values())
    assert env.render().dtype == np.uint8


@pytest.mark.parametrize("name", SHAPES)
def test_mistakes_are_refused(name):
    env, listed = make_env(name), make_env(name, "list")
    env.reset(), listed.reset()
    for actions in (dict.fromkeys(env.agents, 5), dict.fromkeys(env.agents[1:], 0), dict.fromkeys(env.agents, 0.5)):
        with pytest.raises(ValueError, match="action"):
            env.step(actions)
    with pytest.raises(ValueError, match="one-hot vector of length 5"):
        listed.step([[0, 1, 0]] * listed.n)
    with pytest.raises(ValueError, match="one of simple_tag, fullobs"):
        make_env("simple")


def test_tag_takes_the_kwargs_that_its_scripted_prey_supports():
    env = TagEnv({"kwargs": {"num_adversaries": 2, "num_obstacles": 1}})
    env.reset()
    prey = env.gym_env.unwrapped.parallel
    *adversaries, agent = prey.unwrapped.world.agents
    for direction, action in enumerate([2, 1]):  # with every adversary at -x it flees towards +x, and conversely
        for body, x in zip([agent, *adversaries], [0, *[direction - 0.5] * 2], strict=True):
            body.state.p_pos, body.state.p_vel = np.array([x, 0.0]), np.zeros(2)
        prey._prey_observation = prey.unwrapped.observe("agent_0")
        assert prey._select_fleeing_action() == action
    with pytest.raises(ValueError, match=r"does not support env\.kwargs\.num_good"):
        TagEnv({"kwargs": {"num_good": 2}}).reset()


def test_a_rover_by_hand():
    env = make_env("multi_speaker_listener", pairs=2)
    first = env.reset(seed=0)[0]
    simulation, tower = env.unwrapped.simulation, f"speaker_{first['listener_0'][:2].argmax()}"
    simulation.position[0, 0], simulation.goal[0, 0] = (0, 0), (0.5, 0)
    assert first["listener_0"][2:7].tolist() == [0] * 5
    for x, reward in ((0.0225, -0.228006), (0.061875, -0.191954), (0.11390625, 9.850932)):
        observations, rewards, *_ = env.step(dict.fromkeys(env.agents, 0) | {"listener_0": 2, tower: 3})
        assert [rewards["listener_0"], rewards[tower]] == pytest.approx([reward] * 2, abs=1e-6)
        assert observations["listener_0"][2:9] == pytest.approx([0, 0, 0, 1, 0, x, 0])
        assert observations[tower] == pytest.approx([1, 0, x, 0, 0.5, 0])
        assert observations["listener_1"][2:7].tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(("play", "mean_return"), [("random", -7.6), ("still", -4.5), ("scripted", 121.7)])
def test_the_returns_of_simple_play(play, mean_return):
    rng = np.random.default_rng(0)
    simulation, total = RoverSimulation(10_000, 4, rng), 0
    for _ in range(25):
        rovers, towers = simulation.observe()
        x, y = np.moveaxis(towers[..., 6:] - towers[..., 4:6], -1, 0)
        symbols = np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0))
        messages = rovers[..., 4:9].argmax(-1)
        moves = {"random": rng.integers(5, size=messages.shape), "still": 0 * messages, "scripted": messages}[play]
        total += np.mean(simulation.step(moves, symbols))
    assert total == pytest.approx(mean_return, abs=1.8)  # three standard errors of the difference


@pytest.mark.parametrize(
    ("name", "module"), [("simple_tag", "simple_tag_v4"), ("fullobs_collect_treasure", "collect_treasure_v1")]
)
def test_a_scenario_from_mpe2_steps_as_mpe2s_own_parallel_one(name, module):
    ours, theirs = make_env(name, max_cycles=8), importlib.import_module(f"mpe2.{module}").parallel_env(max_cycles=8)
    np.testing.assert_equal(ours.reset(seed=0), theirs.reset(seed=0))
    while theirs.agents:
        actions = {agent: n % 5 for n, agent in enumerate(theirs.agents)}
        np.testing.assert_equal(ours.step(actions), theirs.step(actions))
    assert not ours.agents
