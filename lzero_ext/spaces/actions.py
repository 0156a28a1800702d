"""An action space as plain data, and the conversions between its actions and the trainer's."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field

from lzero_ext.errors import UserError
from lzero_ext.spaces.base import DType, SpaceSpec, create_one_hots, get_offsets, get_ranges
from lzero_ext.spaces.validation import validate_array

MAX_ACTION_COUNT = 2**16
MAX_INTEGER_BOX_CHOICES = 32  # in a factored action, a wider dimension of an integer Box is continuous, and rounded
MaskFormat = Literal["joint", "per_dimension"]


class MultiAgentActionSpace(spaces.MultiDiscrete):
    """One action for each agent. They are never combined into a joint action index."""

    def __init__(self, agent_spaces: Mapping[str, spaces.Discrete]) -> None:
        parts = agent_spaces.values()
        super().__init__([int(part.n) for part in parts], start=[int(part.start) for part in parts])
        self.agents = list(agent_spaces)


class ActionSpec(SpaceSpec):
    """An environment's action is flattened into dimensions. The trainer's action for it is one of:

    - discrete: an index into the grid of all dimensions, of which the last varies fastest;
    - continuous: a vector in [-1, 1];
    - factored: a vector with a one-hot for each discrete dimension, and then the continuous dimensions in [-1, 1];
    - multi-agent: a vector with an index for each agent.
    """

    shape: tuple[int, ...]
    low: list[float]
    high: list[float]
    levels: list[int] | None = None  # in each dimension of the grid, if discrete
    factors: list[int] = Field(default=[])  # if factored: the choices in each dimension, or 0 where it is continuous
    whole: bool = False  # the environment's actions are integers
    agents: list[str] = Field(default=[])  # of a multi-agent environment
    kind: Literal["array", "dict", "tuple"] = "array"
    parts: list[tuple[int | str, "ActionSpec"]] = Field(default=[])  # of a dict or a tuple
    dtype: DType | None = None  # of an array
    mask_format: MaskFormat | None = None  # set once the environment has given an action mask

    metadata_fields = ("dtype", "mask_format")

    @classmethod
    def of(cls, space: spaces.Space, grid_levels: int | None = None, factored: bool | None = None) -> "ActionSpec":
        """`grid_levels` discretizes continuous dimensions. With `factored=None`, a grid is used wherever it fits."""
        spec, counts, is_ordered = cls._flatten(space, grid_levels or 0)
        if isinstance(space, MultiAgentActionSpace):
            return spec.model_copy(update={"agents": space.agents})
        if not any(counts):
            return spec
        has_grid = all(counts) and math.prod(counts) <= MAX_ACTION_COUNT
        if factored is False and not has_grid:
            raise UserError(f"env.factored_actions is false, but {space} is no grid of {MAX_ACTION_COUNT:,} or fewer")
        if has_grid and not (factored and spec.shape):
            return spec.model_copy(update={"levels": counts})
        is_wide = [is_box and count > MAX_INTEGER_BOX_CHOICES for count, is_box in zip(counts, is_ordered, strict=True)]
        factors = [0 if wide else count for count, wide in zip(counts, is_wide, strict=True)]
        if sum(factors) > MAX_ACTION_COUNT:
            raise UserError(f"{sum(factors):,} discrete actions are too many: the limit is {MAX_ACTION_COUNT:,}")
        return spec.model_copy(update={"factors": factors if any(factors) else []})

    @classmethod
    def _flatten(cls, space: spaces.Space, grid_levels: int) -> tuple["ActionSpec", list[int], list[bool]]:
        """Also return for each dimension its number of values, or `grid_levels`, and whether it is an integer Box's."""
        if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
            names = list(space) if isinstance(space, spaces.Dict) else list(range(len(space)))
            parts, counts, is_ordered = zip(*(cls._flatten(space[name], grid_levels) for name in names), strict=True)  # type: ignore[index]
            low, high = ([bound for part in parts for bound in getattr(part, side)] for side in ("low", "high"))
            spec = cls(shape=(len(low),), low=low, high=high, whole=all(part.whole for part in parts))
            spec.kind, spec.parts = "dict" if isinstance(space, spaces.Dict) else "tuple", list(zip(names, parts))  # noqa: B905
            return spec, [*itertools.chain(*counts)], [*itertools.chain(*is_ordered)]
        if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise UserError(f"actions in {space} are not supported: wrap them with gymnasium.wrappers.TransformAction")
        if isinstance(space, spaces.Box) and not space.is_bounded():
            raise UserError(f"actions in a Box must have finite bounds: got {space}. Declare their range")
        dtype = None if isinstance(space, spaces.Discrete) else str(space.dtype)
        if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
            return cls(shape=space.shape, low=low, high=high, dtype=dtype), [grid_levels] * len(low), [False] * len(low)
        sizes, starts = get_ranges(space)
        ends = [start + size - 1 for start, size in zip(starts, sizes, strict=True)]
        spec = cls(shape=space.shape or (), low=list(starts), high=list(ends), whole=True, dtype=dtype)
        return spec, sizes, [isinstance(space, spaces.Box)] * len(sizes)

    @functools.cached_property
    def is_discrete(self) -> bool:
        return self.levels is not None

    @functools.cached_property
    def choice_counts(self) -> list[int]:
        """The sizes of a factored action's one-hots."""
        return [count for count in self.factors if count]

    @property
    def is_integer(self) -> list[bool]:
        """For each dimension."""
        return [each for _, part in self.parts for each in part.is_integer] or [self.whole] * len(self.low)

    @functools.cached_property
    def size(self) -> int:
        """The number of actions if they are discrete, or else the length of the trainer's vector."""
        if self.factors:
            return sum(count or 1 for count in self.factors)
        return len(self.low) if self.levels is None else math.prod(self.levels)

    @functools.cached_property
    def mask_size(self) -> int:
        """The length of the trainer's action mask, or 0. A factored one is aligned with the trainer's vector."""
        return self.size if self.is_discrete or self.factors else 0

    @functools.cached_property
    def vector_shape(self) -> tuple[int, ...]:
        """The shape in which a DI-engine env takes the trainer's vector."""
        return (self.size,) if self.factors else self.shape

    @property
    def summary(self) -> str:
        if self.agents:
            return f"one for each of {', '.join(self.agents)}, from {self.low} to {self.high}"
        if self.factors:
            return f"{len(self.choice_counts)} discrete and {self.factors.count(0)} continuous factors"
        return f"{self.size} {'discrete' if self.is_discrete else 'continuous'} from {self.low} to {self.high}"

    def decode(self, action: Any, batch: tuple[int, ...] = ()) -> Any:
        """Return the environment's action for the trainer's. With `batch`, every array has those leading axes."""
        if self.whole and not (self.shape or self.dtype or batch):
            return int(action) + int(self.low[0])
        if self.agents:
            return np.add(action, self.low).astype(int)
        return self.unflatten(self.get_dimensions(action, batch))

    def get_dimensions(self, action: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """Return the trainer's action as the environment's flattened one, (*batch, dimensions)."""
        action = np.asarray(action).reshape(*batch, -1)
        if self.levels is not None:
            digits = np.stack(np.unravel_index(action[..., 0], self.levels), -1)
            if self.whole:
                return digits + np.array(self.low, int)
            action = (2 * digits / np.maximum(np.subtract(self.levels, 1), 1) - 1).astype(np.float32)
        elif self.factors:
            counts, unit = np.array(self.factors), np.empty((*batch, len(self.factors)))
            digits = self.get_choices(action) - get_offsets(self.choice_counts)
            unit[..., counts > 0] = 2 * digits / np.maximum(counts[counts > 0] - 1, 1) - 1
            unit[..., counts == 0] = action[..., sum(self.factors) :]
            action = unit
        center, half_range, low, high = self._bounds
        return np.minimum(np.maximum(center + half_range * action, low), high)

    def unflatten(self, values: np.ndarray) -> Any:
        """Return `values` (..., dimensions) in the structure and the dtypes of the environment's space."""
        if self.parts:
            columns = np.split(values, get_offsets([len(part.low) for _, part in self.parts])[1:], -1)
            parts = {name: part.unflatten(each) for (name, part), each in zip(self.parts, columns, strict=True)}
            return parts if self.kind == "dict" else tuple(parts.values())
        values = (values.round() if self.whole else values).reshape(values.shape[:-1] + self.shape)
        values = values.astype(self.dtype or (int if self.whole else np.float32), copy=False)
        return int(values) if self.whole and not (values.ndim or self.dtype) else values

    def flatten(self, env_action: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """The inverse of `unflatten`. An action of the wrong shape raises `ValueError`."""
        if self.parts:
            return np.concatenate([part.flatten(env_action[name], batch) for name, part in self.parts], -1)
        return validate_array(env_action, batch + self.shape, "an action", np.float64).reshape(*batch, len(self.low))

    def encode(self, env_action: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """The inverse of `decode`, for one agent. A continuous value is clipped, or moved to the nearest on a grid."""
        values, ranges = self.flatten(env_action, batch) - self.low, np.subtract(self.high, self.low)
        if self.whole and ((values % 1 != 0) | (values < 0) | (values > ranges)).any():
            raise ValueError(f"an action has integers from {self.low} to {self.high}: got {env_action!r}")
        fractions, counts = (values / np.where(ranges, ranges, 1)).clip(0, 1), np.array(self.levels or self.factors)
        if not counts.size:
            return (2 * fractions - 1).astype(np.float32)
        digits = (fractions * (counts - 1)).round().astype(int)[..., counts > 0]
        if self.levels is not None:
            return np.ravel_multi_index(tuple(np.moveaxis(digits, -1, 0)), self.levels)
        one_hots = create_one_hots(digits, self.choice_counts, np.float32)
        return np.concatenate([one_hots, 2 * fractions[..., counts == 0] - 1], -1, dtype=np.float32)

    def get_choices(self, scores: np.ndarray) -> np.ndarray:
        """Return the position (..., discrete dimensions) of the highest of `scores` (..., size) in each one-hot."""
        counts = self.choice_counts
        scores = scores[..., : sum(counts)]
        dimensions = np.broadcast_to(np.repeat(np.arange(len(counts)), counts), scores.shape)
        return np.lexsort((-scores, dimensions))[..., get_offsets(counts)]

    def random(self, rng: np.random.Generator, mask: np.ndarray | None = None, batch: tuple[int, ...] = ()) -> Any:
        """Return the trainer's actions (*batch, ...), uniform over those that `mask` (*batch, mask_size) allows."""
        if self.agents:
            return rng.integers(np.subtract(self.high, self.low), endpoint=True)
        if self.is_discrete:
            return (rng.random((*batch, self.size)) + (0 if mask is None else mask)).argmax(-1)
        actions = rng.uniform(-1, 1, (*batch, *((self.size,) if batch else self.vector_shape))).astype(np.float32)
        if self.factors:
            choices = self.get_choices(actions if mask is None else np.where(mask, actions, -np.inf))
            actions[..., : sum(self.factors)] = 0
            np.put_along_axis(actions, choices, 1, -1)
        return actions

    @functools.cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        low, high = np.array(
            [self.low, self.high],
            np.float32 if self.dtype in (None, "float16", "float32") and not self.parts else np.float64,
        )
        return high / 2 + low / 2, high / 2 - low / 2, low, high
