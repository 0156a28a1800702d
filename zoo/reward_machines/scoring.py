"""The paper's score on the grids: an episode's return per step, relative to the optimal policy's."""

from collections.abc import Sequence

import gymnasium
import numpy as np

from lzero_ext.envs.counterfactuals import get_machines
from zoo.reward_machines.envs.grid import Grid

TOLERANCE = 1e-12


def get_normalizers(env: gymnasium.Env, gamma: float = 0.9, epsilon: float = 0.1, limit: int = 1_000) -> np.ndarray:
    """Return, per task, the expected return per step of the epsilon-greedy optimal policy.

    It is computed exactly, without sampling. Ties go to the highest action.
    """
    tables, grid = get_machines(env).tables, env.unwrapped
    assert isinstance(grid, Grid)
    moves = [tables.transitions[letter] for letter in grid.letters.ravel().tolist()]
    # A product state is a (cell, machine state) pair. One more index is the absorbing state.
    state = np.array([transitions.target for transitions in moves])[grid.moves].swapaxes(1, 2)
    reward = np.array([transitions.constant for transitions in moves])[grid.moves].swapaxes(1, 2).reshape(-1, 4)
    end = len(reward)
    next_state = np.where(state < 0, end, grid.moves[:, None] * tables.size + state).reshape(-1, 4)

    value, before = np.zeros(end + 1), np.ones(end + 1)
    while not np.allclose(value, before, rtol=TOLERANCE, atol=0):
        action_values = reward + gamma * value[next_state]
        before, value = value, np.append(action_values.max(1), 0)
    action_probabilities = epsilon / 4 + (1 - epsilon) * (np.arange(4) == 3 - action_values[:, ::-1].argmax(1)[:, None])

    def get_expected_score(start: int) -> float:
        probability, weighted_return = np.zeros((2, end + 1))  # the return so far, weighted by probability
        probability[start], score = 1, 0.0
        for length in range(1, limit + 1):
            active = np.flatnonzero(probability[:end] > TOLERANCE)
            next_return = weighted_return[active, None] + probability[active, None] * reward[active]
            probability, weighted_return = (
                np.bincount(next_state[active].ravel(), (action_probabilities[active] * weight).ravel(), end + 1)
                for weight in (probability[active, None], next_return)
            )
            score += weighted_return[end] / length
            if not active.size:
                break
        return score + weighted_return[:end].sum() / limit

    return np.array([get_expected_score(grid.start * tables.size + initial) for initial in tables.initial])


def get_learning_curve(
    episodes: Sequence[tuple[int, float, int]], normalizers: np.ndarray, window: int, steps: np.ndarray
) -> np.ndarray:
    """Return, at each of `steps`, the mean score of the last `window` `episodes`: (task, unshaped return, length)."""
    task, total, length = map(np.array, zip(*episodes, strict=True))
    sums = np.cumsum([0, *(total / length / normalizers[task])])
    ended = np.searchsorted(length.cumsum(), steps, "right")
    first = np.maximum(ended - window, 0)
    return (sums[ended] - sums[first]) / np.maximum(ended - first, 1)
