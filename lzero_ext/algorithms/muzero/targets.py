"""From the replay buffer to the targets of the loss.

`build_train_batch` does what needs no network, in NumPy. `compute_targets` adds what the target network predicts.
Shapes: B sequences of U steps, O numbers in a stacked observation, K discrete actions, P numbers in a policy target.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.algorithms.muzero.schedule import Schedule
from lzero_ext.data.replay_buffer import ReplayBuffer
from lzero_ext.models.dynamics import DynamicsTargets, StochasticDynamics
from lzero_ext.models.world_model import WorldModel
from lzero_ext.utils.jit import jit

MAX_POLICY_WEIGHT = 5.0
MAX_TARGET_NOISE = 2.5  # in standard deviations


class SequenceBatch(NamedTuple):
    """Sampled sequences, as stored. After a sequence ends, its last observation repeats. T >= U covers the returns."""

    indices: np.ndarray  # (T + 1, B) rows of the replay buffer
    observation: dict[str, np.ndarray]  # (U + 1, B, O)
    action_mask: np.ndarray  # (U + 1, B, K); K is 0 for continuous actions
    action: np.ndarray  # (U, B, ...)
    chance: np.ndarray  # (U, B) the label of each action's outcome
    policy_target: np.ndarray  # (U, B, P)
    policy_weight: np.ndarray  # (U, B)
    reward: np.ndarray  # (T, B)
    terminated: np.ndarray  # (T, B)
    player_changed: np.ndarray  # (T, B)
    is_valid: np.ndarray  # (T, B) false after the end of the episode, or of the collected data
    horizon: np.ndarray  # (B,) the number of rewards in each return
    bootstrap_index: np.ndarray  # (U, B) the rows at which the returns bootstrap
    bootstrap_observation: dict[str, np.ndarray] | None  # (U, B, O); None if these are the next observations
    bootstrap_mask: np.ndarray  # (U, B, K)
    bootstrap_value: np.ndarray | None = None  # (U, B) a recent search value, or NaN
    importance_weight: np.ndarray | None = None  # (B,)


class UpdateInfo(NamedTuple):
    number: int  # of the update, from 1
    learning_rate: float
    rows: np.ndarray  # (B,) the first row of each sequence
    insert_count: int  # of the replay buffer, at the time of sampling


class TrainBatch(NamedTuple):
    """The input of one update. It is built from arrays; `compute_targets` and the loss see the same as tensors."""

    observation: dict[str, Any]  # (U + 1, B, O)
    action: Any  # (U, B, ...)
    reward: Any  # (U, B)
    flags: Any  # (U, B, players) 1 unless the episode terminated; then, with two players, 1 if the player changed
    is_valid: Any  # (U, B)
    loss_weight: Any  # (U, B) 0 where not valid; sums to 1
    reward_sum: Any  # (U, B) the discounted sum of `horizon` rewards
    bootstrap_discount: Any  # (U, B) the weight of the value after them
    policy_target: Any  # (V, R, P) for the first V steps of the first R sequences
    policy_weight: Any  # (V, R)
    bootstrap_observation: dict[str, Any] | None = None  # as in `SequenceBatch`
    bootstrap_value: Any = None
    bootstrap_mask: Any = None  # (U, B, K) for a Q-function of discrete or factored actions
    bootstrap_noise: Any = None  # (U, B, A) for one of continuous or factored actions
    chance: Any = None  # as in `DynamicsTargets`
    chance_noise: Any = None
    info: UpdateInfo | None = None  # stays on the host


class Targets(NamedTuple):
    value: Tensor  # (U, B) from the view of the player who acts
    dynamics: DynamicsTargets | None


def sample_sequences(
    buffer: ReplayBuffer, keys: Sequence[str], rows: np.ndarray, step_count: int, horizon: np.ndarray | int
) -> SequenceBatch:
    """Read `step_count` steps from each of `rows` (B,). `keys` are the fields of the observation."""
    horizon = np.broadcast_to(horizon, rows.shape)
    max_horizon = int(horizon.max())
    indices = buffer.get_sequence_indices(rows, step_count, step_count + max_horizon - 1)
    observed, acted, before, after = indices[: step_count + 1], indices[:step_count], indices[:-1], indices[1:]
    bootstrap_step = np.minimum(np.arange(step_count)[:, None] + horizon, len(before))
    bootstrap_index = np.take_along_axis(indices, bootstrap_step, axis=0)
    return SequenceBatch(
        indices=indices,
        observation={key: buffer.get_stacked(key, observed) for key in keys},
        action_mask=buffer["action_mask"][observed],
        action=buffer["action"][acted],
        chance=buffer["chance"][observed[1:]],
        policy_target=buffer["policy_target"][acted],
        policy_weight=buffer["policy_weight"][acted],
        reward=buffer["reward"][before],
        terminated=buffer["terminated"][before],
        player_changed=buffer["to_play"][before] != buffer["to_play"][after],
        is_valid=before != after,
        horizon=horizon,
        bootstrap_index=bootstrap_index,
        bootstrap_observation={key: buffer.get_stacked(key, bootstrap_index) for key in keys}
        if max_horizon > 1
        else None,
        bootstrap_mask=buffer["action_mask"][bootstrap_index],
        importance_weight=buffer.sampler.get_importance_weights(rows) if buffer.sampler else None,
    )


def build_train_batch(
    sequences: SequenceBatch, model: WorldModel, player_count: int, schedule: Schedule, rng: np.random.Generator
) -> TrainBatch:
    """Sum the rewards, weigh the steps and draw all noise. `model` is read only for its structure."""
    config, step_count, is_discrete = schedule.config, len(sequences.action), not model.distribution.action_shape
    reward, not_terminated = schedule.clip_rewards(sequences.reward), ~sequences.terminated
    sign = np.where(sequences.player_changed, np.float32(-1), np.float32(1))
    discount = np.float32(config.discount_factor) * not_terminated * sign
    sums = compute_discounted_sums(reward, discount, sequences.is_valid, np.array(sequences.horizon), step_count)
    is_valid = sequences.is_valid[:step_count]
    weight = is_valid if sequences.importance_weight is None else is_valid * sequences.importance_weight

    # Beside a Q-function, the policy learns only from the reanalyzed searches at real observations.
    is_q_function = model.value_function.is_q_function
    trained = np.s_[:1, : config.reanalyzed_count or None] if is_q_function else np.s_[:, :]
    policy_target = sequences.policy_target[trained].copy()
    if is_discrete:
        mask = sequences.action_mask[:-1][trained]
        policy_target = policy_target + config.policy_smoothing * (mask / mask.sum(-1, keepdims=True) - policy_target)
    else:
        mean = policy_target[..., : sequences.action.shape[-1]]
        mean += config.imitation_weight * (sequences.action[trained] - mean)

    floats = {
        "reward": reward[:step_count],
        "flags": np.stack([not_terminated[:step_count], sequences.player_changed[:step_count]][:player_count], -1),
        "is_valid": is_valid,
        "loss_weight": weight / weight.sum(),
        "reward_sum": sums[0],
        "bootstrap_discount": sums[1],
        "policy_target": policy_target,
        "policy_weight": normalize_policy_weights(sequences.policy_weight[trained] * weight[trained]),
    }
    if sequences.bootstrap_value is not None:
        floats["bootstrap_value"] = sequences.bootstrap_value
    if is_q_function and not is_discrete:
        noise = rng.standard_normal(sequences.action.shape, np.float32).clip(-MAX_TARGET_NOISE, MAX_TARGET_NOISE)
        noise[..., : sum(model.distribution.choice_counts)] = 0
        floats["bootstrap_noise"] = config.target_noise * noise
    has_chance = isinstance(model.dynamics, StochasticDynamics)
    if has_chance and not config.use_ture_chance_label_in_chance_encoder:
        floats["chance_noise"] = rng.gumbel(size=(*is_valid.shape, config.model.chance_space_size))
    return TrainBatch(
        observation=sequences.observation,
        action=sequences.action,
        bootstrap_observation=sequences.bootstrap_observation,
        bootstrap_mask=sequences.bootstrap_mask if is_q_function and sequences.action_mask.size else None,
        chance=sequences.chance.astype(np.int64) if has_chance and "chance_noise" not in floats else None,
        **{name: np.asarray(array, np.float32) for name, array in floats.items()},  # type: ignore[arg-type]
    )


@torch.no_grad()
def compute_targets(batch: TrainBatch, target_model: WorldModel, config: MuZeroConfig) -> Targets:
    """Bootstrap the returns from `target_model`, and encode the next observations with it."""
    next_observation, dynamics_targets = {key: each[1:] for key, each in batch.observation.items()}, None
    if target_model.dynamics is not None:
        next_latent, reward = target_model.encode(next_observation), batch.reward / target_model.reward_unit
        dynamics_targets = DynamicsTargets(next_latent, reward, batch.chance, batch.chance_noise)
    if batch.bootstrap_observation is None and dynamics_targets is not None:
        latent = dynamics_targets.latent
    else:
        latent = target_model.encode(batch.bootstrap_observation or next_observation)

    value_function, value_input, trace = target_model.value_function, latent, batch.is_valid
    td_lambda = config.td_lambda if config.td_steps == 1 else 0.0
    if value_function.is_q_function:
        action = target_model.distribution.mode(target_model.policy_head(latent), batch.bootstrap_mask)
        if batch.bootstrap_mask is not None and td_lambda and len(trace) > 1:
            is_greedy = _is_same_choice(batch.action[1:], action[:-1], target_model.distribution.choice_counts)
            trace = torch.cat([trace[:1], trace[1:] * is_greedy])  # Watkins's Q(lambda): exploration cuts the trace
        if batch.bootstrap_noise is not None:  # TD3's target policy smoothing
            action = (action + batch.bootstrap_noise).clamp(-1, 1)
        value_input = value_function.get_input(latent, action)
    value = value_function.get_min_value(value_input)
    if (search_value := batch.bootstrap_value) is not None:
        value = search_value.where(search_value == search_value, value)  # `isnan`, in a form that can be traced
    returns = compute_lambda_returns(batch.reward_sum, batch.bootstrap_discount, value, trace, td_lambda)
    return Targets(returns, dynamics_targets)


def _is_same_choice(action: Tensor, other: Tensor, choice_counts: Sequence[int]) -> Tensor:
    """Compare indices (U, B), or the one-hots of factored actions (U, B, A)."""
    if not choice_counts:
        return action == other
    return (action * other)[..., : sum(choice_counts)].sum(-1) == len(choice_counts)


def compute_lambda_returns(
    reward: Tensor, discount: Tensor, next_value: Tensor, trace: Tensor, td_lambda: float
) -> Tensor:
    """Return the lambda-returns. All tensors are (U, B). A return includes step u only where `trace[u]` is 1."""
    one_step = reward + discount * next_value
    if not td_lambda:
        return one_step
    returns = list(one_step)
    for u in reversed(range(len(reward) - 1)):
        returns[u] = returns[u] + discount[u] * td_lambda * trace[u + 1] * (returns[u + 1] - next_value[u])
    return torch.stack(returns)


@jit
def compute_discounted_sums(
    reward: np.ndarray, discount: np.ndarray, is_valid: np.ndarray, horizon: np.ndarray, step_count: int
) -> np.ndarray:
    """From (T, B) arrays, return (2, step_count, B): the sum of `horizon` (B,) rewards, and the discount after it."""
    sums = np.empty((2, step_count, len(horizon)), np.float32)
    for u in range(step_count):
        for b in range(len(horizon)):
            total, weight = reward[u, b], discount[u, b]
            for t in range(u + 1, min(u + horizon[b], len(reward))):
                if is_valid[t, b]:
                    total, weight = total + weight * reward[t, b], weight * discount[t, b]
            sums[0, u, b], sums[1, u, b] = total, weight
    return sums


def normalize_policy_weights(weights: np.ndarray) -> np.ndarray:
    """Divide `weights` by their sum, and cap each at `MAX_POLICY_WEIGHT` times the mean.

    The search normalizes Q-values in each state, so its target is as sharp where all actions are nearly equal as where
    one is critical. Without weights by the range of Q, the policy would fit noise.
    """
    return np.minimum(weights / max(weights.mean(), 1e-12), MAX_POLICY_WEIGHT) / weights.size
