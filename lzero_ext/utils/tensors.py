"""Torch's process-wide state, and conversions between tensors and the arrays that files store."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from lzero_ext.errors import UserError

type Weights = dict[str, np.ndarray]

MASKED_LOGIT = -1e9  # its softmax is 0 and, unlike with -inf, products and entropies stay finite


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> Weights:
    """Return copies on the CPU."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def as_tensors(arrays: Weights) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def require_device(device: str) -> None:
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise UserError(f"policy.device is {device}, but torch sees {torch.cuda.device_count()} CUDA devices")


@contextlib.contextmanager
def seed_torch(seed: int | None) -> Iterator[None]:
    """Seed torch's global CPU generator inside the block, and restore it afterwards. None leaves it alone."""
    if seed is None:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextlib.contextmanager
def use_thread_count(count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


class ParameterLimit(TorchFunctionMode):
    """Stops a checkpoint's header from allocating a network that is much larger than the `weights` in its file."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self._remaining = 2 * sum(array.size for array in weights.values())

    def count_parameters(self, count: int) -> None:
        self._remaining -= count
        if self._remaining < 0:
            raise ValueError("its header describes a larger network than the one that it holds")

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is torch.empty:  # how a layer allocates its weights; no memory is committed until they are filled
            self.count_parameters(result.numel())
        return result


def count_parameters(create_network: Callable[[], torch.nn.Module]) -> int:
    """Return the size of a network without allocating it. The meta device would import TorchDynamo."""
    with _SkipAllocation():
        return sum(weight.numel() for weight in create_network().parameters())


class _SkipAllocation(TorchFunctionMode):
    """Makes each weight a broadcast of one number, and skips what would fill it."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.empty:
            return torch.zeros(()).expand(*args)
        if func.__name__.endswith("_") and not func.__name__.endswith("__"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))
