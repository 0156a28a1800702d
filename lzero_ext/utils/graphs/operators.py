"""Torch's operators in ONNX, by their names in ATen.

Each translation takes torch's result, for its shape and type, and then the operator's own arguments. None puts the
length of a leading axis into the graph unless it must, so a function of rows works for any number of them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lzero_ext.utils.graphs.onnx_graph import Node, UntraceableError, Value, constant, get_onnx_type, op

Translation = Callable[..., Value | Sequence[Value]]


def _cast(dtype: np.dtype, operand: Any) -> Value:
    if not isinstance(operand, Value):
        return constant(np.asarray(operand, dtype))
    return operand if operand.dtype == dtype else op("Cast", operand, to=get_onnx_type(dtype))


def _elementwise(kind: str) -> Translation:
    def unary(result: Value, x: Value) -> Value:
        return op(kind, _cast(result.dtype, x))

    def binary(result: Value, left: Value, right: Any) -> Value:
        return op(kind, _cast(result.dtype, left), _cast(result.dtype, right))

    return binary if kind in ("Mul", "Div", "Pow", "Max", "Min") else unary


def _comparison(kind: str) -> Translation:
    def translate(result: Value, left: Value, right: Any) -> Value:
        dtype = np.result_type(left.dtype, right.dtype if isinstance(right, Value) else right)
        return op(kind, _cast(dtype, left), _cast(dtype, right))

    return translate


def _add_or_subtract(kind: str) -> Translation:
    def translate(result: Value, left: Any, right: Any, alpha: float = 1) -> Value:
        right = _cast(result.dtype, right)
        return op(
            kind, _cast(result.dtype, left), right if alpha == 1 else op("Mul", right, _cast(result.dtype, alpha))
        )

    return translate


def _reduction(kind: str) -> Callable[..., Value]:
    def translate(result: Value, x: Value, axes: Sequence[int] = (), keep: bool = False, dtype: None = None) -> Value:
        return op(kind, _cast(result.dtype, x), list(axes or ()), keepdims=int(keep))

    return translate


def _sum(result: Value, x: Value, axes: Sequence[int] = (), keep: bool = False, dtype: None = None) -> Value:
    if axes == [len(x.shape) - 2] and x.dtype == np.float32:  # as a product, it is eight times faster
        return op("MatMul", np.ones((1, x.shape[-2]) if keep else x.shape[-2], np.float32), x)
    return _reduction("ReduceSum")(result, x, axes, keep)


def _clamp(result: Value, x: Value, low: Any = None, high: Any = None) -> Value:
    x = _cast(result.dtype, x)
    x = x if low is None else op("Max", x, _cast(result.dtype, low))
    return x if high is None else op("Min", x, _cast(result.dtype, high))


def _get_transpose_input(x: Value) -> Value | None:
    """What `x` is the transpose of, if it is one."""
    return x.node.inputs[0] if x.node and x.node.attributes.get("perm") == [1, 0] else None


def _transpose(result: Value, x: Value, one: int, other: int) -> Value:
    order = list(range(len(x.shape)))
    if x.node and x.node.kind == "Transpose":  # as one, which a product can then absorb
        order, x = list(x.node.attributes["perm"]), x.node.inputs[0]
    order[one], order[other] = order[other], order[one]
    return x if order == sorted(order) else op("Transpose", x, perm=order)


def _gemm(result: Value, left: Value, right: Value, *bias: Value) -> Value:
    a, b = _get_transpose_input(left), _get_transpose_input(right)
    return op("Gemm", a or left, b or right, *bias, transA=int(a is not None), transB=int(b is not None))


def _leaky_relu_backward(result: Value, grad: Value, x: Value, slope: float, _: bool) -> Value:
    step = op("HardSigmoid", x, alpha=1e30, beta=0.0)  # several times faster than Sign, or a comparison
    return op("Mul", grad, op("Max", step, float(slope)))


def _matrix_by_vector(result: Value, matrix: Value, vector: Value) -> Value:
    """As a row by a matrix, for which there is a fast kernel."""
    return op("Reshape", op("Gemm", op("Unsqueeze", vector, [0]), matrix, transB=1), [-1])


def _reshape(result: Value, x: Value, *_: Any) -> Value:
    return x if x.shape == result.shape else op("Reshape", x, [-1, *result.shape[1:]] if result.shape else [])


def _expand(result: Value, x: Value, *_: Any) -> Value:
    before = (1,) * (len(result.shape) - len(x.shape)) + x.shape
    return op("Expand", x, [1 if old == new else new for old, new in zip(before, result.shape, strict=True)])


def _slice(
    result: Value, x: Value, axis: int = 0, start: int | None = 0, end: int | None = None, step: int = 1
) -> Value:
    whole = not start and (end is None or end >= 2**62) and step == 1
    return x if whole else op("Slice", x, [start or 0], [2**62 if end is None else end], [axis], [step])


def _pad_axis(result: Value, x: Value, axis: int, start: int) -> Value:
    """`x` with zeros on both sides of one axis."""
    shape, length = list(result.shape), x.shape[axis] if len(x.shape) == len(result.shape) else 1
    axis, start = axis % len(shape), start % shape[axis]
    before, after = (
        np.zeros([*shape[:axis], n, *shape[axis + 1 :]], "f") for n in (start, shape[axis] - start - length)
    )
    middle = op("Reshape", x, [*shape[:axis], length, *shape[axis + 1 :]])
    return op("Concat", before, middle, after, axis=axis)


def _slice_backward(result: Value, x: Value, _: Any, axis: int, start: int, end: int, step: int) -> Value:
    if step != 1:
        raise UntraceableError("the gradient of a slice with a step")
    return x if x.shape == result.shape else _pad_axis(result, x, axis, start)


def _pad(result: Value, x: Value, widths: Sequence[int], fill: float = 0) -> Value:
    axes = [-1 - n for n in range(len(widths) // 2)]
    return op("Pad", x, [*widths[::2], *widths[1::2]], _cast(x.dtype, fill), axes)


def _layer_norm(
    results: Any, x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    inputs = [x, weight or np.ones(shape, np.float32), *filter(None, [bias])]
    return Node("LayerNormalization", inputs, 3, axis=-len(shape), epsilon=epsilon).results


def _batch_norm(results: Any, x: Value, *rest: Any) -> list[Value]:
    *weights, _, _, epsilon = rest
    return [op("BatchNormalization", x, *weights, epsilon=epsilon), Value(), Value()]  # only training uses the others


def _split(results: Sequence[Value], x: Value, _: Any, axis: int = 0) -> list[Value]:
    return Node("Split", [x, [each.shape[axis] for each in results]], len(results), axis=axis).results


_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "exp", "log", "mul", "neg", "pow", "reciprocal", "relu", "sigmoid")},
    **{name: name.title() for name in ("sqrt", "tanh")},
    **{"maximum": "Max", "minimum": "Min", "softplus": "Softplus", "div": "Div", "bitwise_not": "Not"},
}
_COMPARISONS = {"eq": "Equal", "gt": "Greater", "lt": "Less", "ge": "GreaterOrEqual", "le": "LessOrEqual"}
_REDUCTIONS = {"mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}

TRANSLATIONS: dict[str, Translation] = {
    **{name: _elementwise(kind) for name, kind in _ELEMENTWISE.items()},
    **{name: _comparison(kind) for name, kind in _COMPARISONS.items()},
    **{name: _reduction(kind) for name, kind in _REDUCTIONS.items()},
    **dict.fromkeys(("alias", "clone", "detach"), lambda result, x, **_: x),
    **dict.fromkeys(("view", "_unsafe_view", "reshape"), _reshape),
    **dict.fromkeys(("split", "split_with_sizes"), _split),
    "add": _add_or_subtract("Add"),
    "sub": _add_or_subtract("Sub"),
    "rsub": lambda result, left, right: _add_or_subtract("Sub")(result, right, left),
    "sum": _sum,
    "clamp": _clamp,
    "mm": _gemm,
    "addmm": lambda result, bias, left, right: _gemm(result, left, right, bias),
    "bmm": lambda result, left, right: op("MatMul", left, right),
    "baddbmm": lambda result, bias, left, right: op("Add", op("MatMul", left, right), bias),
    "transpose": _transpose,
    "leaky_relu": lambda result, x, slope=0.01: op("LeakyRelu", x, alpha=slope),
    "leaky_relu_backward": _leaky_relu_backward,
    "mv": _matrix_by_vector,
    "t": lambda result, x: x if len(x.shape) < 2 else _get_transpose_input(x) or op("Transpose", x, perm=[1, 0]),
    "native_layer_norm": _layer_norm,
    "native_batch_norm": _batch_norm,
    "_softmax": lambda result, x, axis, _: op("Softmax", x, axis=axis),
    "_log_softmax": lambda result, x, axis, _: op("LogSoftmax", x, axis=axis),
    "argmax": lambda result, x, axis: op("ArgMax", x, axis=axis, keepdims=0),
    "cumsum": lambda result, x, axis: op("CumSum", x, axis),
    "flip": lambda result, x, axes: op("Slice", x, *([n] * len(axes) for n in (-1, -(2**62))), axes, [-1] * len(axes)),
    "where": lambda result, condition, if_true, if_false: op(
        "Where", condition, _cast(result.dtype, if_true), _cast(result.dtype, if_false)
    ),
    "masked_fill": lambda result, x, condition, fill: op("Where", condition, _cast(x.dtype, fill), x),
    "_to_copy": lambda result, x, **_: _cast(result.dtype, x),
    "expand": _expand,
    "unsqueeze": lambda result, x, axis: op("Unsqueeze", x, [axis]),
    "squeeze": lambda result, x, axis: x if x.shape == result.shape else op("Squeeze", x, np.ravel(axis)),
    "cat": lambda result, parts, axis=0: op("Concat", *(_cast(result.dtype, each) for each in parts), axis=axis),
    "stack": lambda result, parts, axis=0: op("Concat", *(op("Unsqueeze", each, [axis]) for each in parts), axis=axis),
    "select": lambda result, x, axis, index: op("Gather", x, index, axis=axis),
    "unbind": lambda results, x, axis=0: [op("Gather", x, index, axis=axis) for index in range(len(results))],
    "slice": _slice,
    "select_backward": lambda result, x, _, axis, index: _pad_axis(result, x, axis, index),
    "slice_backward": _slice_backward,
    "constant_pad_nd": _pad,
}
