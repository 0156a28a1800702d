"""Value functions: of states, of actions, or of afterstates. Each predicts a distribution over a `Support`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_ext.models.config import ModelConfig
from lzero_ext.models.distributions import ACTION_GAIN, ActionDistribution
from lzero_ext.models.dynamics import Dynamics
from lzero_ext.models.layers import create_mlp, normalize_latent
from lzero_ext.models.support import Support

ADVANTAGE_GAIN = 0.1


class StateValue(nn.Module):
    """V(s) from one head, as in the papers."""

    head_count, is_q_function = 1, False

    def __init__(
        self, latent_size: int, distribution: ActionDistribution, dynamics: Dynamics | None, config: ModelConfig
    ) -> None:
        super().__init__()
        self._distribution = distribution
        self._dynamics: Any = [dynamics]  # in a list, so that it is not registered as a submodule a second time
        input_size, widths = self._get_input_size(latent_size), config.value_head_hidden_channels
        self.heads = nn.ModuleList(
            create_mlp(input_size, config.value_bins, config, widths) for _ in range(self.head_count)
        )
        self.support = Support(config.value_bins)

    def get_input(self, latent: Tensor, action: Tensor) -> Tensor:
        """Return what the heads read, for `latent` (..., D) and `action` (..., *action_shape)."""
        return latent

    def forward(self, value_input: Tensor) -> Tensor:
        """Return the first head's value (...), which suffices to rank actions."""
        return self.support.decode(self.heads[0](value_input))

    def get_logits(self, value_input: Tensor) -> Tensor:
        """Return (head_count, ..., value_bins)."""
        return torch.stack([head(value_input) for head in self.heads])

    def get_min_value(self, value_input: Tensor) -> Tensor:
        """Return the minimum over the heads (...): bootstrapping from a single Q-function overestimates."""
        return self.support.decode(self.get_logits(value_input)).amin(0)

    def _get_input_size(self, latent_size: int) -> int:
        return latent_size


class ActionValue(StateValue):
    """Q(s, a) from twin heads. They are fitted to real transitions, which limits a search's use of model errors."""

    head_count, is_q_function = 2, True

    def get_input(self, latent: Tensor, action: Tensor) -> Tensor:
        return torch.cat([latent, self._distribution.embed(action)], -1)

    def get_all_q_values(self, latent: Tensor) -> Tensor:
        """Return the value (N, K) of every discrete action at `latent` (N, D)."""
        return self.support.decode(_apply_to_all_actions(self.heads[0], latent))

    def _get_input_size(self, latent_size: int) -> int:
        return latent_size + self._distribution.embedding_size


class DuelingActionValue(ActionValue):
    """Adds an advantage that is linear in the embedded action, so that each choice has a term of its own.

    The heads alone find a product of state and action very slowly if the state has many features, as an image has, or
    if the product is one of many small terms, as with factored actions.
    """

    reward_unit: Tensor

    def __init__(
        self, latent_size: int, distribution: ActionDistribution, dynamics: Dynamics | None, config: ModelConfig
    ) -> None:
        super().__init__(latent_size, distribution, dynamics, config)
        self.advantage_head = nn.Linear(latent_size, distribution.embedding_size)
        self.register_buffer("reward_unit", torch.ones(()))
        for parameter in self.advantage_head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, value_input: Tensor) -> Tensor:
        return super().forward(value_input) + self.get_advantage(value_input)

    def get_min_value(self, value_input: Tensor) -> Tensor:
        return super().get_min_value(value_input) + self.get_advantage(value_input)

    def get_all_q_values(self, latent: Tensor) -> Tensor:
        advantages = self.advantage_head(latent) * (ACTION_GAIN * ADVANTAGE_GAIN * self.reward_unit)
        return super().get_all_q_values(latent) + advantages

    def get_advantage(self, value_input: Tensor) -> Tensor:
        latent, action = value_input.split([self.advantage_head.in_features, self.advantage_head.out_features], -1)
        return (self.advantage_head(latent) * action).sum(-1) * (ADVANTAGE_GAIN * self.reward_unit)


class AfterstateValue(ActionValue):
    """Q(s, a) as the value of the afterstate of a `StochasticDynamics`."""

    def get_input(self, latent: Tensor, action: Tensor) -> Tensor:
        return self._dynamics[0].get_afterstate(latent, self._distribution.embed(action))

    def get_all_q_values(self, latent: Tensor) -> Tensor:
        residuals = _apply_to_all_actions(self._dynamics[0].afterstate_dynamics, latent)
        return self(normalize_latent(latent[:, None] + residuals))

    def _get_input_size(self, latent_size: int) -> int:
        return latent_size


def _apply_to_all_actions(mlp: Any, latent: Tensor) -> Tensor:
    """Apply `mlp` to `latent` (N, D) with each embedded discrete action: (N, K, ...). One-hots would cost K squared."""
    first, *rest = mlp
    latent_weight, action_weight = first.weight.split([latent.shape[-1], first.in_features - latent.shape[-1]], 1)
    features = functional.linear(latent, latent_weight, first.bias)[:, None] + ACTION_GAIN * action_weight.t()
    for layer in rest:
        features = layer(features)
    return features
