"""Operators that ONNX lacks, in terms of those that it has. Most are the gradients of common layers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

NO_REDUCTION = 0


def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, rstd: Tensor, weight: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    (width,) = shape
    normal, inner = (x - mean) * rstd, grad if weight is None else grad * weight
    through = (inner - inner.mean(-1, True) - normal * (inner * normal).mean(-1, True)) * rstd
    if weight is None:
        return through, None, None
    return through, (grad * normal).reshape(-1, width).sum(0), grad.reshape(-1, width).sum(0)


def _unreduced(loss: Callable[..., Tensor], index: int) -> Callable[..., Any]:
    """A loss or its gradient, whose argument at `index` says how it is reduced."""

    def decompose(*arguments: Any) -> Any:
        before, reduction, after = arguments[:index], arguments[index : index + 1], arguments[index + 1 :]
        return loss(*before, *after) if reduction == (NO_REDUCTION,) else NotImplemented

    return decompose


def _cross_entropy(x: Tensor, target: Tensor, *weights: None) -> Any:
    return NotImplemented if weights != (None, None) else torch.nn.functional.softplus(x) - x * target


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "lerp": lambda start, end, share: start + (end - start) * share,
    "native_layer_norm_backward": _layer_norm_backward,
    "threshold_backward": lambda grad, x, threshold: grad * (x > threshold),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "_softmax_backward_data": lambda grad, y, axis, _: y * (grad - (grad * y).sum(axis, True)),
    "_log_softmax_backward_data": lambda grad, y, axis, _: grad - y.exp() * grad.sum(axis, True),
    "binary_cross_entropy_with_logits": _unreduced(_cross_entropy, 4),
    "mse_loss": _unreduced(lambda x, target: (error := x - target) * error, 2),
    "mse_loss_backward": _unreduced(lambda grad, x, target: 2 * grad * (x - target), 3),
}
