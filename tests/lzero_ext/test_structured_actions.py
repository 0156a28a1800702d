"""Factored, hybrid and nested action spaces, against gymnasium's own definitions of them."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate

from lzero_ext import load
from lzero_ext.envs.masks import parse_mask
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.utils.graphs.runtime import open_session

HYBRID = Dict(tool=Discrete(3, start=1), force=Box(0, 2, (2,)), steps=Box(0, 1000, (), np.int32), on=MultiBinary(2))
SPACES = [
    MultiDiscrete([5] * 10),
    MultiDiscrete([[9, 1, 9], [9, 9, 40]], start=[[0, 3, -4], [1, 1, 1]]),
    MultiBinary(40),
    Box(-1000, 1000, (2, 2), np.int16),
    Box(np.array([0, 0, 0]), np.array([3, 10**9, 20]), dtype=np.int64),
    Tuple([Discrete(2), Discrete(3, start=-1)]),
    Tuple([Box(-3, 1, (2,)), Dict(a=Box(0, 1, (1,), np.float64))]),
    HYBRID,
]


@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_actions_are_in_their_space_and_survive_a_round_trip(space):
    spec, rng = ActionSpec.of(space), np.random.default_rng(0)
    spec = ActionSpec.model_validate(spec.model_dump(mode="json"))
    actions = spec.random(rng, batch=(50,))
    batch = spec.decode(actions, (50,))
    assert batch in batch_space(space, 50)
    for action, row in zip(actions, iterate(batch_space(space, 50), batch), strict=True):
        assert spec.decode(action) in space
        np.testing.assert_array_equal(spaces.flatten(space, spec.decode(action)), spaces.flatten(space, row))
    space.seed(0)
    for sample in (space.sample() for _ in range(50)):
        error = np.abs(spec.flatten(spec.decode(spec.encode(sample))) - spec.flatten(sample))
        assert (error <= 1e-7 * np.subtract(spec.high, spec.low) + 1e-6).all()


def test_a_mask_in_the_format_of_gymnasium_allows_what_it_samples():
    space = Dict(tool=Discrete(4), force=Box(0, 1, (1,)), on=MultiBinary(2), cells=MultiDiscrete([2, 3]), seed=0)
    mask = {"tool": np.int8([0, 1, 0, 1]), "on": np.int8([2, 1]), "cells": (np.int8([1, 0]), np.int8([1, 0, 1]))}
    spec = ActionSpec.of(space)
    ours = spec.random(np.random.default_rng(0), parse_mask(mask, spec)[0], (200,))
    theirs = np.array([spec.encode(space.sample(mask | {"force": None})) for _ in range(200)])
    assert data_equivalence(*(np.unique(each[:, :-1], axis=0) for each in (ours, theirs)))
    with pytest.raises(ValueError, match="at least one choice in each dimension"):
        parse_mask(mask | {"tool": np.zeros(4)}, spec)
    with pytest.raises(ValueError, match="has the part 'tools'"):
        parse_mask({"tools": mask["tool"]}, spec)


class MaskedTools(gymnasium.Env):
    """Only the tool that the observation names is legal."""

    observation_space, action_space = Discrete(3), HYBRID

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def observe(self):
        self.tool = self.np_random.integers(3)
        return self.tool, {"action_mask": {"tool": np.arange(3) == self.tool}}

    def step(self, action):
        assert action in self.action_space and action["tool"] == self.tool + 1
        observation, info = self.observe()
        return observation, action["force"][0], False, False, info


@pytest.mark.parametrize("policy", [{"action_repeat": 2}, {"type": "sampled_muzero", "num_simulations": 4}])
def test_a_masked_hybrid_action_trains_resumes_and_exports(train, register, zoo, tmp_path, policy):
    env_id, keys = register(MaskedTools, 7), {"policy": {**policy, "decay_steps": 300}}
    expected = train(env_id, exp_name=tmp_path / "whole", **keys)
    train(env_id, max_env_step=250, **keys)
    resumed = train(env_id, resume=True, **keys)
    assert data_equivalence(resumed.state_dict()["model"], expected.state_dict()["model"], exact=True)
    for command in (
        ["check", env_id],
        ["eval", "run", "--episodes=2"],
        ["watch", "run", "--search"],
        ["export", "run"],
    ):
        assert zoo(*command)[0] == 0

    mask = {"tool": [0, 0, 1]}
    for agent in (load("run"), load("run", simulations=0)):
        assert {agent.act(0, mask, deterministic=i == 0)["tool"] for i in range(20)} == {3}
    inputs = {"observation": np.float32([[1, 0, 0]]), "action_mask": np.array([[0, 0, 1, 1, 1, 1, 1]], bool)}
    exported = open_session((tmp_path / "run/policy.onnx").read_bytes()).run(["action"], inputs)[0][0]
    agent.reset()
    np.testing.assert_allclose(exported, agent.spec.actions.flatten(agent.act(0, mask)), atol=1e-5)


def test_ten_dimensions_of_five_choices_reach_their_optimum(train, scripted, tmp_path):
    best = np.arange(10) * 3 % 5
    train(scripted(lambda step, action: np.mean(action == best), MultiDiscrete([5] * 10), 1), max_env_step=1500)
    assert load(tmp_path / "run").act([0]).tolist() == best.tolist()


def test_a_parameterized_action_reaches_its_optimum(train, scripted, tmp_path):
    def get_reward(step, action):
        """At their centers, the parameters make the first choice the best."""
        choice, parameters = action
        return (0.5, 1.0, 0.3)[choice] - abs(parameters[choice] - (5.0, 8.0, 2.0)[choice]) / 5

    train(scripted(get_reward, Tuple([Discrete(3), Box(0, 10, (3,))]), 1), max_env_step=2000)
    assert get_reward(1, load(tmp_path / "run").act([0])) > 0.9


def test_a_large_grid_is_factored_by_default_unless_its_mask_is_joint(zoo, scripted, register):
    env_id = scripted(actions=MultiDiscrete([5] * 4))
    assert "factored_actions: true" in zoo("train", env_id, "--print-config")[1]
    env = gymnasium.make(env_id).unwrapped
    env.action_masks = lambda: np.ones(5**4)
    gymnasium.registry.pop(env_id)
    assert "type: gumbel_muzero" in zoo("train", register(lambda: env, 5), "--print-config")[1]


def test_a_type_for_discrete_actions_is_refused(train, scripted):
    with pytest.raises(UserError, match=r"are factored: set policy\.type to one of sampled_muzero"):
        train(scripted(actions=HYBRID), policy={"type": "muzero"})
