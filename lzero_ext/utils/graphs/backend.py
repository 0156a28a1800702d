"""The graph backend: runs a function of tensors in ONNX Runtime on the CPU, or as a CUDA graph on a GPU.

Eager torch is the reference and the fallback. A traceable function is pure: it runs the same operators for all inputs
of the same shapes, and modifies nothing in place. It may read weights, and sees changes made to them in place.
"""

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from lzero_ext.utils.graphs.onnx_graph import UntraceableError, get_onnx_type
from lzero_ext.utils.graphs.runtime import MissingKernelError, open_session
from lzero_ext.utils.graphs.tracing import trace_function

logger = logging.getLogger(__name__)

Function = Callable[..., Sequence[Tensor]]
TRACED_BATCH_SIZES = (2, 3)  # both must give the same graph; one row could not be told from an axis that is broadcast
MAX_BINDINGS = 32  # each holds buffers for one number of rows


class GraphFunction:
    def __init__(
        self,
        function: Function,
        device: torch.device,
        is_traceable: bool = True,
        dynamic_batch: bool = False,
        host_output_count: int | None = None,
    ) -> None:
        """With `dynamic_batch`, all inputs and outputs have a leading batch axis, and one graph serves any size.

        Outputs are NumPy arrays. On a GPU, those after the first `host_output_count` stay tensors on the device.
        """
        self._function, self._device, self._is_traceable = function, device, is_traceable
        self._dynamic_batch, self._host_output_count = dynamic_batch, host_output_count
        self._runners: dict[Any, Callable[..., Sequence[Any]]] = {}  # by the shapes and dtypes of the inputs

    def __call__(self, *inputs: Any) -> list[Any]:
        key = tuple([(each.shape[self._dynamic_batch :], each.dtype) for each in inputs])
        if (runner := self._runners.get(key)) is None:
            with torch.inference_mode(False), torch.no_grad():
                runner = self._runners[key] = self._create_runner(inputs)
        outputs = list(runner(*inputs))
        if isinstance(outputs[0], Tensor):
            host = slice(None if self._device.type == "cpu" else self._host_output_count)
            outputs[host] = [each.detach().cpu().numpy() for each in outputs[host]]
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        """A copy traces its own graphs, on its own weights."""
        return {**vars(self), "_runners": {}}

    @torch.no_grad()
    def run_eager(self, *inputs: Any) -> Sequence[Tensor]:
        writable = (each if isinstance(each, Tensor) else np.require(each, requirements="W") for each in inputs)
        return self._function(*(torch.as_tensor(each, device=self._device) for each in writable))

    def _create_runner(self, inputs: Sequence[Any]) -> Callable[..., Sequence[Any]]:
        if self._is_traceable and self._device.type == "cpu":
            try:
                return _Session(self._function, inputs, self._dynamic_batch)
            except (UntraceableError, MissingKernelError) as error:
                logger.debug("%s runs in eager torch, because of %s", self._function, error)
        elif self._is_traceable and not self._dynamic_batch:
            return _CudaGraph(self._function, [torch.tensor(each, device=self._device) for each in inputs])
        return self.run_eager


class StructuredGraphFunction:
    """A `GraphFunction` from a tree of arrays, such as a named tuple, to a dict of tensors on the device.

    The next call may overwrite those tensors.
    """

    def __init__(
        self, function: Callable[[Any], dict[str, Tensor]], device: torch.device, is_traceable: bool = True
    ) -> None:
        self._function, self._device, self.is_traceable = function, device, is_traceable
        self._graphs: dict[tuple[bool, ...], GraphFunction] = {}  # by which leaves are None
        self._output_names: list[str] = []

    def __call__(self, tree: Any) -> dict[str, Tensor]:
        leaves = pytree.tree_leaves(tree)
        if (is_none := tuple(leaf is None for leaf in leaves)) not in self._graphs:
            function = functools.partial(self._call_with_leaves, pytree.tree_structure(tree), is_none)
            self._graphs[is_none] = GraphFunction(function, self._device, self.is_traceable, host_output_count=0)
        outputs = self._graphs[is_none](*(leaf for leaf in leaves if leaf is not None))
        return dict(zip(self._output_names, map(torch.as_tensor, outputs), strict=True))

    def _call_with_leaves(self, structure: Any, is_none: Sequence[bool], *tensors: Tensor) -> list[Tensor]:
        remaining = iter(tensors)
        outputs = self._function(
            pytree.tree_unflatten([None if flag else next(remaining) for flag in is_none], structure)
        )
        self._output_names = list(outputs)
        return list(outputs.values())


