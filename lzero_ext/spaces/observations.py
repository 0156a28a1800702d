"""An observation space as plain data, and the encoding of its observations."""

import functools
import math
from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike
from pydantic import BaseModel, Field

from lzero_ext.errors import UserError
from lzero_ext.spaces.base import SpaceSpec, create_one_hots, get_ranges
from lzero_ext.spaces.validation import validate_array

MAX_FLOAT32_INTEGER = 2**24  # float32 represents every integer up to this magnitude
MIN_IMAGE_SIDE = 16  # a smaller matrix is read as a table of features
TERMINAL_RM_STATE = -1  # the next state of a reward machine that has terminated


class ObservationSpec(SpaceSpec):
    """An array is read as it is. Anything else becomes one vector, with a one-hot for each discrete part."""

    kind: Literal["array", "discrete", "dict", "tuple"] = "array"
    shape: tuple[int, ...] = ()
    counts: list[int] = Field(default=[])  # of a discrete one, flattened
    starts: list[int] = Field(default=[])
    parts: list[tuple[int | str, "ObservationSpec"]] = Field(default=[])  # of a dict or a tuple
    needs_float64: bool = False  # float32 cannot represent all of its values

    metadata_fields = ("needs_float64",)

    @classmethod
    def of(cls, space: spaces.Space) -> "ObservationSpec":
        match space:
            case spaces.Box() | spaces.MultiBinary():
                return cls(shape=space.shape or (), needs_float64=_exceeds_float32(space))
            case spaces.Discrete() | spaces.MultiDiscrete():
                counts, starts = get_ranges(space)
                return cls(kind="discrete", shape=space.shape or (), counts=counts, starts=starts)
            case spaces.Dict() | spaces.Tuple():
                is_dict = isinstance(space, spaces.Dict)
                subspaces: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
                parts = [(name, cls.of(subspace)) for name, subspace in subspaces]
                needs_float64 = any(part.needs_float64 for _, part in parts)
                return cls(kind="dict" if is_dict else "tuple", parts=parts, needs_float64=needs_float64)
        raise UserError(
            f"observations in {space} cannot be learned from: turn them into arrays with "
            "gymnasium.wrappers.TransformObservation, or drop them with FilterObservation"
        )

    @functools.cached_property
    def encoded_shape(self) -> tuple[int, ...]:
        if self.kind == "array":
            return self.shape
        return (sum(self.counts) + sum(math.prod(part.encoded_shape) for _, part in self.parts),)

    @property
    def summary(self) -> str:
        return f"{self.kind} of shape {self.encoded_shape}"

    def encode(
        self,
        observation: Any,
        label: str = "an observation",
        dtype: DTypeLike = np.float32,
        batch: tuple[int, ...] = (),
    ) -> np.ndarray:
        """Return a new array (*batch, *encoded_shape) of `dtype`. One that does not fit raises `ValueError`."""
        if self.kind == "array":
            return validate_array(observation, batch + self.shape, label, dtype)
        if self.kind == "discrete":
            indices = (
                validate_array(observation, batch + self.shape, label, np.float64).reshape(*batch, -1) - self.starts
            )
            if (indices % 1).any() or (indices < 0).any() or (indices >= self.counts).any():
                raise ValueError(f"{label} has {self.counts} integer values from {self.starts}: got {observation!r}")
            return create_one_hots(indices, self.counts, dtype)
        try:
            parts = [
                part.encode(observation[name], f"{label}'s [{name!r}]", dtype, batch).reshape(*batch, -1)
                for name, part in self.parts
            ]
        except (KeyError, IndexError, TypeError):
            names = [name for name, _ in self.parts]
            raise ValueError(f"{label} is a {self.kind} with the parts {names}: got {observation!r}") from None
        return np.concatenate(parts, -1)

    def get_columns(self, name: int | str) -> slice:
        """Return where the part `name` of a dict or a tuple is in an encoded observation."""
        stops = np.cumsum([0, *(math.prod(part.encoded_shape) for _, part in self.parts)]).tolist()
        index = [each for each, _ in self.parts].index(name)
        return slice(*stops[index : index + 2])


class ObservationField(BaseModel):
    """A consecutive part of the flattened observation, with its own array in the replay buffer and its own encoder."""

    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32", "float64"] = "float32"
    image_shape: tuple[int, int, int, int] | None = None  # (leading channels, height, width, trailing channels)


def get_observation_fields(space: spaces.Space, channel_last: bool | None = None) -> dict[str, ObservationField]:
    """Return one field, `observation`; or, for a Dict or a Tuple that holds an image, one for each of its leaves."""
    spec = ObservationSpec.of(space)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        leaves = [field for name, _ in spec.parts for field in get_observation_fields(space[name]).values()]  # type: ignore[index]
        if any(field.image_shape for field in leaves):
            return {f"observation{index}": field for index, field in enumerate(leaves)}
    is_uint8 = (space if isinstance(space, spaces.Box) else spaces.flatten_space(space)).dtype == np.uint8
    dtype: Any = "uint8" if is_uint8 else "float64" if spec.needs_float64 else "float32"
    image_shape = _infer_image_shape(spec.encoded_shape, is_uint8, channel_last)
    return {"observation": ObservationField(shape=spec.encoded_shape, dtype=dtype, image_shape=image_shape)}


def _infer_image_shape(
    shape: tuple[int, ...], is_uint8: bool, channel_last: bool | None
) -> tuple[int, int, int, int] | None:
    """Among the last three axes, the height and the width are two adjacent equal ones, or else the larger ones."""
    if len(shape) == 2 and min(shape) >= MIN_IMAGE_SIDE and (is_uint8 or max(shape) <= 2 * min(shape)):
        return (1, shape[0], shape[1], 1)
    if len(shape) < 3:
        return None
    first, middle, last = shape[-3:]
    if channel_last is None:
        channel_last = first == middle if (first == middle) != (middle == last) else last < first
    return (math.prod(shape[:-3]), first, middle, last) if channel_last else (math.prod(shape[:-2]), middle, last, 1)


def _exceeds_float32(space: spaces.Box | spaces.MultiBinary) -> bool:
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.integer):
        return bool((space.low < -MAX_FLOAT32_INTEGER).any() or (space.high > MAX_FLOAT32_INTEGER).any())
    return np.dtype(space.dtype).itemsize > 4
