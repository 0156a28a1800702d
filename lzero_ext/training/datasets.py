"""Training on a dataset: turning its steps into decisions, and running without collection."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from torch.utils import _pytree as pytree

from lzero_ext.algorithms.base import RunSettings, get_algorithm
from lzero_ext.data.datasets import Dataset, Episode
from lzero_ext.data.replay_buffer import Transition
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.masks import get_mask_entry, parse_mask
from lzero_ext.envs.registry import get_env_class
from lzero_ext.envs.vector import StepResult
from lzero_ext.envs.wrappers import get_effective_action_space, get_layers
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.spaces.observations import ObservationSpec
from lzero_ext.spaces.validation import check_uint8_values, is_action_legal, validate_array
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.progress import ProgressPrinter, format_score
from lzero_ext.utils.serialization import State

STREAM = "dataset"  # of its transitions in the replay buffer


def require_one_agent(env: GymnasiumEnv, feature: str) -> dict[str, Any]:
    """Raise `UserError` unless one agent takes every action in `env`. Return the obs dict of a reset."""
    if env.actions.agents or env.opponent or (obs := env.reset())["to_play"] != -1:
        raise UserError(f"{feature} is for environments of one agent, and {env.cfg.gym_id} has several players")
    return obs


def load_dataset(name: str, env: GymnasiumEnv, algorithm: Any) -> str:
    """Store the dataset `name` in the empty replay buffer of `algorithm`, and return a line that describes it."""
    dataset, buffer, printer = Dataset(name), algorithm.replay_buffer, ProgressPrinter()
    first_obs = require_one_agent(env, "dataset")
    extra_keys = [key for key in env.extra_obs_keys if key in first_obs]
    returns, step_count = list[float](), 0
    with dataset.wrap_errors():
        _check_env(dataset, env)
        for episode in dataset:
            printer.print_progress(f"Loading episode {len(returns) + 1:,} of {dataset.episode_count:,}")
            try:
                algorithm.store(list(_generate_transitions(episode, env, algorithm, extra_keys)))
            except ValueError as error:
                raise ValueError(f"in episode {len(returns)}, {error}") from None
            returns.append(episode.rewards.sum())
            step_count += len(episode.rewards)
        if not step_count or buffer.insert_count > buffer.capacity:
            raise ValueError(f"it has {step_count:,} steps, and its metadata declares {dataset.step_count:,}")
    buffer["is_demonstration"][: len(buffer)] = True
    mean_return = format_score(float(np.mean(returns)))
    return f"Loaded {name}: {len(returns):,} episodes, {step_count:,} steps, mean return {mean_return}"


def check_training_data(cfg: ExperimentConfig) -> Iterator[str]:
    """Raise the `UserError` that the dataset or the goals would raise in training. Yield what was found."""
    if cfg.dataset or getattr(cfg.policy, "use_hindsight", False):
        algorithm = get_algorithm(cfg.policy.type)(cfg.policy.to_dict())
        with contextlib.closing(get_env_class(cfg.env.type).create_headless(cfg.env.model_dump())) as env:
            algorithm.setup(env, RunSettings(has_dataset=True))
            if cfg.dataset:
                yield load_dataset(cfg.dataset, env, algorithm)


def _check_env(dataset: Dataset, env: GymnasiumEnv) -> None:
    assert env.gym_env is not None
    for layer in get_layers(env.gym_env):
        if isinstance(layer, NormalizeObservation | NormalizeReward):
            raise UserError(f"{type(layer).__name__} would not scale it as it does the environment: remove the wrapper")
    for kind, stored, actual in (
        ("observations", ObservationSpec.of(dataset.observation_space), env.observations),
        ("actions", ActionSpec.of(dataset.action_space), ActionSpec.of(get_effective_action_space(env.gym_env))),
    ):
        if stored.model_dump() != actual.model_dump():
            raise UserError(f"its {kind} are {stored.summary}, and those of {env.cfg.gym_id} are {actual.summary}")


def _generate_transitions(
    episode: Episode, env: GymnasiumEnv, algorithm: Any, extra_keys: list[str]
) -> Iterator[Transition]:
    """Yield what a collector would have, had it taken the episode's actions. No row has a policy target yet."""
    if not (step_count := len(episode.rewards)):
        return
    obs, actions = _create_obs_dicts(episode, env, extra_keys), _encode_actions(episode, env.actions)
    rewards = np.maximum(validate_array(episode.rewards, (step_count,), "the rewards"), env.reward_space.low)
    terminations = validate_array(episode.terminations, (step_count,), "the terminations", bool)
    if (terminations | np.ravel(episode.truncations))[:-1].any():
        raise ValueError("a step before the last is terminated or truncated")
    yield Transition(STREAM, algorithm.get_observation_fields(obs[0]), is_first=True)
    for start, stop in itertools.pairwise([*range(0, step_count, algorithm.action_repeat), step_count]):
        if not is_action_legal(actions[start], obs[start]["action_mask"]):
            raise ValueError(f"the action mask of step {start} does not allow its action")
        decision = {"action": actions[start], "policy_target": 0.0, "policy_weight": 0.0}
        result = StepResult(obs[stop], rewards[start:stop].sum(), terminations[stop - 1], None)
        yield Transition(STREAM, algorithm.collect_mode.process_transition(obs[start], decision, result))


def _create_obs_dicts(episode: Episode, env: GymnasiumEnv, extra_keys: list[str]) -> list[dict[str, Any]]:
    count, infos = len(episode.rewards) + 1, episode.infos or {}
    dtype = np.promote_types(env.observation_dtype, np.float32)
    observations = env.observations.encode(episode.observations, "the observations", dtype, (count,))
    if env.is_uint8:
        check_uint8_values(observations, "the observations")
    columns = {"observation": observations, "timestep": range(count), "action_mask": [None] * count}
    if env.actions.mask_format:
        if (masks := get_mask_entry(infos)) is None and (masks := get_mask_entry(episode.observations)) is None:
            raise ValueError(f"neither the infos nor the observations have the action_mask of {env.cfg.gym_id}")
        rows = (pytree.tree_map(lambda leaf, step=step: leaf[step], masks) for step in range(count))
        columns["action_mask"] = [parse_mask(row, env.actions, may_be_empty=True)[0] for row in rows]
    columns |= {key: infos[key] for key in extra_keys if key in infos}
    if missing := [key for key in extra_keys if key not in infos]:
        raise ValueError(f"the infos lack {missing[0]}, which {env.cfg.gym_id} gives")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _encode_actions(episode: Episode, spec: ActionSpec) -> np.ndarray:
    batch = (len(episode.rewards),)
    actions = spec.encode(episode.actions, batch)
    if spec.mask_size:
        stored = spec.flatten(episode.actions, batch).clip(spec.low, spec.high)
        if not np.allclose(spec.flatten(spec.decode(actions, batch), batch), stored, atol=1e-5):
            raise ValueError("an action is not on the grid that env.each_dim_disc_size makes: keep them continuous")
    return actions


class OfflineCollector:
    """A `Collector` with no environment. Each call makes one more block of updates due, so it needs no state."""

    def __init__(self, algorithm: Any) -> None:
        self._algorithm = algorithm

    def collect(self) -> list[Transition]:
        algorithm = self._algorithm
        algorithm.schedule.dataset_update_count = algorithm.progress.updates + algorithm.updates_per_block
        return []

    def get_wrapper_statistics(self) -> State:
        return {}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass
