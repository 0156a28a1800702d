"""Transforms of replayed data: standardization, image augmentation, counterfactual relabeling and count bonuses."""

import zlib
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from lzero_ext.data.replay_buffer import Field, ReplayBuffer
from lzero_ext.spaces.observations import TERMINAL_RM_STATE
from lzero_ext.utils.serialization import State

MAX_STATISTICS_SAMPLES = 5_000
MIN_STD = 0.1
MIN_RANGE = 1e-15  # a feature that varies less is treated as constant
BUCKET_COUNT = 2**22  # observations whose hashes collide are counted together


def compute_vector_statistics(samples: np.ndarray, declared_range: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the mean and the divisor (O,) that standardize `samples` (N, O), whose bounds are `declared_range` apart.

    A feature that rarely changes is divided by at least `MIN_STD` or its observed range, whichever is smaller.
    """
    observations = _subsample(samples)
    std, observed_range = observations.std(0, correction=0), observations.amax(0) - observations.amin(0)
    floor = torch.as_tensor(MIN_STD * np.where(declared_range > 0, declared_range, 1).clip(max=1))
    floor = floor.clamp(max=std.max().item() or MIN_STD)
    floor = floor.minimum(observed_range.where(observed_range > MIN_RANGE, torch.inf))
    return observations.mean(0), std.maximum(floor).float()


def compute_image_statistics(samples: np.ndarray, has_pixel_means: bool) -> tuple[Tensor, Tensor]:
    """The same for flattened images. All pixels share a divisor, so a pattern looks the same at any position."""
    observations = _subsample(samples)
    mean = observations.mean(0) if has_pixel_means else observations.mean().expand(samples.shape[1])
    std, floor = (observations - mean).std(correction=0), MIN_STD * observations.std(correction=0)
    return mean, (std.maximum(floor) if floor > 0 else std + 1).float().expand(samples.shape[1])


def _subsample(samples: np.ndarray) -> Tensor:
    observations = torch.as_tensor(samples[:: len(samples) // MAX_STATISTICS_SAMPLES + 1])
    return observations if observations.dtype == torch.float64 else observations.float()


def shift_images(
    stacks: np.ndarray, background: np.ndarray, image_shape: tuple[int, ...], max_shift: int, rng: np.random.Generator
) -> np.ndarray:
    """Shift each flattened stack (..., O) at random by up to `max_shift` pixels (Kostrikov et al., 2020).

    `image_shape` ends in (height, width, channels). `background` (O,) is not shifted, since the encoder subtracts it.
    """
    is_uint8 = stacks.dtype == np.uint8
    background = background.round().astype(np.int16) if is_uint8 else background
    images = (stacks - background).reshape(stacks[..., 0].size, -1, *image_shape[-3:])
    padded = np.pad(images, [(max_shift, max_shift) if axis in (2, 3) else (0, 0) for axis in range(5)], "edge")
    windows = sliding_window_view(padded, images.shape[1:], axis=(1, 2, 3, 4))
    rows, columns = rng.integers(2 * max_shift + 1, size=(2, len(images)))
    shifted = windows[np.arange(len(images)), 0, rows, columns, 0].reshape(stacks.shape) + background
    return shifted.clip(0, 255).astype(np.uint8) if is_uint8 else shifted


def declare_counterfactual_fields(state_count: int) -> dict[str, Field]:
    """Return the immutable fields that hold, for each reward-machine state, the step that led to an observation."""
    dtypes = {"next_rm_state": np.int32, "counterfactual_reward": np.float32, "rm_state_mask": np.bool_}
    return {name: Field((state_count,), dtype) for name, dtype in dtypes.items()}


class RelabeledSequences(NamedTuple):
    """U steps of B sequences."""

    observation: np.ndarray  # (U + 1, B, ...)
    reward: np.ndarray  # (U, B)
    terminated: np.ndarray  # (U, B)
    is_valid: np.ndarray  # (U, B)


def relabel_counterfactual(
    buffer: ReplayBuffer, sequence: np.ndarray, feature_count: int, rng: np.random.Generator
) -> RelabeledSequences:
    """Replay the rows `sequence` (U + 1, B) from a reward-machine state that is uniform over the reachable ones.

    The first `feature_count` columns of each observation are kept, and a one-hot of the state follows them.
    """
    mask = buffer["rm_state_mask"][sequence[0]]
    states = [(mask.cumsum(1) > rng.integers(mask.sum(1))[:, None]).argmax(1)]
    for indices in sequence[1:]:
        next_state = buffer["next_rm_state"][indices, states[-1]]
        states.append(np.where(states[-1] == TERMINAL_RM_STATE, TERMINAL_RM_STATE, next_state))
    path = np.stack(states)
    is_valid = (sequence[:-1] != sequence[1:]) & (path[:-1] != TERMINAL_RM_STATE)
    one_hot = path[..., None] == np.arange(mask.shape[1])
    observation = np.concatenate([buffer["observation"][sequence, :feature_count], one_hot], -1)
    reward = is_valid * buffer["counterfactual_reward"][sequence[1:], path[:-1]]
    return RelabeledSequences(observation, reward, path[1:] == TERMINAL_RM_STATE, is_valid)


class CountBonus:
    """An exploration bonus of `scale` / N for an observation that the replay buffer holds N times.

    It is computed when a transition is sampled, not when it is collected, so it is never stale.
    """

    def __init__(self, capacity: int, scale: float) -> None:
        self._scale = np.float32(scale)
        self._buckets = np.full(capacity, BUCKET_COUNT, np.int32)  # of each row; the last is for unwritten rows
        self._counts = np.zeros(BUCKET_COUNT + 1, np.int32)

    @staticmethod
    def get_bucket(features: np.ndarray) -> int:
        return zlib.crc32(features.tobytes()) % BUCKET_COUNT

    def update_counts(self, index: int, bucket: int) -> None:
        self._counts[self._buckets[index]] -= 1
        self._buckets[index] = bucket
        self._counts[bucket] += 1

    def get_bonus(self, indices: np.ndarray) -> np.ndarray:
        return self._scale / self._counts[self._buckets[indices]].astype(np.float32)

    def state_dict(self, row_count: int) -> State:
        return {"buckets": self._buckets[:row_count]}

    def load_state_dict(self, state: State) -> None:
        self._buckets[: len(state["buckets"])] = state["buckets"]
        self._counts[:] = np.bincount(state["buckets"], minlength=len(self._counts))
