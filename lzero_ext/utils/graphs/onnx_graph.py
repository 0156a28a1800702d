"""An ONNX graph, held as values that know how they are computed."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 8


class UntraceableError(Exception):
    """A function does something that has no translation. It is stopped before it changes anything in place."""


@dataclasses.dataclass(eq=False)
class Value:
    """One result of a node or, with no node, an input of the graph. The shape and type are those that torch gave."""

    node: "Node | None" = None
    shape: tuple[int, ...] = ()
    dtype: np.dtype = dataclasses.field(default=np.dtype(np.float32))


class Node:
    def __init__(self, kind: str, inputs: Sequence[Any], results: int = 1, **attributes: Any) -> None:
        """An input that is no `Value` is a constant: an array, or Python's ints (int64) or floats (float32)."""
        self.kind, self.attributes = kind, attributes
        self.inputs = [each if isinstance(each, Value) else constant(each) for each in inputs]
        self.results = [Value(self) for _ in range(results)]


def op(kind: str, *inputs: Any, **attributes: Any) -> Value:
    return Node(kind, inputs, **attributes).results[0]


def constant(numbers: Any) -> Value:
    array = np.asarray(numbers)
    if not isinstance(numbers, np.ndarray):
        array = array.astype(np.float32 if array.dtype == np.float64 and array.size else np.int64)
    value = op("Constant", value=numpy_helper.from_array(array))
    value.shape, value.dtype = array.shape, array.dtype
    return value


def get_onnx_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def to_model(
    inputs: Mapping[str, Value], outputs: Mapping[str, Value], dynamic_batch: Sequence[str] = ()
) -> onnx.ModelProto:
    """Only the nodes that `outputs` need are kept. The inputs named in `dynamic_batch` take any length along axis 0."""
    names, numbers = {value: name for name, value in inputs.items()}, itertools.count()
    nodes, stack = [], list(outputs.values())
    while stack:
        value = stack.pop()
        if value in names or value.node is None:
            continue
        node = value.node
        if missing := [each for each in node.inputs if each not in names]:
            stack += [value, *missing]
            continue
        names |= {result: f"v{next(numbers)}" for result in node.results}
        input_names, output_names = ([names[each] for each in values] for values in (node.inputs, node.results))
        nodes.append(helper.make_node(node.kind, input_names, output_names, **node.attributes))
    nodes += [helper.make_node("Identity", [names[value]], [name]) for name, value in outputs.items()]

    def create_value_info(name: str, value: Value) -> onnx.ValueInfoProto:
        shape: Any = ("batch", *value.shape[1:]) if name in dynamic_batch else value.shape
        return helper.make_tensor_value_info(name, get_onnx_type(value.dtype), shape)

    input_infos, output_infos = ([create_value_info(*item) for item in values.items()] for values in (inputs, outputs))
    graph = helper.make_graph(nodes, "lzero_ext", input_infos, output_infos)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
