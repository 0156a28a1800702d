import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from torch.utils._pytree import tree_map_only

from lzero_ext.algorithms.muzero.targets import (
    build_train_batch,
    compute_lambda_returns,
    compute_targets,
    normalize_policy_weights,
    sample_sequences,
)
from lzero_ext.models.value import StateValue


@pytest.mark.parametrize(
    ("td_lambda", "expected"), [(0.0, [6, 12, 23]), (1.0, [7.75, 13.5, 23]), (0.5, [6.6875, 12.75, 23])]
)
def test_lambda_returns_match_hand_computed_values(td_lambda, expected):
    reward, next_value = torch.tensor([[1.0], [2], [3]]), torch.tensor([[10.0], [20], [40]])
    returns = compute_lambda_returns(reward, torch.full((3, 1), 0.5), next_value, torch.ones(3, 1), td_lambda)
    assert returns.ravel().tolist() == expected


def test_policy_targets_are_weighted_by_their_q_range_at_any_scale():
    for scale in (1e-4, 1e5):
        assert normalize_policy_weights(scale * np.array([0.0, 1, 3])).tolist() == pytest.approx([0, 0.25, 0.75])
    assert normalize_policy_weights(np.array([1.0] + [0] * 9))[0] == 0.5  # ten times the mean, capped at five times
    assert normalize_policy_weights(np.zeros(3)).tolist() == [0, 0, 0]


@pytest.fixture
def get_targets(create_policy, store_episode):
    """Return the batch and the targets of one stored episode, whose observations are also their own values."""

    def get_targets(rewards, values, terminated=False, players=None, env_step=0, search_values=None, **keys):
        keys = {"discount_factor": 0.5, "model": {"latent_state_dim": 2}, **keys}
        has_dynamics = keys.pop("has_dynamics", True)
        policy = create_policy("gumbel_muzero", Discrete(1), to_play=players[0] if players else -1, **keys)
        policy.progress.env_steps, config, model = env_step, policy.settings, policy.target_model
        if not has_dynamics:  # as in AlphaZero
            model.dynamics, model.value_function = None, StateValue(2, model.distribution, None, config.model)
        model.encode = lambda observation: observation["observation"].expand(-1, -1, 2)
        model.value_function.get_min_value = lambda value_input: value_input[..., 0]
        store_episode(policy, [0, *values], rewards, terminated, players)
        store_episode(policy, [999, 999], [999], False)  # no target may read the next episode
        sequences = sample_sequences(policy.replay_buffer, ["observation"], np.array([0]), 4, config.td_steps)
        sequences = sequences._replace(bootstrap_value=search_values)
        batch = build_train_batch(sequences, model, policy.spec.players, policy.schedule, np.random.default_rng(0))
        batch = tree_map_only(np.ndarray, torch.as_tensor, batch)
        return batch, compute_targets(batch, model, config)

    return get_targets


@pytest.mark.parametrize("keys", [{"td_lambda": 1.0}, {"td_steps": 2}, {"td_steps": 50}])
@pytest.mark.parametrize(("terminated", "expected"), [(False, [1 + 0.5 * 12, 2 + 0.5 * 20]), (True, [1 + 0.5 * 2, 2])])
def test_only_a_truncated_episode_bootstraps_from_its_last_observation(terminated, expected, keys, get_targets):
    batch, targets = get_targets([1, 2], [10, 20], terminated, **keys)
    assert targets.value[:2].ravel().tolist() == expected
    assert batch.loss_weight.ravel().tolist() == [0.5, 0.5, 0, 0]
    assert batch.flags[1].item() == (not terminated)


def test_a_return_sums_td_steps_rewards_even_past_its_unroll(get_targets):
    _, targets = get_targets([1, 2, 4, 8, 16, 32], [10, 20, 30, 40, 50, 60], td_steps=3)
    assert targets.value.ravel().tolist() == [3 + 30 / 8, 6 + 40 / 8, 12 + 50 / 8, 24 + 60 / 8]


def test_a_recent_search_value_replaces_the_target_networks(get_targets):
    search_values = np.array([[100], [np.nan], [np.nan], [np.nan]])
    _, targets = get_targets([1, 2, 4], [10, 20, 30], td_steps=2, search_values=search_values)
    assert targets.value[:2].ravel().tolist() == [27, 11.5]


@pytest.mark.parametrize("keys", [{"td_lambda": 1.0}, {"td_steps": 9}, {"td_steps": 1_000, "has_dynamics": False}])
@pytest.mark.parametrize(("players", "signs"), [([1, 2, 1, 2, 1], [-1, 1, -1, 1]), ([1, 2, 2, 1, 2], [1, -1, -1, 1])])
def test_a_won_game_is_good_on_the_winners_turns_and_bad_on_the_losers(players, signs, keys, get_targets):
    _, targets = get_targets([0, 0, 0, 1], [5, 5, 5, 5], True, players, discount_factor=1.0, **keys)
    assert targets.value.ravel().tolist() == signs


@pytest.mark.parametrize(("env_step", "penalty"), [(0, 10), (50_000, 32.5), (100_000, 100), (900_000, 100)])
def test_the_initial_reward_floor_decays(env_step, penalty, get_targets):
    _, targets = get_targets([-100], [0], True, env_step=env_step, initial_reward_floor=-10)
    assert targets.value[0].item() == targets.dynamics.reward[0].item() == -penalty
