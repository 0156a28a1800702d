"""Sampling sequences for updates: reanalysis with the current weights, and the optional data transforms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lzero_ext.algorithms.muzero.planner import Roots, SearchOutput
from lzero_ext.algorithms.muzero.schedule import Schedule
from lzero_ext.algorithms.muzero.spec import MuZeroSpec
from lzero_ext.algorithms.muzero.targets import SequenceBatch, sample_sequences
from lzero_ext.data.hindsight import Goals, relabel_hindsight
from lzero_ext.data.replay_buffer import ReplayBuffer
from lzero_ext.data.transforms import CountBonus, relabel_counterfactual, shift_images
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.simulator import Symmetry
from lzero_ext.models.world_model import WorldModel

SEARCH_CHUNK_SIZE = 1024  # bounds the memory of one batched search
BACKWARD_SEGMENT_LENGTH = 16  # ReZero goes backwards through segments of episodes in parallel, to keep batches large
MAX_SEARCH_VALUE_AGE = 50  # updates for which a search value is preferred to the target network's
GOAL_CHECK_STEPS = 20
NEVER_REANALYZED = np.iinfo(np.int32).min


def split_into_chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + SEARCH_CHUNK_SIZE] for start in range(0, len(rows), SEARCH_CHUNK_SIZE)]


def create_goals(env: GymnasiumEnv) -> Goals:
    """Return the goals of `env`, once a few random steps have confirmed its rewards, or raise `UserError`."""
    assert env.gym_env is not None
    goals, steps = Goals(env.gym_env, env.reward_space.low.item()), list[Any]()
    env.seed(0)
    for _ in range(GOAL_CHECK_STEPS):
        if not steps or steps[-1].done:
            env.reset()
        steps.append(env.step(env.random_action()))
    goals.check_rewards(
        np.array([step.obs["observation"] for step in steps]), np.ravel([step.reward for step in steps])
    )
    return goals


class SequenceSampler:
    def __init__(
        self,
        buffer: ReplayBuffer,
        spec: MuZeroSpec,
        schedule: Schedule,
        search: Callable[[Roots], SearchOutput],
        model: WorldModel,
        rng: np.random.Generator,
        symmetries: Sequence[Symmetry] = (),
        goals: Goals | None = None,
    ) -> None:
        """`search` reanalyzes with `model`. With `goals`, sequences are relabeled in hindsight."""
        self._buffer, self._spec, self._schedule, self._search, self._model = buffer, spec, schedule, search, model
        self._config, self._keys, self._symmetries = schedule.config, list(spec.observation_fields), symmetries
        self._is_corrected, self._goals = spec.parts.uses_off_policy_correction, goals
        self.rng, self.buffer_reanalysis_count = rng, 0
        bonus = self._config.exploration_bonus
        self.count_bonus = CountBonus(buffer.capacity, bonus) if bonus else None
        self.prefetched_rows = np.zeros(0, int)  # that a remote worker has reanalyzed, and no batch has used yet

    def sample(self, batch_count: int) -> list[SequenceBatch]:
        """Return batches whose first `reanalyzed_count` sequences start at a row that was just reanalyzed."""
        config = self._config
        due_count = int(self._schedule.progress.episodes * config.buffer_reanalyze_freq / config.n_episode)
        if due_count > self.buffer_reanalysis_count:
            self.buffer_reanalysis_count = due_count
            self.reanalyze_buffer()
        rows = self._buffer.sample(batch_count * config.batch_size, self.rng).reshape(batch_count, -1)
        if config.use_counterfactuals or self._goals:
            batches = self._reanalyze_relabeled([self._read_relabeled(each) for each in rows])
        else:
            reanalyzed = rows[:, : config.reanalyzed_count]
            prefetched, self.prefetched_rows = np.split(self.prefetched_rows, [reanalyzed.size])
            reanalyzed.flat[: len(prefetched)] = prefetched
            self.reanalyze(self.include_bootstrap_rows(reanalyzed.ravel()[len(prefetched) :]))
            batches = [self._read(each, index) for index, each in enumerate(rows)]
        return [self._add_bonus(self._augment(self._imitate(batch))) for batch in batches]

    def reanalyze(self, rows: np.ndarray, reuse: bool = False) -> None:
        """With `reuse`, an action whose next observation was reanalyzed at this same update keeps that return."""
        for chunk in split_into_chunks(rows):
            self.store_search(chunk, self._search(self.get_roots(chunk, *(self._get_returns(chunk) if reuse else ()))))

    def reanalyze_buffer(self) -> None:
        """ReZero's pass over the whole buffer (Xuan et al., 2024)."""
        rows = self._buffer.get_transition_indices()
        rows = rows[: math.ceil(self._config.reanalyze_partition * len(rows))]
        if not (self._config.reuse_search and self._spec.actions.is_discrete):  # new samples never include the action
            return self.reanalyze(rows)
        offsets = self._buffer["step"][rows] % BACKWARD_SEGMENT_LENGTH
        for offset in reversed(range(BACKWARD_SEGMENT_LENGTH)):
            self.reanalyze(rows[offsets == offset], reuse=True)

    def get_roots(self, rows: np.ndarray, *cached: Any) -> Roots:
        observation = {key: self._buffer.get_stacked(key, rows) for key in self._keys}
        return Roots(observation, self._buffer["action_mask"][rows], *cached)

    def store_search(self, rows: np.ndarray, output: SearchOutput) -> None:
        buffer = self._buffer
        buffer["policy_target"][rows], buffer["policy_weight"][rows] = output.policy_target, output.policy_weight
        buffer["search_value"][rows], buffer["reanalyzed_at_update"][rows] = (
            output.value,
            self._schedule.progress.updates,
        )

    def include_bootstrap_rows(self, rows: np.ndarray) -> np.ndarray:
        """Under the off-policy correction, add the rows at which the returns of `rows` bootstrap."""
        if not (len(rows) and self._is_corrected):
            return rows
        return np.union1d(rows, sample_sequences(self._buffer, (), rows, 1, self._get_horizon(rows)).bootstrap_index)

    def _get_horizon(self, rows: np.ndarray) -> np.ndarray | int:
        if self._is_corrected:
            return self._schedule.get_corrected_horizon(self._buffer.get_age(rows))
        return self._config.td_steps

    def _get_returns(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the action at each row, or -1 if its return is not known, and that return."""
        buffer, next_rows = self._buffer, self._buffer.next_index[rows]
        terminated, sign = (
            buffer["terminated"][rows],
            np.where(buffer["to_play"][rows] == buffer["to_play"][next_rows], 1, -1),
        )
        future = self._config.discount_factor * sign * ~terminated * buffer["search_value"][next_rows]
        is_known = terminated | (buffer["reanalyzed_at_update"][next_rows] == self._schedule.progress.updates)
        return np.where(is_known, buffer["action"][rows], -1), buffer["reward"][rows] + future

    def _read(self, rows: np.ndarray, batch_index: int) -> SequenceBatch:
        buffer = self._buffer
        batch = sample_sequences(buffer, self._keys, rows, self._config.num_unroll_steps, self._get_horizon(rows))
        if not self._is_corrected:
            return batch
        age = self._schedule.progress.updates + batch_index - buffer["reanalyzed_at_update"][batch.bootstrap_index]
        values = np.where(age <= MAX_SEARCH_VALUE_AGE, buffer["search_value"][batch.bootstrap_index], np.nan)
        return batch._replace(bootstrap_value=values)

    def _augment(self, batch: SequenceBatch) -> SequenceBatch:
        if self._config.use_symmetries:
            batch = apply_symmetry(batch, self._symmetries[int(self.rng.integers(len(self._symmetries)))])
        for key, field in self._spec.observation_fields.items():
            if self._config.use_augmentation and field.image_shape:  # the bootstrap observations are not shifted
                background, max_shift = self._model.encoders[key].mean.cpu().numpy(), self._config.augmentation_shift
                shifted = shift_images(batch.observation[key], background, field.image_shape, max_shift, self.rng)
                batch = batch._replace(observation=batch.observation | {key: shifted})
        return batch

    def _read_relabeled(self, rows: np.ndarray) -> SequenceBatch:
        """Return the sequences from `rows` as they would have gone for another goal or reward-machine state."""
        buffer, config = self._buffer, self._config
        batch = sample_sequences(buffer, (), rows, config.num_unroll_steps, 1)
        if self._goals:
            relabeled = relabel_hindsight(
                buffer, self._keys, batch.indices, self._goals, config.hindsight_ratio, self.rng
            )
        else:
            feature_count = buffer["observation"].shape[1] - buffer["rm_state_mask"].shape[1]
            relabeled = relabel_counterfactual(buffer, batch.indices, feature_count, self.rng)
        observation = {
            key: each.reshape(*batch.indices.shape, -1).astype(buffer[key].dtype, copy=False)
            for key, each in self._spec.split_observation(relabeled.observation).items()
        }
        _, reward, terminated, is_valid = relabeled
        return batch._replace(observation=observation, reward=reward, terminated=terminated, is_valid=is_valid)

    def _reanalyze_relabeled(self, batches: list[SequenceBatch]) -> list[SequenceBatch]:
        """No search was made in the relabeled states, so the policy learns from new ones, which are not stored."""
        count = self._config.reanalyzed_count
        observation = {
            key: np.concatenate([batch.observation[key][0, :count] for batch in batches]) for key in self._keys
        }
        output = self._search(Roots(observation, np.concatenate([batch.action_mask[0, :count] for batch in batches])))
        targets = (np.split(each, len(batches)) for each in (output.policy_target, output.policy_weight))
        for batch, target, weight in zip(batches, *targets, strict=True):
            batch.policy_target[0, :count], batch.policy_weight[0, :count] = target, weight
        return batches

    def _imitate(self, batch: SequenceBatch) -> SequenceBatch:
        """Move the policy targets of a dataset's rows towards its actions, where alone its values are reliable."""
        if "is_demonstration" not in self._buffer:
            return batch
        actions, is_demonstration = self._spec.actions, self._buffer["is_demonstration"][batch.indices[0]]
        action = batch.action[..., None] == np.arange(actions.size) if actions.is_discrete else batch.action
        target = batch.policy_target[..., : actions.size]
        target += self._schedule.dataset_imitation_weight * is_demonstration[:, None] * (action - target)
        return batch

    def _add_bonus(self, batch: SequenceBatch) -> SequenceBatch:
        if self.count_bonus is None:
            return batch
        return batch._replace(reward=batch.reward + self.count_bonus.get_bonus(batch.indices[1:]) * ~batch.terminated)


def apply_symmetry(batch: SequenceBatch, symmetry: Symmetry) -> SequenceBatch:
    """Return the same games on a rotated or reflected board."""

    def permute(observation: dict[str, np.ndarray] | None) -> dict[str, np.ndarray]:
        return {key: each.take(symmetry.observation, -1) for key, each in (observation or {}).items()}

    return batch._replace(
        observation=permute(batch.observation),
        action_mask=batch.action_mask.take(symmetry.action, -1),
        action=symmetry.action.argsort()[batch.action],
        policy_target=batch.policy_target.take(symmetry.action, -1),
        bootstrap_observation=permute(batch.bootstrap_observation) or None,
        bootstrap_mask=batch.bootstrap_mask.take(symmetry.action, -1),
    )
