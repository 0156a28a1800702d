"""Action masks in the conventions of gymnasium, sb3-contrib, PettingZoo and RLlib."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from lzero_ext.envs.wrappers import get_layers
from lzero_ext.spaces.actions import ActionSpec, MaskFormat
from lzero_ext.spaces.validation import validate_mask

MASK_KEYS = ("action_mask", "action_masks")  # in `info`, or in a Dict observation
MASK_METHODS = ("action_masks", "action_mask", "valid_action_mask")  # in order of precedence


def get_mask_entry(values: Any) -> Any:
    """Return the mask in `values`, which is an `info` or an observation; None if it has none."""
    if isinstance(values, dict):
        for key in MASK_KEYS:
            if (mask := values.get(key)) is not None:
                return mask
    return None


def get_stored_mask(obs: Mapping[str, Any]) -> np.ndarray | bool:
    """Return an obs dict's mask, or True for all actions: a final state may allow none, and is still bootstrapped."""
    mask = obs.get("action_mask")
    return True if mask is None or not mask.any() else mask


def find_mask_method(env: gymnasium.Env) -> Callable[[], Any] | None:
    """Return the outermost of the `MASK_METHODS` of `env`, if it has one. `action_masks` may also be a property."""
    for layer in get_layers(env):
        if isinstance(getattr(type(layer), "action_masks", None), property):
            return functools.partial(getattr, layer, "action_masks")
        for name in MASK_METHODS:  # a property is not evaluated: it may be undefined before the first reset
            if not isinstance(getattr(type(layer), name, None), property) and callable(getattr(layer, name, None)):
                return getattr(layer, name)
    return None


def read_mask(
    observation: Any, info: Mapping[str, Any], mask_method: Callable[[], Any] | None, terminated: bool
) -> Any:
    """Return the current mask in the environment's own format, or None. A terminal state is not asked for one."""
    mask = get_mask_entry(info if isinstance(info, dict) else dict(info))
    if mask is None:
        mask = get_mask_entry(observation)
    return mask_method() if mask is None and mask_method and not terminated else mask


def parse_mask(mask: Any, actions: ActionSpec, may_be_empty: bool = False) -> tuple[np.ndarray, MaskFormat]:
    """Return the trainer's int8 mask of `actions.mask_size`, with 1 for what is legal, and the format of `mask`.

    If a mask's size fits both formats, as for `MultiDiscrete([2, 2])`, it is per dimension.
    """
    if not (actions.factors or (actions.whole and actions.shape)):
        return validate_mask(mask, actions.size, may_be_empty), "joint"
    levels, values = actions.levels or actions.choice_counts, _flatten_mask(mask, actions)
    if len(values) == len(levels) and set(levels) == {2} and np.isin(values, (0, 1, 2)).all():
        if values.dtype == bool:
            raise ValueError(f"a bool mask of {len(levels)} binary actions is ambiguous: give two entries for each")
        values = np.stack([values != 1, values != 0], 1).ravel()  # MultiBinary.sample: 0 and 1 are forced, 2 is free
    if actions.factors:
        return _parse_factored_mask(values, actions, may_be_empty), "per_dimension"
    if len(values) == sum(levels):
        parts = np.split(values != 0, np.cumsum(levels)[:-1])
        joint = functools.reduce(np.logical_and.outer, parts).ravel()
        return validate_mask(joint, actions.size, may_be_empty), "per_dimension"
    if len(values) != actions.size:
        raise ValueError(
            f"an action mask has {sum(levels)} entries ({levels} for the dimensions), "
            f"or {actions.size} (one for each joint action): got {len(values)}"
        )
    return validate_mask(values, actions.size, may_be_empty), "joint"


def parse_masks(masks: Any, actions: ActionSpec, count: int) -> np.ndarray:
    """Return bool masks (count, mask_size) from a list of masks, or from a batch as a vector env makes it."""
    if (
        isinstance(masks, np.ndarray)
        and masks.shape == (count, actions.size)
        and not actions.shape
        and masks.any(1).all()
    ):
        return masks != 0  # the usual case, without a loop
    rows = masks if isinstance(masks, list) else [_get_row(masks, row) for row in range(count)]
    if len(rows) != count or (isinstance(masks, np.ndarray) and len(masks) != count):
        raise ValueError(f"expected an action mask for each of {count} observations: got {len(masks)}")
    return np.array([parse_mask(mask, actions)[0] for mask in rows], bool)


def _get_row(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {name: _get_row(part, row) for name, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_get_row(part, row) for part in batch)
    return None if batch is None else batch[min(row, len(batch) - 1)]


def _parse_factored_mask(values: np.ndarray, actions: ActionSpec, may_be_empty: bool) -> np.ndarray:
    counts, legal = actions.choice_counts, np.ones(actions.size, np.int8)
    if len(values) not in (sum(counts), actions.size):
        raise ValueError(
            f"an action mask has {sum(counts)} entries ({counts} for the discrete dimensions): got {len(values)}. "
            "A mask of joint actions needs env.factored_actions=false"
        )
    legal[: sum(counts)] = values[: sum(counts)] != 0
    if legal[actions.get_choices(legal)].all():
        return legal
    if not may_be_empty:
        raise ValueError("an action mask must allow at least one choice in each dimension, until the episode is over")
    return np.zeros_like(legal)


def _flatten_mask(mask: Any, actions: ActionSpec | None = None) -> np.ndarray:
    """The mask of a Dict or a Tuple may have its structure, with None or nothing for a part that is not masked."""
    if actions and actions.parts and isinstance(mask, Mapping | tuple):
        masks = dict(mask) if isinstance(mask, Mapping) else dict(enumerate(mask))
        if unknown := masks.keys() - dict(actions.parts).keys():
            raise ValueError(f"an action mask has the part {unknown.pop()!r}, and the action space has not")
        counts, values = iter(actions.levels or actions.factors), []
        for name, part in actions.parts:
            part_counts = list(itertools.islice(counts, len(part.low)))
            part = part.model_copy(update={"factors": part_counts})
            if masks.get(name) is None:
                values.append(np.ones(sum(part_counts), np.int8))
            else:
                values.append(parse_mask(masks[name], part, may_be_empty=True)[0][: sum(part_counts)])
        return np.concatenate(values)
    is_nested = isinstance(mask, tuple | list) or (isinstance(mask, np.ndarray) and mask.dtype == object)
    return np.concatenate([_flatten_mask(part) for part in mask]) if is_nested else np.ravel(mask)
