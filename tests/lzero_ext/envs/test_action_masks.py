"""Every action mask convention is obeyed in training, evaluation, `act` and the exported policy."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from pettingzoo import ParallelEnv

import lzero_ext
from lzero_ext.envs.adapter import GymnasiumEnv

ENV_CONFIG = {"collector_env_num": 2, "evaluator_env_num": 2, "n_evaluator_episode": 2, "n_test_episode": 2}
PLANNER_CONFIG = {"batch_size": 8, "use_second_core": False, "model": {"hidden_size": 16, "latent_state_dim": 8}}


class MaskedEnv(gymnasium.Env):
    """One step long. It rejects any action outside `legal_actions`, and gives `mask` through `source`."""

    def __init__(self, action_space, mask, legal_actions, source="info"):
        self.action_space, self.mask, self.legal_actions, self.source = action_space, mask, legal_actions, source
        self.observation_space = Box(0, 1, (2,))
        if source == "observation":
            self.observation_space = Dict(observations=self.observation_space, action_mask=Box(0, 1, np.shape(mask)))
        if source in ("method", "valid_action_mask"):
            setattr(self, "action_masks" if source == "method" else source, lambda: mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        observation = self.np_random.random(2, np.float32)
        if self.source == "observation":
            observation = {"observations": observation, "action_mask": np.float32(self.mask)}
        return observation, {"action_mask": self.mask} if self.source == "info" else {}

    def step(self, action):
        assert self.action_space.contains(action) and np.asarray(action).tolist() in self.legal_actions
        observation, info = self.reset()
        return observation, 1.0, True, False, info


CASES = [
    (Discrete(3, start=-1), [True, False, True], [-1, 1]),
    (MultiDiscrete([2, 2]), [1, 0, 1, 1], [[0, 0], [0, 1]]),
    (MultiDiscrete([2, 3], dtype=np.int8), np.int8([0, 1, 1, 0, 1]), [[1, 0], [1, 2]]),
    (MultiDiscrete([2, 3]), [0, 1, 0, 1, 0, 0], [[0, 1], [1, 0]]),
    (MultiBinary(2), [0, 1, 1, 1], [[1, 0], [1, 1]]),
    (MultiBinary(3), np.int8([0, 2, 1]), [[0, 0, 1], [0, 1, 1]]),
]
TUPLE_CASES = [
    (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [[1, 0], [1, 2]]),
    (MultiDiscrete([[2], [2]]), ((np.int8([0, 1]),), (np.int8([1, 1]),)), [[[1], [0]], [[1], [1]]]),
]


@pytest.mark.parametrize(
    ("case", "source"),
    [(case, source) for case in CASES + TUPLE_CASES for source in ("info", "method")]
    + [(case, "observation") for case in CASES]
    + [(CASES[0], "valid_action_mask")],
)
def test_exactly_the_unmasked_actions_are_legal(register, case, source):
    env = GymnasiumEnv({"env_id": register(lambda: gymnasium.Wrapper(MaskedEnv(*case, source)))})
    env.reset()
    legal_indices = env.legal_actions
    assert len(legal_indices) == len(case[2])
    for index in legal_indices:
        env.reset()
        assert env.step(index).reward == 1


@pytest.mark.parametrize(("case", "source"), [(CASES[0], "observation"), (CASES[2], "method")])
def test_masks_are_obeyed_by_every_command(zoo, register, case, source):
    env_id = register(lambda: MaskedEnv(*case, source))
    config = {"exp_name": "run", "max_env_step": 24, "env": ENV_CONFIG, "policy": PLANNER_CONFIG}
    agent, env = lzero_ext.train(env_id, config), MaskedEnv(*case, source)
    for seed in range(5):
        env.step(agent.act(env.reset(seed=seed)[0], case[1] if source == "method" else None))
    assert [zoo("eval", "run", "--episodes", 3)[0], zoo("export", "run")[0]] == [0, 0]
    observation = gymnasium.spaces.flatten(env.observation_space, env.reset()[0])
    inputs = {"observation": observation[None], "action_mask": np.array([case[1]], bool)}
    env.step(onnxruntime.InferenceSession("run/policy.onnx").run(None, inputs)[0][0])


@pytest.mark.parametrize(
    "policy",
    [
        {"type": "dqn", "learn": {"batch_size": 8}, "collect": {"n_sample": 16}},
        {"type": "ppo", "learn": {"batch_size": 16, "epoch_per_collect": 1}, "collect": {"n_sample": 32}},
    ],
)
def test_baselines_obey_masks(zoo, policy):
    config = {"exp_name": "run", "max_env_step": 64, "env": ENV_CONFIG, "policy": policy}
    agent = lzero_ext.train(lambda: MaskedEnv(*CASES[0], "method"), config)
    assert [agent.act(np.zeros(2), mask) for mask in np.eye(3)] == [-1, 0, 1]


class MaskedTeam(ParallelEnv):
    """One step long. Each agent has one legal action, which only its `info` gives."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return Box(0, 1, (2,))

    def action_space(self, agent):
        return Discrete(3 if agent == "first" else 4)

    def reset(self, seed=None, options=None):
        self.agents, rng = list(self.possible_agents), np.random.default_rng(seed)
        self.masks = {agent: rng.permutation(np.arange(self.action_space(agent).n) == 0) for agent in self.agents}
        infos = {agent: {"action_mask": mask} for agent, mask in self.masks.items()}
        return dict.fromkeys(self.agents, rng.random(2, np.float32)), infos

    def step(self, actions):
        assert all(self.masks[agent][action] for agent, action in actions.items())
        self.agents = []
        return tuple(dict.fromkeys(actions, value) for value in (np.zeros(2, np.float32), 1.0, True, False, {}))


def test_a_team_obeys_masks(zoo):
    policy = {"type": "maac", "batch_size": 8, "random_collect_steps": 16, "hidden_size": 8, "replay_ratio": 0.5}
    agent = lzero_ext.train(MaskedTeam, {"exp_name": "run", "max_env_step": 40, "env": ENV_CONFIG, "policy": policy})
    env = MaskedTeam()
    for seed in range(10):
        observations, _ = env.reset(seed)
        assert env.step(agent.act(observations, env.masks))[1] == {"first": 1, "second": 1}
