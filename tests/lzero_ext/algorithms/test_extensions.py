"""Algorithms that a user's file defines through public names alone."""

import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from torch import nn

from lzero_ext import load
from lzero_ext.algorithms.base import ALGORITHMS, register_algorithm
from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.algorithms.muzero.variants import MuZero
from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.errors import Stopped, UserError
from lzero_ext.models.dynamics import Dynamics, DynamicsOutput
from lzero_ext.search.policies import PolicyOutput
from lzero_ext.search.tree import create_tree, get_root_q_values, run_simulations

FEATURE_MAP_SHAPE = (2, 3, 3)


class FeatureMapDynamics(Dynamics):
    """Its state has a feature map beside the latent. It uses dropout, and branches on the values of a tensor."""

    def __init__(self, spec):
        super().__init__(spec)
        self.action_encoder, self.dropout = nn.Linear(spec.action_size, 18), nn.Dropout(0.1)
        self.convolution, self.head = nn.Conv2d(2, 2, 3, padding=1), nn.Linear(18, self.latent_size)
        self.reward_layer = nn.Linear(spec.action_size, 1)

    def get_initial_state(self, latent):
        return latent, latent.new_zeros(len(latent), *FEATURE_MAP_SHAPE)

    def forward(self, state, action):
        latent, feature_map = state
        assert feature_map.shape == (len(latent), *FEATURE_MAP_SHAPE)
        if feature_map.abs().max().item() > 0:
            feature_map = self.convolution(feature_map).tanh()
        feature_map = feature_map + self.action_encoder(action).view_as(feature_map)
        transition = super().forward((latent + self.dropout(self.head(feature_map.flatten(1))),), action)
        return DynamicsOutput((*transition.state, feature_map), self.reward_layer(action)[:, 0], transition.flag_logits)


def round_robin_policy(model, config):
    tree = create_tree(model, config.simulation_count)
    batch_size, action_count = tree.prior_logits[:, 0].shape
    for index in range(config.simulation_count):
        run_simulations(tree, model, np.full((batch_size, 1), index % action_count), index + 1, config.selection)
    q_values = get_root_q_values(tree, config.selection)
    return PolicyOutput(q_values.argmax(1), np.eye(action_count)[q_values.argmax(1)], q_values, tree)


class VariantConfig(MuZeroConfig):
    latent_norm_weight: float = 0.0


class Variant(MuZero):
    config_class = VariantConfig
    parts = MuZero.parts._replace(dynamics=FeatureMapDynamics, search_policy=round_robin_policy)

    def compute_losses(self, batch, targets, output):
        norm = (output.dynamics.latent.square().mean(-1) * batch.loss_weight).sum()
        extra_losses = {"latent_norm_loss": self.settings.latent_norm_weight * norm}
        return super().compute_losses(batch, targets, output) | extra_losses


@pytest.fixture
def train_variant(scripted, train, tmp_path):
    """Train on an environment in which only action 2 has a reward."""
    env_id = scripted(lambda step, action: float(action == 2), Discrete(3), terminate_at=3)
    policy = {"type": "variant", "latent_norm_weight": 0.25, "num_simulations": 6, "num_unroll_steps": 2}
    policy |= {"decay_steps": 300, "eps": {"decay": 150}, "learning_rate": 0.02, "average_update_theta": 0.3}

    def train_variant(directory, step_count, resume=False):
        return train(env_id, resume, exp_name=tmp_path / directory, max_env_step=step_count, policy=policy)

    with mock.patch.dict(ALGORITHMS):
        register_algorithm("variant")(Variant)
        yield train_variant


def test_a_variant_learns_with_its_own_key_loss_dynamics_and_search_policy(train_variant, tmp_path):
    policy = train_variant("run", 400)
    agent, observation = load(tmp_path / "run"), np.float32([0])
    assert [agent.act([step]) for step in range(3)] == [2, 2, 2]
    statistics, repeated = (agent.analyze(observation) for _ in range(2))
    assert statistics.visit_counts.tolist() == [2, 2, 2]
    np.testing.assert_array_equal(statistics.q_values, repeated.q_values)  # dropout is off outside updates

    batch = policy.sample_batches(1)[0]
    loss = policy.compute_gradient(batch).metrics["latent_norm_loss"]
    assert loss == pytest.approx(0.25, rel=0.01)  # the mean square of a normalized latent is 1
    batches = (batch._replace(info=batch.info._replace(number=number)) for number in (1, 1, 2))
    first, same_seed, other_seed = (policy.compute_gradient(each).vector for each in batches)
    assert torch.equal(first, same_seed)
    assert not torch.equal(first, other_seed)  # dropout draws a new mask for each update