class _Session:
    """The function in ONNX Runtime, which reads the weights where torch keeps them."""

    def __init__(self, function: Function, arrays: Sequence[np.ndarray], dynamic_batch: bool) -> None:
        examples = (
            [[each.take([0] * rows, 0) for each in arrays] for rows in TRACED_BATCH_SIZES]
            if dynamic_batch
            else [arrays]
        )
        traces = [trace_function(function, [torch.tensor(each) for each in example]) for example in examples]
        model, *others = {each.to_model(dynamic_batch) for each in traces}
        if others:
            raise UntraceableError("a number of rows that is written into the graph")
        self._session, self._trace, self._dynamic_batch = open_session(model), traces[0], dynamic_batch
        self._bindings: dict[int | None, tuple[Any, list[np.ndarray], list[np.ndarray]]] = {}
        self._weights = [tensor for _, tensor in self._trace.weights]
        self._addresses: list[int] = []
        self._lock = threading.Lock()  # on the buffers

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        rows = len(arrays[0]) if self._dynamic_batch else None
        with self._lock:
            if (addresses := list(map(Tensor.data_ptr, self._weights))) != self._addresses:
                self._addresses, self._bindings = addresses, {}  # sending a tensor to another process moves it
            binding, inputs, outputs = self._bindings.get(rows) or self._bind(rows)
            for buffer, array in zip(inputs, arrays, strict=True):
                buffer[...] = array
            self._session.run_with_iobinding(binding)
            return [each.copy() for each in outputs]

    def _bind(self, rows: int | None) -> tuple[Any, list[np.ndarray], list[np.ndarray]]:
        if len(self._bindings) >= MAX_BINDINGS:
            del self._bindings[next(iter(self._bindings))]
        trace, binding = self._trace, self._session.io_binding()
        inputs, outputs = (
            [np.empty(each.shape if rows is None else (rows, *each.shape[1:]), each.dtype) for each in values]
            for values in (trace.inputs, trace.outputs)
        )
        weights = [tensor.detach().numpy() for tensor in self._weights]
        for ports, bind, arrays in (
            (self._session.get_inputs(), binding.bind_input, inputs + weights),
            (self._session.get_outputs(), binding.bind_output, outputs),
        ):
            for port, array in zip(ports, arrays, strict=True):
                bind(port.name, "cpu", 0, get_onnx_type(array.dtype), array.shape, array.ctypes.data)
        self._bindings[rows] = binding, inputs, outputs
        return self._bindings[rows]


class _CudaGraph:
    """The function's kernels, captured once and launched together."""

    def __init__(self, function: Function, inputs: list[Tensor]) -> None:
        self._inputs, self._graph = inputs, torch.cuda.CUDAGraph()
        with torch.cuda.device(inputs[0].device):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # libraries set themselves up on a first run, which cannot be captured
                function(*inputs)
            with torch.cuda.graph(self._graph, stream=stream):
                self._outputs = function(*inputs)

    def __call__(self, *arrays: np.ndarray) -> Sequence[Tensor]:
        for buffer, array in zip(self._inputs, arrays, strict=True):
            buffer.copy_(torch.tensor(array))
        self._graph.replay()
        return self._outputs
