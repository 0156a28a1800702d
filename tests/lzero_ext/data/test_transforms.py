"""Counterfactual relabeling and the count bonus, against hand-computed values."""

import numpy as np
import pytest

from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.data.transforms import CountBonus, declare_counterfactual_fields, relabel_counterfactual
from lzero_ext.envs.counterfactuals import Counterfactuals

FIRST = Counterfactuals(np.array([1, 0, -1]), np.array([1.0, 2, 3]), np.array([True, True, False]))
SECOND = Counterfactuals(np.array([2, -1, 2]), np.array([10.0, 20, 30]), np.array([False, False, True]))


def test_a_stored_episode_is_relabeled_from_every_reachable_reward_machine_state():
    buffer = ReplayBuffer(9, {"observation": Field((4,)), **declare_counterfactual_fields(3)}, {})
    steps = [([7, 1, 0, 0], Counterfactuals.at_start(3)), ([8, 0, 1, 0], FIRST), ([9, 0, 0, 0], SECOND)]
    for index, (observation, counterfactuals) in enumerate(steps):
        buffer.add(Transition(0, {"observation": observation, **counterfactuals._asdict()}, index == 0))

    def relabel(indices, length):
        sequence = buffer.get_sequence_indices(indices, length, length)
        return relabel_counterfactual(buffer, sequence, 1, np.random.default_rng(0))

    batch = relabel(np.zeros(300, int), 3)
    start_states = batch.observation[0, :, 1:].argmax(1)
    assert np.bincount(start_states) == pytest.approx([100] * 3, abs=25)
    for state, rewards, terminated, last_observation in (
        (0, [1, 20], [False, True], [9, 0, 0, 0]),
        (1, [2, 10], [False, False], [9, 0, 0, 1]),
        (2, [3], [True], [8, 0, 0, 0]),
    ):
        b, length = start_states.tolist().index(state), len(rewards)
        assert batch.is_valid[:, b].tolist() == [True] * length + [False] * (3 - length)
        assert (batch.reward[:length, b].tolist(), batch.terminated[:length, b].tolist()) == (rewards, terminated)
        assert batch.observation[length, b].tolist() == last_observation
    assert set(relabel(np.ones(50, int), 1).observation[0, :, 1:].argmax(1)) == {0, 1}


def test_a_repeated_action_is_one_step():
    next_state, reward, mask = FIRST.then(SECOND, 0.5)
    assert (next_state.tolist(), reward.tolist(), mask.tolist()) == ([-1, 2, -1], [11, 7, 3], [False, False, True])


def test_the_count_bonus_counts_only_rows_that_are_not_overwritten():
    bonus = CountBonus(capacity=4, scale=6)
    for insertion, feature in enumerate([5, 5, 1, 1, 1]):
        bonus.update_counts(insertion % 4, CountBonus.get_bucket(np.float32([feature])))
    assert bonus.get_bonus(np.arange(4)).tolist() == [2, 6, 2, 2]
