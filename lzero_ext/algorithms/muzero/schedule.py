"""The settings that change with training progress, and exploration in collection."""

import dataclasses
import math

import numpy as np

from lzero_ext.algorithms.base import Progress, RunSettings
from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.algorithms.muzero.planner import SearchOutput
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.spaces.validation import is_action_legal
from lzero_ext.utils.serialization import State

HORIZON_DECAY_FRACTION = 0.3  # EfficientZero's: a return loses one reward per this fraction of training that it ages
PRETRAIN_UPDATES = 2_000
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


@dataclasses.dataclass
class Schedule:
    config: MuZeroConfig
    progress: Progress
    run: RunSettings = dataclasses.field(default_factory=RunSettings)

    def __post_init__(self) -> None:
        # The updates that no collected step schedules. Offline, these are all, and the collector raises their number.
        self.dataset_update_count = (
            self._pretrain_update_count if self.run.has_dataset and not self.run.is_offline else 0
        )

    @property
    def is_warming_up(self) -> bool:
        """Whether the actions are still all random. A dataset takes the place of those."""
        config, progress = self.config, self.progress
        return not self.run.has_dataset and (
            progress.env_steps < config.random_collect_steps or progress.episodes < config.random_collect_episode_num
        )

    @property
    def scheduled_update_count(self) -> int:
        config = self.config
        if self.is_warming_up:
            return 0
        if config.update_per_collect is not None:
            return self.dataset_update_count + self.progress.episodes * config.update_per_collect // config.n_episode
        return self.dataset_update_count + int(self._learning_step_count * config.replay_ratio)

    @property
    def updates_per_step(self) -> float:
        """The mean so far, for the steps that were collected since learning started."""
        return max(0, self.progress.updates - self.dataset_update_count) / max(1, self._learning_step_count)

    @property
    def dataset_imitation_weight(self) -> float:
        """Online, it falls to zero, so that the agent can surpass its demonstrations."""
        return self.config.dataset_imitation_weight * (1 if self.run.is_offline else 1 - self._decay_fraction)

    @property
    def std(self) -> float:
        return self.config.initial_sigma + (self.config.final_sigma - self.config.initial_sigma) * self._decay_fraction

    @property
    def epsilon(self) -> float:
        """The fraction of actions that are random."""
        eps = self.config.eps
        if self.is_warming_up or not eps.eps_greedy_exploration_in_collect:
            return float(self.is_warming_up)
        elapsed = self.progress.env_steps / eps.decay
        return eps.end + (eps.start - eps.end) * (max(0.0, 1 - elapsed) if eps.type == "linear" else math.exp(-elapsed))

    @property
    def temperature(self) -> float:
        if not self.config.manual_temperature_decay:
            return self.config.fixed_temperature_value
        elapsed = self.progress.updates / self.config.threshold_training_steps_for_final_temperature
        return 1.0 if elapsed < 0.5 else 0.5 if elapsed < 0.75 else 0.25

    def get_learning_rate(self, update_count: int) -> float:
        config, floor = self.config, self.config.final_learning_rate_share
        threshold = config.threshold_training_steps_for_final_lr
        elapsed = self._decay_fraction if threshold is None else min(1.0, update_count / threshold)
        if config.lr_schedule == "cosine":
            return config.learning_rate * (floor + (1 - floor) * (1 + math.cos(math.pi * elapsed)) / 2)
        return config.learning_rate * (0.1 ** int(2 * elapsed) if config.lr_schedule == "piecewise" else 1)

    def clip_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Apply what remains of `initial_reward_floor`."""
        if (floor := self.config.initial_reward_floor) is None:
            return rewards
        return rewards + (1 - self._decay_fraction**2) * np.maximum(floor - rewards, 0)

    def get_corrected_horizon(self, age: np.ndarray) -> np.ndarray:
        """Return the number of rewards in the return of a transition that is `age` insertions old."""
        if self.run.is_offline:  # all of the data is another policy's
            return np.ones_like(age)
        elapsed = age * self.config.action_repeat / (HORIZON_DECAY_FRACTION * self.config.decay_steps)
        return np.maximum(1, self.config.td_steps - elapsed.astype(int))

    @property
    def _pretrain_update_count(self) -> int:
        if self.config.pretrain_updates is not None:
            return self.config.pretrain_updates
        budget = min(self.run.max_env_step * self.config.replay_ratio, self.run.max_train_iter or math.inf)
        return min(PRETRAIN_UPDATES, int(budget / 2))

    @property
    def _learning_step_count(self) -> int:
        return self.progress.env_steps - (0 if self.run.has_dataset else self.config.random_collect_steps)

    @property
    def _decay_fraction(self) -> float:
        if self.run.is_offline and self.run.max_train_iter:
            return min(1.0, self.progress.updates / self.run.max_train_iter)
        return min(1.0, self.progress.env_steps / self.config.decay_steps)


class Explorer:
    """Each environment has an exploration level, which scales its action noise and its repeats of random actions."""

    def __init__(self, actions: ActionSpec, config: MuZeroConfig, rng: np.random.Generator) -> None:
        self._actions, self._config, self._rng = actions, config, rng
        self._repeats: dict[int, tuple[np.ndarray, int]] = {}  # by env id: a random action, and its remaining decisions

    def select_exploration_actions(self, output: SearchOutput, env_ids: list[int]) -> np.ndarray:
        """Return `output.selected_action` if discrete; otherwise interpolate to it from `output.mean_action` (B, A)."""
        if output.selected_action.ndim == 1:
            return output.selected_action.copy()
        noise_scale = self._config.exploration_reach * get_exploration_levels(env_ids)
        return (output.mean_action + noise_scale[:, None] * (output.selected_action - output.mean_action)).clip(-1, 1)

    def sample_random_actions(
        self, env_ids: list[int], action_mask: np.ndarray | None, epsilon: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return random actions, and which environments take theirs so that a fraction `epsilon` of all actions is."""
        rng, count = self._rng, len(env_ids)
        actions = self._actions.random(rng, action_mask, (count,))
        if epsilon == 1 and self._config.longest_random_hold == 1:
            return actions, np.ones(count, bool)

        mean_length = float(self._config.longest_random_hold) ** get_exploration_levels(env_ids)
        is_random = rng.random(count) < epsilon / (epsilon + mean_length * (1 - epsilon))
        lengths = rng.geometric(1 / mean_length)
        for row, env_id in enumerate(env_ids):
            action, remaining = self._repeats.get(env_id, (actions[row], 0))
            if remaining and (action_mask is None or is_action_legal(action, action_mask[row])):
                actions[row], lengths[row], is_random[row] = action, remaining, True
            self._repeats[env_id] = actions[row].copy(), lengths[row] - 1 if is_random[row] else 0
        return actions, is_random

    def state_dict(self) -> State:
        items = self._repeats.items()
        return {str(i): {"action": np.array(action), "remaining": int(remaining)} for i, (action, remaining) in items}

    def load_state_dict(self, state: State) -> None:
        self._repeats = {int(i): (repeat["action"], repeat["remaining"]) for i, repeat in state.items()}


def get_exploration_levels(env_ids: list[int]) -> np.ndarray:
    """Return one fixed value in [0, 1) per environment, from a low-discrepancy sequence."""
    return (np.array(env_ids, np.float32) + 1) * GOLDEN_RATIO % 1
