"""Checks of observations, rewards, masks and actions."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lzero_ext.errors import UserError


def validate_array(values: ArrayLike, shape: tuple[int, ...], label: str, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return `values` as a new array of `dtype`, if they are finite and of the right shape."""
    try:
        array = np.array(values, dtype)
    except (TypeError, ValueError):
        raise ValueError(f"{label} is an array of numbers of shape {shape}: got {values!r}") from None
    if array.shape != shape:
        raise ValueError(f"{label} has shape {shape}: got shape {array.shape}")
    if not is_all_finite(array):
        raise ValueError(f"{label} must be finite: got {array}")
    return array


def validate_reward(reward: object) -> np.ndarray:
    """Return `reward` as a float64 array of shape (1,), if it is one number."""
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"a reward is one number: got {reward!r}")
    return array.astype(np.float64).reshape(1)


def is_all_finite(array: np.ndarray) -> bool:
    return np.count_nonzero(np.isfinite(array)) == array.size  # `all` takes three times as long on a small array


def check_uint8_values(observation: np.ndarray, source: str) -> None:
    """The replay buffer stores the observations of a uint8 space as bytes, so any other value would be corrupted."""
    if (is_invalid := observation != observation.clip(0, 255).round()).any():
        raise UserError(
            f"{source}: an observation holds {observation[is_invalid][0]:g}, and its uint8 space allows only "
            "integers from 0 to 255: make observation_space float32"
        )


def validate_mask(mask: ArrayLike, size: int, may_be_empty: bool = False) -> np.ndarray:
    """Return `mask` as a new int8 array, with 1 for each legal action."""
    legal = (validate_array(mask, (size,), "an action mask") != 0).astype(np.int8)
    if not (may_be_empty or legal.any()):
        raise ValueError("an action mask must allow at least one action, until the episode is over")
    return legal


def validate_action_index(action: ArrayLike, mask: np.ndarray) -> int:
    """Return `action` as an int, if it is one integer that `mask` allows."""
    array = np.asarray(action)
    index = array.item() if array.size == 1 and array.dtype.kind in "iuf" else -1
    if not (0 <= index < len(mask) and index % 1 == 0 and mask[int(index)]):
        raise ValueError(f"{action!r} is not a legal action: the legal ones are {np.flatnonzero(mask).tolist()}")
    return int(index)


def is_action_legal(action: np.ndarray, mask: np.ndarray | None) -> bool:
    """Whether the trainer's `mask` allows the trainer's `action`: an index, or a factored action."""
    return mask is None or bool(mask[action != 0].all() if action.ndim else mask[action])
