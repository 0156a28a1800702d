"""Environments that can say how a step would have gone in another context.

The observation of such an environment ends in a one-hot over its C contexts, such as the states of a reward machine.
The context decides rewards and ends, and never moves the rest of the observation.
"""

from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from lzero_ext.errors import UserError
from lzero_ext.spaces.observations import TERMINAL_RM_STATE


class Counterfactuals(NamedTuple):
    """One step, from each context."""

    next_rm_state: np.ndarray  # (C,) the next context, or TERMINAL_RM_STATE
    counterfactual_reward: np.ndarray  # (C,)
    rm_state_mask: np.ndarray  # (C,) whether that context can come with the observation that the step led to

    @classmethod
    def at_start(cls, contexts: int) -> Self:
        """Before an episode's first step."""
        return cls(np.arange(contexts), np.zeros(contexts), np.ones(contexts, bool))

    def copy(self) -> "Counterfactuals":
        return Counterfactuals(self.next_rm_state.copy(), self.counterfactual_reward.copy(), self.rm_state_mask.copy())

    def then(self, later: "Counterfactuals", weight: float = 1.0) -> "Counterfactuals":
        """Two steps as one, in which the later reward has that weight."""
        not_terminated = self.next_rm_state != TERMINAL_RM_STATE
        return Counterfactuals(
            np.where(not_terminated, later.next_rm_state[self.next_rm_state], TERMINAL_RM_STATE),
            self.counterfactual_reward + weight * not_terminated * later.counterfactual_reward[self.next_rm_state],
            later.rm_state_mask,
        )


def get_rm_state_count(simulator: gymnasium.Env) -> int:
    """Its `counterfactual_contexts`; or 0, also if an outer wrapper changes observations or rewards."""
    while not hasattr(simulator, "counterfactual_contexts"):
        if not isinstance(simulator, gymnasium.Wrapper):
            return 0
        changes = isinstance(simulator, gymnasium.ObservationWrapper | gymnasium.RewardWrapper)
        if changes or simulator.observation_space != simulator.env.observation_space:
            return 0
        simulator = simulator.env
    return simulator.counterfactual_contexts


def get_machines(env: gymnasium.Env | None) -> Any:
    """Return the `RewardMachineEnv` among the wrappers of `env`."""
    while isinstance(env, gymnasium.Wrapper):
        if hasattr(env, "create_contexts"):
            return env
        env = env.env
    raise UserError(f"{env} has no reward machines: wrap it in RewardMachineEnv, or set env.type=reward_machine")
