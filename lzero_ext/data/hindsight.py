"""Hindsight relabeling (Andrychowicz et al., 2017): a sequence is replayed with a goal that its episode reached later.

Shapes: B sequences of U steps, F stacked frames, O numbers in a flattened observation, G in a flattened goal.
"""

from typing import Any

import gymnasium
import numpy as np

from lzero_ext.data.replay_buffer import NO_INDEX, ReplayBuffer
from lzero_ext.data.transforms import RelabeledSequences
from lzero_ext.errors import UserError
from lzero_ext.spaces.observations import ObservationSpec
from lzero_ext.utils.jit import jit

GOAL_KEYS = ("achieved_goal", "desired_goal")
MAX_GOAL_DISTANCE = 1_000  # in steps; it bounds the cost of a sample in a long episode


class Goals:
    """The goals in an environment's flattened observations, and its rewards and terminations for any goal."""

    def __init__(self, env: gymnasium.Env, reward_floor: float = -np.inf) -> None:
        """Raise `UserError` unless `env` is a goal environment. Its functions must still work after it is closed."""
        spec = ObservationSpec.of(env.observation_space)
        parts = dict(spec.parts)
        if not (parts.keys() >= set(GOAL_KEYS) and env.has_wrapper_attr("compute_reward")):
            raise UserError(
                "policy.use_hindsight needs Dict observations with achieved_goal and desired_goal, and the method "
                "compute_reward(achieved_goal, desired_goal, info)"
            )
        self._spec, desired_spec = (parts[key] for key in GOAL_KEYS)
        if self._spec.parts or self._spec.model_dump() != desired_spec.model_dump():
            raise UserError(
                "policy.use_hindsight needs achieved_goal and desired_goal in spaces of one shape, not Dict or Tuple"
            )
        self.achieved, self.desired = map(spec.get_columns, GOAL_KEYS)
        self._dtype, self._reward_floor = env.observation_space["achieved_goal"].dtype, reward_floor  # type: ignore[index]
        names = ("compute_reward", "compute_terminated")
        self._functions = {name: env.get_wrapper_attr(name) for name in names if env.has_wrapper_attr(name)}

    def compute_rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return the rewards (...) of steps that end at the goals `achieved` (..., G), for the goals `desired`."""
        return np.maximum(self._call("compute_reward", achieved, desired), self._reward_floor).astype(np.float32)

    def compute_terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return whether the goals alone end the episode (...)."""
        if "compute_terminated" not in self._functions:
            return np.zeros(achieved.shape[:-1], bool)
        return self._call("compute_terminated", achieved, desired).astype(bool)

    def check_rewards(self, observations: np.ndarray, rewards: np.ndarray) -> None:
        """Raise `UserError` unless `compute_reward` gives `rewards` (N,) at the next `observations` (N, O)."""
        goals = observations[:, self.achieved], observations[:, self.desired]
        try:
            computed, _ = self.compute_rewards(*goals), self.compute_terminations(*goals)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"policy.use_hindsight calls {' and '.join(self._functions)} with two goals and an empty info, "
                f"and expects one value: got {error!r}"
            ) from None
        if (is_wrong := ~np.isclose(computed, rewards, rtol=1e-3, atol=1e-4)).any():
            raise UserError(
                f"policy.use_hindsight needs rewards that depend on the goals alone: a step returned "
                f"{rewards[is_wrong][0]:g}, and compute_reward gives {computed[is_wrong][0]:g} for its observation"
            )

    def _call(self, name: str, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Call it for one step at a time, as the environment does: many environments' functions take no batch."""
        function, pairs = self._functions[name], zip(self._decode(achieved), self._decode(desired), strict=True)
        return np.reshape([function(*pair, {}) for pair in pairs], achieved.shape[:-1])

    def _decode(self, goals: np.ndarray) -> np.ndarray:
        """Return `goals` (..., G) as a batch in the environment's own space."""
        spec, rows = self._spec, goals.reshape(-1, goals.shape[-1])
        if spec.counts:
            one_hots = np.split(rows, np.cumsum(spec.counts)[:-1], 1)
            rows = np.stack([one_hot.argmax(1) for one_hot in one_hots], 1) + spec.starts
        return rows.reshape(len(rows), *spec.shape).astype(self._dtype)


def relabel_hindsight(
    buffer: ReplayBuffer, keys: list[str], sequence: np.ndarray, goals: Goals, ratio: float, rng: np.random.Generator
) -> RelabeledSequences:
    """Give a fraction `ratio` of the sequences of rows (U + 1, B) a goal that is uniform over their episode's future.

    `keys` are the fields of the observation. The relabeled observation is (U + 1, B, F, O).
    """
    frames: Any = np.concatenate(
        [buffer.get_stacked(key, sequence).reshape(*sequence.shape, buffer.frame_count, -1) for key in keys], -1
    )
    reward, terminated = buffer["reward"][sequence[:-1]], buffer["terminated"][sequence[:-1]]
    if len(selected := np.flatnonzero(rng.random(sequence.shape[1]) < ratio)):
        future_rows = _select_future_rows(buffer.next_index, sequence[0, selected], rng.random(len(selected)))
        new_goal = np.hstack([buffer[key][future_rows] for key in keys])[:, goals.achieved]
        reached = frames[1:, selected, -1]
        achieved, desired = reached[..., goals.achieved], reached[..., goals.desired]
        new_goals = np.broadcast_to(new_goal, desired.shape)
        is_other_end = terminated[:, selected]  # a termination that the real goal did not cause
        is_other_end[is_other_end.copy()] = ~goals.compute_terminations(achieved[is_other_end], desired[is_other_end])
        terminated[:, selected] = is_other_end | goals.compute_terminations(achieved, new_goals)
        reward[:, selected] = goals.compute_rewards(achieved, new_goals)
        frames[:, selected, :, goals.desired] = new_goal[:, None]
    has_ended = terminated.cumsum(0) > terminated
    return RelabeledSequences(frames, reward, terminated, (sequence[:-1] != sequence[1:]) & ~has_ended)


@jit
def _select_future_rows(next_index: np.ndarray, rows: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return for each of `rows` the one that is `fractions` of the way through the later rows of its episode."""
    selected, later_rows = np.empty_like(rows), np.empty(MAX_GOAL_DISTANCE, np.int64)
    for i, row in enumerate(rows):
        count = 0
        while count < MAX_GOAL_DISTANCE and next_index[row] != NO_INDEX:
            row = later_rows[count] = next_index[row]
            count += 1
        selected[i] = later_rows[int(fractions[i] * count)]
    return selected
