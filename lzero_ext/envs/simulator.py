"""The simulator that AlphaZero's search steps. Shapes: N states, K actions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class SimulatorStep(NamedTuple):
    state: np.ndarray  # (N, ...) opaque to the search; its dtype may be `object`
    to_play: np.ndarray  # (N,) a value changes sign where this differs from the previous state's
    action_mask: np.ndarray  # (N, K) the legal actions; K is 0 unless they are discrete
    reward: np.ndarray  # (N,) of the step that led here, for the player who moved
    terminated: np.ndarray  # (N,)
    truncated: np.ndarray | None = None  # (N,) the state has a value, but cannot be stepped
    is_random: np.ndarray | None = None  # (N,) the step depended on its quantile; None if no step ever does
    # For each state, the probabilities of the outcomes that consecutive ranges of quantiles select; empty if unknown.
    outcome_probabilities: Sequence[Sequence[float]] = ()


class Symmetry(NamedTuple):
    """A permutation that leaves the dynamics unchanged: the source index of each entry of the transformed state."""

    observation: np.ndarray  # (O,)
    action: np.ndarray  # (K,)


class Simulator(Protocol):
    """The true dynamics of a task for one player, or of a zero-sum game for two. No method modifies a state."""

    def get_states(
        self, observation: Mapping[str, np.ndarray], obs_dicts: Sequence[Mapping[str, Any]] = ()
    ) -> SimulatorStep:
        """Return the states of flattened observations (N, O). `obs_dicts` is empty for those from a replay buffer."""

    def step(self, states: np.ndarray, actions: np.ndarray, quantiles: np.ndarray) -> SimulatorStep:
        """Apply one legal action (N, ...) to each state. `quantiles` (N,) in [0, 1) determine any random outcomes."""

    def observe(self, states: np.ndarray) -> Mapping[str, np.ndarray]:
        """Return flattened observations (N, O), from the view of the player to move."""

    def get_symmetries(self) -> list[Symmetry]:
        """Return all symmetries, including the identity."""
