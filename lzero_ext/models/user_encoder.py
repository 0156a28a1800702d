"""A user's torch module as the encoder. A run stores its name and its weights, and never its code."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from pydantic import BaseModel, PlainSerializer
from torch import Tensor, nn

from lzero_ext.errors import UserError
from lzero_ext.spaces.base import DType
from lzero_ext.spaces.observations import ObservationSpec

type EncoderFactory = Callable[[gymnasium.Space], nn.Module]
Bound = Annotated[float, PlainSerializer(str, when_used="json")]  # JSON has no infinity

ENCODERS: dict[str, EncoderFactory] = {}  # what the user's files define, by the value of `policy.model.encoder`
_passed_factory: contextvars.ContextVar[EncoderFactory | None] = contextvars.ContextVar("encoder", default=None)


@contextlib.contextmanager
def use_encoder(factory: EncoderFactory | None) -> Iterator[None]:
    """Inside the block, `factory` is the encoder, whatever name a config or a checkpoint gives."""
    if isinstance(factory, nn.Module) or not (factory is None or callable(factory)):
        raise UserError(f"encoder should be a function from an observation space to a new nn.Module: got {factory!r}")
    token = _passed_factory.set(factory or _passed_factory.get())
    try:
        yield
    finally:
        _passed_factory.reset(token)


def get_encoder_factory(name: str) -> EncoderFactory:
    if (factory := _passed_factory.get() or ENCODERS.get(name)) is None:
        raise UserError(
            f"policy.model.encoder is {name}, which is your own code: pass it as encoder={name}, "
            "or name the file that defines it with --env FILE"
        )
    return factory


class ArrayBounds(BaseModel):
    """What `ObservationSpec` leaves out of a Box. A bound is flattened, or one number if all are equal."""

    dtype: DType
    low: list[Bound]
    high: list[Bound]


def get_array_bounds(space: gymnasium.Space) -> list[ArrayBounds]:
    """Return the bounds of each Box or MultiBinary in `space`, in order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [bounds for part in parts for bounds in get_array_bounds(part)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return []
    box: Any = spaces.flatten_space(space)
    low, high = ((bound[:1] if (bound == bound[0]).all() else bound).tolist() for bound in (box.low, box.high))
    return [ArrayBounds(dtype=str(box.dtype), low=low, high=high)]


class EncoderBatch(NamedTuple):
    """The argument of a user's `compute_losses`: N replayed transitions."""

    observation: Any  # as the module's `forward` takes it
    action: Tensor  # (N,) indices; or (N, A) with a one-hot for each discrete factor, and then numbers in [-1, 1]
    reward: Tensor  # (N,)
    next_observation: Any


class UserEncoder(nn.Module):
    """Gives the user's module a batch of observations in the structure of their space, and checks its output."""

    def __init__(self, name: str, spec: ObservationSpec, bounds: Iterable[ArrayBounds], frame_count: int) -> None:
        super().__init__()
        self._spec, self._frame_count, space = spec, frame_count, _create_space(spec, iter(bounds))
        self.module = get_encoder_factory(name)(space if frame_count == 1 else batch_space(space, frame_count))
        if not isinstance(self.module, nn.Module):
            raise UserError(f"the encoder {name} should return an nn.Module: got {self.module!r}")
        with torch.no_grad():  # this also initializes lazy layers
            features = self.eval().module(
                self.unflatten({"": torch.zeros(2, frame_count * math.prod(spec.encoded_shape))})
            )
        if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == 2):
            shape = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise UserError(f"the encoder {name} should return features (N, F) for N observations: got {shape} for N=2")
        self.output_size = features.shape[1]

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return the features (..., output_size) of flattened stacks (..., O)."""
        batch_shape = next(iter(observation.values())).shape[:-1]
        return self.module(self.unflatten(observation)).float().reshape(*batch_shape, self.output_size)

    def compute_losses(self, observation: Mapping[str, Tensor], action: Tensor, reward: Tensor) -> dict[str, Tensor]:
        """Return the module's own loss terms, if it has any, on the first step of B sequences (U, B, ...)."""
        if (compute_losses := getattr(self.module, "compute_losses", None)) is None:
            return {}
        before, after = (self.unflatten({key: each[step] for key, each in observation.items()}) for step in (0, 1))
        losses = compute_losses(EncoderBatch(before, action[0], reward[0], after))
        if not (isinstance(losses, Mapping) and all(isinstance(x, Tensor) and not x.ndim for x in losses.values())):
            raise UserError(f"the encoder's compute_losses should return a dict of scalar tensors: got {losses!r}")
        return {f"encoder_{name}": loss for name, loss in losses.items()}

    def unflatten(self, observation: Mapping[str, Tensor]) -> Any:
        """Return the fields (..., O) as one batch (N, ...), with an axis of frames after N if there are several."""
        fields = [
            each.float().reshape(-1, self._frame_count, each.shape[-1] // self._frame_count)
            for each in observation.values()
        ]
        return _unflatten(self._spec, torch.cat(fields, -1) if self._frame_count > 1 else torch.cat(fields, -1)[:, 0])


def _unflatten(spec: ObservationSpec, encoded: Tensor) -> Any:
    """The inverse of `spec.encode`: arrays are float32, and discrete values int64."""
    shape = (*encoded.shape[:-1], *spec.shape)
    if spec.kind == "array":
        return encoded.reshape(shape)
    if spec.kind == "discrete":
        pairs = zip(encoded.split(spec.counts, -1), spec.starts, strict=True)
        return torch.stack([one_hot.argmax(-1) + start for one_hot, start in pairs], -1).reshape(shape)
    parts = {name: _unflatten(part, encoded[..., spec.get_columns(name)]) for name, part in spec.parts}
    return parts if spec.kind == "dict" else tuple(parts.values())


def _create_space(spec: ObservationSpec, bounds: Iterator[ArrayBounds]) -> gymnasium.Space:
    if spec.kind == "array":
        box = next(bounds)
        low, high = (np.resize(bound, spec.shape).astype(box.dtype) for bound in (box.low, box.high))
        return spaces.Box(low, high, spec.shape, np.dtype(box.dtype).type)
    if spec.kind == "discrete" and spec.shape:
        return spaces.MultiDiscrete(np.reshape(spec.counts, spec.shape), start=np.reshape(spec.starts, spec.shape))
    if spec.kind == "discrete":
        return spaces.Discrete(spec.counts[0], start=spec.starts[0])
    parts: list[Any] = [(name, _create_space(part, bounds)) for name, part in spec.parts]
    return spaces.Dict(parts) if spec.kind == "dict" else spaces.Tuple(part for _, part in parts)
