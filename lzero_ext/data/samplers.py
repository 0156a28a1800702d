"""Prioritized replay (Schaul et al., 2016) on a sum tree: sampling and updating cost O(log capacity)."""

import numpy as np

from lzero_ext.utils.jit import jit
from lzero_ext.utils.serialization import State


class PrioritizedSampler:
    def __init__(self, capacity: int, alpha: float, beta: float) -> None:
        self._alpha, self._beta = alpha, beta
        self._first_leaf = 1 << (capacity - 1).bit_length()
        self._sums = np.zeros(2 * self._first_leaf)  # node n holds the sum of nodes 2n and 2n + 1
        self._max_priority = 1.0  # of the last update; new transitions get it

    def add(self, index: int, previous_index: int | None) -> None:
        """Row `index` holds a new observation, which an action at row `previous_index` led to."""
        if previous_index is not None:
            _set_priority(self._sums, self._first_leaf + previous_index, self._max_priority)
        _set_priority(self._sums, self._first_leaf + index, 0.0)

    def update_priorities(self, indices: np.ndarray, td_errors: np.ndarray) -> None:
        priorities = (td_errors.astype(np.float64) + 1e-3) ** self._alpha
        self._max_priority = priorities.max() if len(indices) else self._max_priority
        _set_priorities(self._sums, self._first_leaf + indices, priorities)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return _find_leaves(self._sums, self._sums[1] * rng.random(count)) - self._first_leaf

    def get_importance_weights(self, indices: np.ndarray) -> np.ndarray:
        """Return weights with a mean of 1."""
        weights = self._sums[self._first_leaf + indices] ** -self._beta
        return weights / weights.mean()

    def state_dict(self, row_count: int) -> State:
        return {"max_priority": float(self._max_priority), "priorities": self._sums[self._first_leaf :][:row_count]}

    def load_state_dict(self, state: State) -> None:
        priorities, self._max_priority = state["priorities"][: self._first_leaf], float(state["max_priority"])
        _set_priorities(self._sums, self._first_leaf + np.arange(len(priorities)), priorities)


@jit
def _set_priority(sums: np.ndarray, node: int, priority: float) -> None:
    sums[node] = priority
    while node > 1:
        node //= 2
        sums[node] = sums[2 * node] + sums[2 * node + 1]


@jit
def _set_priorities(sums: np.ndarray, nodes: np.ndarray, priorities: np.ndarray) -> None:
    for i in range(len(nodes)):
        _set_priority(sums, nodes[i], priorities[i])


@jit
def _find_leaves(sums: np.ndarray, prefix_sums: np.ndarray) -> np.ndarray:
    leaves = np.empty(len(prefix_sums), np.int64)
    for i, remainder in enumerate(prefix_sums):
        node = 1
        while 2 * node < len(sums):
            node *= 2
            if remainder >= sums[node] and sums[node + 1] > 0:  # rounding must not lead to an empty leaf
                remainder -= sums[node]
                node += 1
        leaves[i] = node
    return leaves
