"""Action distributions: what the policy head's output means, and how an action enters a network.

A distribution holds no tensors. Its methods take the head's `output` (..., output_size).
"""

import abc
import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from lzero_ext.models.layers import one_hot
from lzero_ext.spaces.actions import ActionSpec

ACTION_GAIN = 4.0  # so that a few action inputs are not negligible beside many latent inputs
MIN_STD, MAX_STD = 0.1, 1.0


class ActionDistribution(abc.ABC):
    action_shape: tuple[int, ...]
    output_size: int
    embedding_size: int
    choice_counts: Sequence[int] = ()  # the sizes of the one-hots that an action vector starts with
    std: float | None = None  # of continuous entries, if it is fixed

    @abc.abstractmethod
    def sample(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return random actions (..., *action_shape)."""

    @abc.abstractmethod
    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        """Return the log-probability or log-density (...) of `action`."""

    @abc.abstractmethod
    def mode(self, output: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the most probable actions. `mask` is the trainer's, and false for illegal discrete choices."""

    @abc.abstractmethod
    def embed(self, action: Tensor) -> Tensor:
        """Return `action` as a network input (..., embedding_size)."""

    @abc.abstractmethod
    def get_parameters(self, output: Tensor) -> Tensor:
        """Return what a search proposes candidates from, (..., output_size)."""

    @abc.abstractmethod
    def compute_loss(self, output: Tensor, target: Tensor, entropy_weight: float) -> Tensor:
        """Return the cross-entropy (...) with `target` (..., output_size), less the weighted entropy."""


class Categorical(ActionDistribution):
    """Indices below `size`. The output is logits, the parameters are log-probabilities, a target is probabilities."""

    def __init__(self, size: int) -> None:
        self.action_shape, self.output_size, self.embedding_size = (), size, size

    def sample(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        probabilities = output.softmax(-1).reshape(-1, self.output_size)
        return torch.multinomial(probabilities, 1, generator=generator).view(output.shape[:-1])

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        return (self.get_parameters(output) * one_hot(action, self.output_size)).sum(-1)

    def mode(self, output: Tensor, mask: Tensor | None = None) -> Tensor:
        return (output if mask is None else output.masked_fill(~mask, -math.inf)).argmax(-1)

    def embed(self, action: Tensor) -> Tensor:
        return ACTION_GAIN * one_hot(action, self.output_size)

    def get_parameters(self, output: Tensor) -> Tensor:
        return output.log_softmax(-1)

    def compute_loss(self, output: Tensor, target: Tensor, entropy_weight: float) -> Tensor:
        """No mask is applied: below a root only the policy can know which actions are legal, so it must learn that."""
        log_policy = self.get_parameters(output)
        if entropy_weight:
            target = target - entropy_weight * log_policy.exp()
        return -(target * log_policy).sum(-1)


class Gaussian(ActionDistribution):
    """Vectors with a mean in [-1, 1]. Parameters and targets are the mean and then, if it is learned, the std."""

    def __init__(self, size: int, std: float | None) -> None:
        """`std` is None for a standard deviation that is learned for each state."""
        self.action_shape, self.output_size, self.embedding_size = (size,), size if std else 2 * size, size
        self._size, self.std = size, std

    def get_std(self, output: Tensor) -> Tensor:
        if self.std is not None:
            return torch.full_like(output, self.std)
        return MIN_STD + (MAX_STD - MIN_STD) * output[..., self._size :].sigmoid()

    def sample(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return torch.normal(self.mode(output), self.get_std(output), generator=generator)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        return torch.distributions.Normal(self.mode(output), self.get_std(output)).log_prob(action).sum(-1)

    def mode(self, output: Tensor, mask: Tensor | None = None) -> Tensor:
        return output[..., : self._size].tanh()

    def embed(self, action: Tensor) -> Tensor:
        return ACTION_GAIN * action

    def get_parameters(self, output: Tensor) -> Tensor:
        return self.mode(output) if self.std else torch.cat([self.mode(output), self.get_std(output)], -1)

    def compute_loss(self, output: Tensor, target: Tensor, entropy_weight: float) -> Tensor:
        """At a fixed standard deviation, the cross-entropy is proportional to the squared error of the mean."""
        error = functional.mse_loss(self.mode(output), target[..., : self._size], reduction="none")
        if self.std:
            return error.sum(-1)
        std = self.get_std(output)
        return ((error + target[..., self._size :] ** 2) / (2 * std**2) + (1 - entropy_weight) * std.log()).sum(-1)


class MultiCategorical(ActionDistribution):
    """`count` independent choices among `size`, as concatenated one-hots. Parameters and targets are probabilities."""

    def __init__(self, count: int, size: int) -> None:
        self.output_size = self.embedding_size = count * size
        self.choice_counts = [size] * count
        self.action_shape, self._shape, self._choice = (count * size,), (count, size), Categorical(size)

    def sample(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return one_hot(self._choice.sample(self._unflatten(output), generator), self._shape[1]).flatten(-2)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        return -self.compute_loss(output, action, 0.0)

    def mode(self, output: Tensor, mask: Tensor | None = None) -> Tensor:
        choices = self._choice.mode(self._unflatten(output), None if mask is None else self._unflatten(mask))
        return one_hot(choices, self._shape[1]).flatten(-2)

    def embed(self, action: Tensor) -> Tensor:
        return ACTION_GAIN * action

    def get_parameters(self, output: Tensor) -> Tensor:
        return self._unflatten(output).softmax(-1).flatten(-2)

    def compute_loss(self, output: Tensor, target: Tensor, entropy_weight: float) -> Tensor:
        return self._choice.compute_loss(self._unflatten(output), self._unflatten(target), entropy_weight).sum(-1)

    def _unflatten(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(*tensor.shape[:-1], *self._shape)


class Composite(ActionDistribution):
    """Independent parts whose actions are vectors, concatenated. Those with one-hots come first."""

    def __init__(self, parts: Sequence[ActionDistribution]) -> None:
        self.parts, self._widths = parts, [part.embedding_size for part in parts]
        self.output_size, self.embedding_size = sum(part.output_size for part in parts), sum(self._widths)
        self.action_shape, self.std = (self.embedding_size,), parts[-1].std
        self.choice_counts = [size for part in parts for size in part.choice_counts]

    def sample(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return torch.cat([part.sample(own, generator) for part, own in self._split(output)], -1)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        pairs = zip(self._split(output), action.split(self._widths, -1), strict=True)
        return torch.stack([part.log_prob(own, own_action) for (part, own), own_action in pairs]).sum(0)

    def mode(self, output: Tensor, mask: Tensor | None = None) -> Tensor:
        masks = [None] * len(self.parts) if mask is None else mask.split(self._widths, -1)
        pairs = zip(self._split(output), masks, strict=True)
        return torch.cat([part.mode(own, own_mask) for (part, own), own_mask in pairs], -1)

    def embed(self, action: Tensor) -> Tensor:
        return ACTION_GAIN * action

    def get_parameters(self, output: Tensor) -> Tensor:
        return torch.cat([part.get_parameters(own) for part, own in self._split(output)], -1)

    def compute_loss(self, output: Tensor, target: Tensor, entropy_weight: float) -> Tensor:
        pairs = zip(self._split(output), self._split(target), strict=True)
        return torch.stack([part.compute_loss(own, goal, entropy_weight) for (part, own), (_, goal) in pairs]).sum(0)

    def _split(self, output: Tensor) -> list[tuple[ActionDistribution, Tensor]]:
        return list(zip(self.parts, output.split([part.output_size for part in self.parts], -1), strict=True))


def create_distribution(actions: ActionSpec, std: float | None) -> ActionDistribution:
    """`std` is that of the continuous dimensions, or None to learn it."""
    if actions.is_discrete:
        return Categorical(actions.size)
    runs = itertools.groupby(actions.choice_counts)
    parts: list[ActionDistribution] = [MultiCategorical(len(list(run)), size) for size, run in runs]
    if continuous_size := actions.size - sum(actions.factors):
        parts.append(Gaussian(continuous_size, std))
    return parts[0] if len(parts) == 1 else Composite(parts)
