"""The default algorithm learns the optimal actions, values and dynamics."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from lzero_ext import load
from lzero_ext.algorithms.muzero.planner import Planner, Roots


def test_it_learns_to_swing_a_pendulum_up(train, tmp_path):
    """Random play scores about -1200, and hanging still -1900."""
    policy = {"random_collect_steps": 1000, "batch_size": 64, "decay_steps": 10_000, "model": {"hidden_size": 64}}
    train("Pendulum-v1", max_env_step=10_000, policy=policy)
    agent, env, total = load(tmp_path / "run"), gymnasium.make("Pendulum-v1"), 0.0
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        agent.reset()
        for _ in range(200):
            observation, reward, *_ = env.step(agent.act(observation))
            total += reward
    assert total / 10 > -300


@pytest.mark.parametrize("reanalyze_ratio", [0.0, 1.0])
def test_each_action_dimension_finds_its_own_best_value(scripted, train, tmp_path, reanalyze_ratio):
    best, actions = np.array([4, -2.6]), Box(np.float32([0, -3]), np.float32([5, -1]))
    env_id = scripted(lambda step, action: -np.abs(action - best).sum(), actions, terminate_at=1)
    train(env_id, max_env_step=2000, policy={"reanalyze_ratio": reanalyze_ratio})
    np.testing.assert_allclose(load(tmp_path / "run").act([0]), best, atol=0.3)


class SingleStateEnv(gymnasium.Env):
    """Has one state, and a reward of 1 for every step."""

    observation_space = action_space = Box(-1, 1, (1,))

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), 1.0, self.terminates, False, {}


@pytest.mark.parametrize(("terminates", "value"), [(False, 1 / (1 - 0.8)), (True, 1)])
def test_truncation_bootstraps_and_termination_does_not(register, train, terminates, value):
    env_id = register(SingleStateEnv, max_episode_steps=1, terminates=terminates)
    keys = {"discount_factor": 0.8, "target_update_theta": 0.3, "learning_rate": 0.003}
    model = train(env_id, max_env_step=2600, policy=keys).model
    latent, action = model.encode({"observation": torch.zeros(1)}), torch.zeros(1)
    assert model.value_function(model.value_function.get_input(latent, action)).item() == pytest.approx(value, rel=0.05)
    transition = model.dynamics((latent,), action)
    assert transition.reward.item() == pytest.approx(1, abs=0.1)
    assert transition.flag_logits.sigmoid().item() == pytest.approx(float(not terminates), abs=0.05)


def test_actions_and_policy_targets_come_from_the_learned_model(scripted, train):
    """Only the predicted reward changes, which no value head or policy reads."""
    policy = train(scripted(lambda step, action: 0.0))
    observations = {i: {"observation": np.float32([i])} for i in range(8)}

    def get_mean_actions(slope):
        for model in (policy.acting_model, policy.ema_model):

            def forward(state, action, dynamics=model.dynamics):
                return type(dynamics).forward(dynamics, state, action)._replace(reward=slope * action[..., 0])

            model.dynamics.forward = forward
        for owner in (policy, policy._eval_agent):  # a new planner traces new graphs
            owner.planner = Planner(owner.planner.model, owner.planner.config, policy.parts)
        return np.array([
            np.mean([decision["action"] for decision in policy.eval_mode.forward(observations).values()]),
            np.mean([decision["action"] for decision in policy.collect_mode.forward(observations).values()]),
            policy.reanalyze(Roots({"observation": np.arange(8, dtype=np.float32)[:, None]})).policy_target.mean(),
        ])  # fmt: skip

    assert (get_mean_actions(100) > get_mean_actions(-100) + 0.05).all()
