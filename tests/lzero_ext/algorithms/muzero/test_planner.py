"""Search over sampled continuous actions, through hand-written exact models."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from lzero_ext.algorithms.muzero.planner import ExplorationParams, Planner, Roots
from lzero_ext.models.dynamics import Dynamics, DynamicsOutput


def create_roots(observations):
    return Roots({"observation": np.float32(observations)})


@pytest.fixture
def create_planner(create_policy):
    """For a point that each action moves along a line. The policy and the values are zero: only the search can help."""

    def create_planner(reward_function, sample_count, simulation_count, name="sampled_gumbel_muzero", **keys):
        class LineDynamics(Dynamics):
            def forward(self, state, action):
                reward = reward_function(state[0][..., 0], action[..., 0])
                return DynamicsOutput((state[0] + action,), reward, torch.full_like(action, 30))

        keys |= {"num_simulations": simulation_count, "max_num_considered_actions": sample_count}
        keys["model"] = {"num_of_sampled_actions": sample_count, "latent_state_dim": 2}
        policy = create_policy(name, Box(-1, 1, (1,)), eval_sigma=0.6, c_scale=1.0, **keys)
        model = policy.acting_model
        model.dynamics, model.distribution.embed = LineDynamics(model.dynamics.spec), lambda action: action
        model.encode = lambda observation: observation["observation"].expand(-1, 2)
        for parameter in model.policy_head.parameters():
            parameter.zero_()
        return Planner(model, policy.settings, policy.parts)

    return create_planner


def test_the_action_is_near_the_true_optimum(create_planner):
    starts = np.linspace(-0.8, 0.8, 9)[:, None]
    actions = create_planner(lambda x, a: -(x + a).abs(), 65, 65).act(create_roots(starts))
    np.testing.assert_allclose(actions, -starts, atol=0.08)


def test_deeper_search_accepts_a_cost_for_a_later_reward(create_planner):
    """Moving right has an immediate cost, and a position on the right is rewarded from the next step on."""
    reward_function, roots = lambda x, a: 2 * x - a, create_roots([[0]])
    assert create_planner(reward_function, 5, 5).act(roots) < -0.3
    assert create_planner(reward_function, 5, 60).act(roots) > 0.3


def test_exploration_varies_within_bounds_and_acting_is_deterministic(create_planner):
    planner, roots = create_planner(lambda x, a: a, 5, 5), create_roots(np.zeros((50, 1)))
    actions = planner.search(roots, 5, ExplorationParams(np.random.default_rng(0), 1.0, (0.3, 0.25))).selected_action
    assert len(np.unique(actions)) > 10
    assert np.abs(actions).max() == 1
    assert len(np.unique(planner.act(roots))) == 1


def test_puct_over_samples_also_moves_towards_the_optimum(create_planner):
    actions = create_planner(lambda x, a: -(x + a).abs(), 9, 100, "sampled_muzero").act(create_roots([[-0.8], [0.8]]))
    assert actions[0] > 0.3 > -0.3 > actions[1]


@pytest.mark.parametrize("name", ["gumbel_muzero", "stochastic_muzero"])
def test_q_values_of_thousands_of_actions_match_those_computed_singly(name, create_policy):
    torch.manual_seed(0)
    policy = create_policy(name, Discrete(5_000), 2, model={"hidden_size": 8, "latent_state_dim": 4})
    model, observation = policy.acting_model, torch.randn(3, 2)
    for parameter in model.value_function.heads.parameters():
        parameter.normal_()
    _, output = policy.planner._run_search(create_roots(observation.numpy()), 2)
    latent = model.encode({"observation": observation})
    for action in (0, 77, 4_999):
        expected = model.value_function(model.value_function.get_input(latent, torch.full([3], action)))
        np.testing.assert_allclose(output.tree.prior_q[:, 0, action], expected, atol=1e-5)


@pytest.mark.parametrize(("depth", "value"), [(1, 1), (3, 1.75)])
def test_a_search_stops_at_max_search_depth(depth, value, create_planner):
    """Every reward is 1, and every predicted value is 0."""
    planner = create_planner(lambda x, a: torch.ones_like(a), 2, 2_000, max_search_depth=depth, discount_factor=0.5)
    assert planner.search(create_roots([[0]]), 2_000).value == pytest.approx([value], abs=0.02)