def test_a_variant_with_dropout_resumes_exactly(train_variant, monkeypatch):
    expected = train_variant("uninterrupted", 280).model.state_dict()
    store = Variant.store

    def store_and_interrupt(self, transitions):
        store(self, transitions)
        if transitions and self.progress.env_steps == 248:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Variant, "store", store_and_interrupt)
        train_variant("interrupted", 280)
    torch.testing.assert_close(train_variant("interrupted", 280, True).model.state_dict(), expected, rtol=0, atol=0)


def test_a_mistake_in_the_defaults_is_refused_at_registration():
    class Misspelled(MuZero):
        defaults = {"tdsteps": 2}  # noqa: RUF012

    with pytest.raises(UserError, match=r"policy\.td_steps"):
        register_algorithm("misspelled")(Misspelled)
    assert "misspelled" not in ALGORITHMS


BANDIT_FILE = """
import gymnasium
import numpy as np

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.base import Algorithm, register_algorithm
from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.spaces.env_spec import EnvSpec


class Bandit(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -abs(action - 3), True, False, {}


@ENV_REGISTRY.register("bandit")
class BanditEnv(GymnasiumEnv):
    def _build(self):
        return Bandit()


class GreedyAgent(BaseAgent):
    def __init__(self, spec, rewards):
        super().__init__(spec)
        self.rewards = rewards

    def forward(self, observations):
        return {i: {"action": self.rewards.argmax()} for i in observations}


@register_algorithm("try_each_action")
class TryEachAction(Algorithm):
    defaults = {"eval_freq": 5}

    def setup(self, env, run):
        self.spec = EnvSpec(algorithm="try_each_action", observations=env.observations, actions=env.actions)
        self.rewards = np.full(env.actions.size, -100.0)
        self.transitions = []

    @classmethod
    def create_agent(cls, header, weights):
        return GreedyAgent(EnvSpec(**header), weights["rewards"])

    def _forward_collect(self, data):
        return {i: {"action": (self.progress.env_steps + i) % len(self.rewards)} for i in data}

    def _process_transition(self, obs, policy_output, timestep):
        return {**policy_output, "reward": timestep.reward}

    def store(self, transitions):
        self.transitions += [each.fields for each in transitions if not each.is_first]

    def get_scheduled_update_count(self):
        return self.progress.env_steps

    def sample_batches(self, count):
        return self.transitions[self.progress.updates :][:count]

    def _forward_learn(self, data):
        self.rewards[data["action"]] = data["reward"]
        return {}

    def _forward_eval(self, data):
        return GreedyAgent(self.spec, self.rewards).forward(data)

    def get_weights(self):
        return {"rewards": self.rewards.copy()}

    def load_weights(self, weights):
        self.rewards = weights["rewards"].copy()

    state_dict, load_state_dict = get_weights, load_weights


main_config = {"exp_name": "run", "max_env_step": 5, "env": {"collector_env_num": 1}}
create_config = {"env": {"type": "bandit"}, "policy": {"type": "try_each_action"}}
"""


def test_a_file_with_a_whole_algorithm_trains_and_is_named_as_needed_for_loading(zoo):
    def run_with_clean_registries(*arguments):
        with mock.patch.dict(ALGORITHMS), mock.patch.dict(ENV_REGISTRY):
            return zoo(*arguments)

    Path("bandit.py").write_text(BANDIT_FILE)
    status, output = run_with_clean_registries("train", "bandit.py")
    assert (status, "python -m zoo eval run --env bandit.py" in output) == (0, True), output
    assert "Bandit: mean return 0 over 100" in run_with_clean_registries("eval", "run", "--env", "bandit.py")[1]
    status, output = run_with_clean_registries("eval", "run")
    assert (status, "--env FILE" in output) == (2, True)
