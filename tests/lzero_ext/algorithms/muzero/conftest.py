import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from lzero_ext.algorithms.base import RunSettings, get_algorithm
from lzero_ext.data.replay_buffer import Transition
from lzero_ext.envs.adapter import GymnasiumEnv


class ConstantEnv(gymnasium.Env):
    def __init__(self, action_space, observation_size, to_play):
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (observation_size,)), action_space
        self.info = {"to_play": to_play}

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), self.info


@pytest.fixture
def create_policy():
    """Return an untrained algorithm that is set up for `action_space`, with `keys` under `policy`."""

    def create_policy(name, action_space=None, observation_size=1, to_play=-1, **keys):
        class Adapter(GymnasiumEnv):
            def _build(self):
                return ConstantEnv(Discrete(12) if action_space is None else action_space, observation_size, to_play)

        policy = get_algorithm(name)({"type": name, "replay_buffer_size": 1000, **keys})
        policy.setup(Adapter(), RunSettings())
        return policy

    return create_policy


@pytest.fixture
def store_episode():
    """Store an episode of scalar `observations`, which has one more of them than of `rewards`."""

    def store_episode(policy, observations, rewards, terminated, players=None, action=0):
        for step, observation in enumerate(observations):
            obs = {"observation": np.float32([observation]), "to_play": players[step] if players else -1}
            fields = policy.get_observation_fields({**obs, "timestep": step})
            fields |= {"action": action, "policy_target": 0, "policy_weight": 1, "reward": [0, *rewards][step]}
            policy.store([Transition(0, {**fields, "terminated": terminated and step == len(rewards)}, step == 0)])

    return store_episode
