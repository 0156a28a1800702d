"""Scalars, such as values and rewards, as distributions over bins."""

import math

import torch
from torch import Tensor, nn

FIT_STEPS = 60
RIDGE = 1e-3


class Support(nn.Module):
    """Bins from -limit to limit, evenly spaced under MuZero's signed square root.

    Encoding and decoding are linear in the value itself, not in its root. A decoded distribution is
    therefore a true mean, and a rare large penalty has its full weight.
    """

    bins: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("bins", torch.linspace(-1, 1, count))

    def set_range(self, limit: float, unit: float = 1.0) -> None:
        """Space the bins from -`limit` to `limit`. The square root is taken of values divided by `unit`."""
        roots = torch.linspace(-1, 1, len(self.bins), dtype=torch.float64) * (math.sqrt(limit / unit + 1) - 1)
        self.bins.copy_(unit * roots.sign() * roots.abs() * (roots.abs() + 2))

    def encode(self, value: Tensor) -> Tensor:
        """Split each value (...) between its two nearest bins (..., count)."""
        below, above = self.bins[:-1], self.bins[1:]
        crossed = ((value[..., None] - below) / (above - below)).clamp(0, 1)  # of each gap between bins
        edge = torch.zeros_like(value[..., None])
        return torch.cat([edge + 1, crossed], -1) - torch.cat([crossed, edge], -1)

    def decode(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) @ self.bins

    def compute_loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the cross-entropy (...) of `logits` (..., count) with the two-hot encoding of `target` (...)."""
        return -(logits.log_softmax(-1) * self.encode(target)).sum(-1)


class ScalarSupport(nn.Module):
    """One output that is the scalar itself, fitted by squared error."""

    def decode(self, output: Tensor) -> Tensor:
        return output.squeeze(-1)

    def compute_loss(self, output: Tensor, target: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.decode(output), target, reduction="none")


@torch.no_grad()
def refit_head(layer: nn.Linear, outputs: slice, features: Tensor, old_bins: Tensor, support: Support) -> None:
    """Fit the `outputs` of `layer`, which are logits over `old_bins`, to give the same means over `support.bins`.

    `features` (N, H) are sample inputs of `layer`. Two-hot projection keeps the mean of each distribution exactly.
    """
    features = features.double()
    target = layer(features.float())[:, outputs].softmax(-1).double() @ support.encode(old_bins).double()
    inputs = nn.functional.pad(features, (0, 1), value=1)
    # In whitened coordinates the fit is well conditioned, and a ridge regression on the logarithms starts it.
    left, singular, right = torch.linalg.svd(inputs, full_matrices=False)
    projection = right.T * singular / (singular**2 + RIDGE * singular[0] ** 2 / len(inputs))
    whitened, bins = inputs @ projection, support.bins.double()
    floor = 1e-4 * (old_bins[-1] / bins.abs()).clamp(max=1)  # so that far bins do not move the mean
    weights = (left.T @ (target + floor).log()).requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=FIT_STEPS, line_search_fn="strong_wolfe", tolerance_grad=0)
    smoothed = (target + floor) / (1 + floor.sum())

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = -(smoothed * (whitened @ weights).log_softmax(-1)).sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    fitted = (projection @ weights).T
    layer.weight[outputs], layer.bias[outputs] = fitted[:, :-1], fitted[:, -1]
