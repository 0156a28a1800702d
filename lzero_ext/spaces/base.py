"""What the specs of observations and of actions share."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike
from pydantic import BaseModel, Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

DType = Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]


class SpaceSpec(BaseModel):
    """`model_dump()` identifies the space. The JSON that is stored adds `metadata_fields`, which old runs lack."""

    metadata_fields: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _serialize_fields(self, serialize: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, Any]:
        fields = serialize(self).items()
        return {name: value for name, value in fields if info.mode_is_json() or name not in self.metadata_fields}


def get_offsets(counts: Sequence[int]) -> np.ndarray:
    """Return where each of several consecutive ranges of `counts` entries starts."""
    return np.cumsum([0, *counts[:-1]])


def create_one_hots(indices: np.ndarray, counts: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Return the concatenated one-hots (..., sum(counts)) of `indices` (..., len(counts))."""
    one_hots = np.zeros((*indices.shape[:-1], sum(counts)), dtype)
    np.put_along_axis(one_hots, get_offsets(counts) + indices.astype(int), 1, -1)
    return one_hots


def get_ranges(space: Any) -> tuple[list[int], list[int]]:
    """Return the number of values in each dimension, and the first value of each."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape), [0] * math.prod(space.shape)
    if isinstance(space, spaces.Box):
        low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
        return [last - first + 1 for first, last in zip(low, high, strict=True)], low
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).tolist(), np.ravel(space.start).tolist()
