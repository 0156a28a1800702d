"""Tracing a torch function as a graph, by running it once. Gradients that it takes are traced with the rest."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lzero_ext.utils.graphs.decompositions import DECOMPOSITIONS
from lzero_ext.utils.graphs.onnx_graph import UntraceableError, Value, constant, to_model
from lzero_ext.utils.graphs.operators import TRANSLATIONS

# What these return depends on no tensor's numbers.
FACTORIES = {"arange", "empty", "full", "lift_fresh", "ones", "scalar_tensor", "zeros"}
FACTORIES |= {name for kind in ("zeros", "ones", "full") for name in (f"{kind}_like", f"new_{kind}")}


class Trace(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]
    weights: list[tuple[Value, Tensor]]  # all other tensors that the function read

    def to_model(self, dynamic_batch: bool) -> bytes:
        """As ONNX, with the weights as its last inputs."""
        inputs = {f"input{n}": value for n, value in enumerate(self.inputs)}
        outputs = {f"output{n}": value for n, value in enumerate(self.outputs)}
        weights = {f"weight{n}": value for n, (value, _) in enumerate(self.weights)}
        return to_model(inputs | weights, outputs, [*inputs, *outputs] if dynamic_batch else ()).SerializeToString()


def trace_function(function: Callable[..., Sequence[Tensor]], arguments: Sequence[Tensor]) -> Trace:
    tracer = _Tracer()
    inputs = [tracer.register_tensor(each, _copy_type(each, Value())) for each in arguments]
    with _ForbidDataAccess(), tracer:
        results = function(*arguments)
    return Trace(inputs, [tracer.get_value(each) for each in results], tracer.weights)


class _ForbidDataAccess(TorchFunctionMode):
    """These ways of reading a tensor use no operator, so what they read would become a constant."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__):
            raise UntraceableError(func.__name__)
        return func(*args, **(kwargs or {}))


class _Tracer(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self._values: dict[int, tuple[Value, Tensor]] = {}  # by a tensor's id, which is its own while it is held here
        self.weights: list[tuple[Value, Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to be skipped by it, torch would import it, which takes over a second

    def register_tensor(self, tensor: Tensor, value: Value) -> Value:
        self._values[id(tensor)] = value, tensor
        return value

    def get_value(self, tensor: Tensor) -> Value:
        if id(tensor) not in self._values:
            if not tensor.is_contiguous():
                raise UntraceableError("a weight that is not contiguous")
            self.weights.append((self.register_tensor(tensor, _copy_type(tensor, Value())), tensor))
        return self._values[id(tensor)][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in FACTORIES:
            self.register_tensor(result := func(*args, **kwargs), constant(result.numpy()))
            return result
        if _accepts_arguments(DECOMPOSITIONS.get(name), *args, **kwargs):
            with self:
                if (result := DECOMPOSITIONS[name](*args, **kwargs)) is not NotImplemented:
                    return result
        in_training = name == "native_batch_norm" and args[5]  # it then changes its statistics
        if in_training or not _accepts_arguments(TRANSLATIONS.get(name), None, *args, **kwargs):
            raise UntraceableError(str(func))
        result = func(*args, **kwargs)
        typed_results = tree_map_only(Tensor, lambda each: _copy_type(each, Value()), result)
        translated = TRANSLATIONS[name](typed_results, *tree_map_only(Tensor, self.get_value, args), **kwargs)
        for tensor, value in zip(tree_leaves(result), tree_leaves(translated), strict=True):
            self.register_tensor(tensor, _copy_type(tensor, value))
        return result


def _accepts_arguments(function: Callable | None, *args: Any, **kwargs: Any) -> bool:
    """Whether this form of an operator is one that `function` was written for."""
    try:
        inspect.signature(function).bind(*args, **kwargs)  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def _copy_type(tensor: Tensor, value: Value) -> Value:
    value.shape, value.dtype = tuple(tensor.shape), torch.empty(0, dtype=tensor.dtype).numpy().dtype
    return value
