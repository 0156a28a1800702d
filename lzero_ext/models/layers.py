"""The layers that the networks are built from."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_ext.models.config import ModelConfig


class BatchNorm(nn.BatchNorm1d):
    """Over the last axis, with any batch dimensions before it."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.reshape(-1, self.num_features)).view(features.shape)


def create_mlp(inputs: int, outputs: int, config: ModelConfig, widths: Sequence[int] | None = None) -> nn.Sequential:
    """Return an MLP with hidden layers of `widths`, or two of `config.hidden_size`. Only the first is normalized."""
    sizes = [inputs, *([config.hidden_size] * 2 if widths is None else widths)]
    layers: list[nn.Module] = []
    for in_size, out_size in itertools.pairwise(sizes):
        norm = [] if layers else [BatchNorm(out_size) if config.norm_type == "BN" else nn.LayerNorm(out_size)]
        layers += [nn.Linear(in_size, out_size), *norm, nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))


def normalize_latent(latent: Tensor) -> Tensor:
    return functional.layer_norm(latent, [int(latent.shape[-1])])  # the ONNX exporter needs a Python int


def one_hot(index: Tensor, size: int) -> Tensor:
    """Unlike torch's, it does not read the indices to validate them, and so can be traced."""
    return (index[..., None] == torch.arange(size, device=index.device)).float()


class ResidualLogitHead(nn.Module):
    """Adds the output of `head` to initial logits, which are the last columns of its input."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor) -> Tensor:
        residual = self.head(features)
        return residual + features[..., -residual.shape[-1] :]
