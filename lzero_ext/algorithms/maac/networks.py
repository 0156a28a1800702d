"""The actors and the critic of N agents, who go through each layer in one call.

Tensors are (N, B, ...). Observations are padded to the widest, D, and actions to the most, A.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from lzero_ext.utils.tensors import MASKED_LOGIT


def _create_weight(shape: tuple[int, ...], bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class PerAgent(nn.Module):
    """A linear layer for each agent, initialised as torch's encoding."""

    def __init__(self, agents: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = _create_weight((agents, inputs, outputs), inputs**-0.5)
        self.bias = _create_weight((agents, 1, outputs), inputs**-0.5)

    def forward(self, features: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, features, self.weight)


class Actors(nn.Module):
    action_mask: Tensor

    def __init__(self, width: int, counts: Sequence[int], hidden: int) -> None:
        """`counts` are each agent's number of actions."""
        super().__init__()
        sizes = ((width, hidden), (hidden, hidden), (hidden, max(counts)))
        self.first, self.second, self.last = (PerAgent(len(counts), *size) for size in sizes)
        action_mask = torch.arange(max(counts)) < torch.tensor(counts)[:, None, None]
        self.register_buffer("action_mask", action_mask.float(), persistent=False)

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities (N, B, A), and the logits, which are zero for an action that an agent lacks.

        Any columns of `observation` beyond `width` are the action masks.
        """
        width, legal = self.first.weight.shape[1], self.action_mask
        if observation.shape[-1] > width:
            observation, legal = observation[..., :width], observation[..., width:]
        logits = self.last(leaky_relu(self.second(leaky_relu(self.first(observation))))) * legal
        return (logits + MASKED_LOGIT * (1 - legal)).log_softmax(-1), logits


class AgentEncoding(NamedTuple):
    """The critic's terms that depend on the observations and not on the actions."""

    observation: Tensor  # (N, B, H) their part in the encoding that the others attend to
    query: Tensor  # (B * heads, N, H / heads)
    hidden: Tensor  # (N, B, H) their part in the last hidden layer


class Critic(nn.Module):
    """Values every action of each agent, given the actions of the others."""

    others: Tensor

    def __init__(self, agents: int, width: int, actions: int, hidden: int, heads: int, uniform: bool = False) -> None:
        super().__init__()
        if agents < 2 or hidden % heads:
            raise ValueError(f"expected two agents or more, and heads that divide {hidden}: got {agents} and {heads}")
        self.heads, self._uniform = heads, uniform
        self.observation_encoder, self.state = PerAgent(agents, width, hidden), PerAgent(agents, width, hidden)
        self.action_embedding = _create_weight((agents, actions, hidden), (actions / width) ** 0.5)
        self.query, self.key, self.value = (nn.Linear(hidden, hidden, bias) for bias in (False, False, True))
        self.state_output, self.last = PerAgent(agents, hidden, hidden), PerAgent(agents, hidden, actions)
        self.attention_output = _create_weight((agents, hidden, hidden), hidden**-0.5)
        self.register_buffer("others", 1 - torch.eye(agents), persistent=False)

    @property
    def shared_parameters(self) -> list[Tensor]:
        """The parameters that every agent's loss reaches."""
        layers = (self.observation_encoder, self.query, self.key, self.value)
        return [self.action_embedding, *(weight for layer in layers for weight in layer.parameters())]

    def encode_observations(self, observation: Tensor) -> AgentEncoding:
        state = leaky_relu(self.state(observation))
        return AgentEncoding(
            self.observation_encoder(observation), self._split_heads(self.query(state)), self.state_output(state)
        )

    def forward(self, encoding: AgentEncoding, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From one-hot actions: the values (N, B, A), and the attention's weights and logits (B * heads, N, N)."""
        encoded = leaky_relu(torch.baddbmm(encoding.observation, action, self.action_embedding))
        if self._uniform:
            logits = encoding.query.new_zeros(len(encoding.query), *self.others.shape)
        else:
            logits = encoding.query @ self._split_heads(self.key(encoded)).transpose(1, 2)
        weights = (logits / math.sqrt(encoding.query.shape[-1]) + MASKED_LOGIT * (1 - self.others)).softmax(-1)
        attended = (weights @ self._split_heads(leaky_relu(self.value(encoded)))).transpose(0, 1).reshape(encoded.shape)
        hidden = torch.baddbmm(encoding.hidden, attended, self.attention_output)
        return self.last(leaky_relu(hidden)), weights, logits

    def _split_heads(self, features: Tensor) -> Tensor:
        return features.view(len(features), -1, features.shape[-1] // self.heads).transpose(0, 1)
