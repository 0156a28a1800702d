"""Learned dynamics. Shapes: U steps of B sequences, D numbers in a latent, E in an action's embedding.

A state is a tuple: the latent (..., D), which the heads read, and then any tensors, such as feature maps.
Rewards are in reward units.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_ext.models.config import ModelConfig
from lzero_ext.models.layers import create_mlp, normalize_latent, one_hot
from lzero_ext.models.support import ScalarSupport, Support

type LatentState = tuple[Tensor, ...]

CONTINUE_LOGIT_BIAS = 4.0  # an untrained model predicts that the episode continues, and that the player changes


class DynamicsSpec(NamedTuple):
    config: ModelConfig
    action_size: int  # E
    player_count: int = 1
    reward_bins: int = 41  # 1 regresses the reward as a scalar
    prefix_horizon: int = 5  # steps after which a value prefix restarts
    residual_discount: float | None = None  # the discount factor, if the world model learns a value residual


class DynamicsOutput(NamedTuple):
    """The prediction for one action."""

    state: LatentState
    reward: Tensor  # (...)
    flag_logits: Tensor  # (..., player_count) the episode continues; then, with two players, the player changes
    reward_logits: Tensor | None = None  # (..., reward_bins); without them, `reward` is fitted by squared error


class DynamicsTargets(NamedTuple):
    """What followed each action of B sequences."""

    latent: Tensor  # (U, B, D) the target network's encoding of the next observation
    reward: Tensor  # (U, B)
    chance: Tensor | None = None  # (U, B) the environment's label of the outcome, if labels are used
    chance_noise: Tensor | None = None  # (U, B, C) otherwise Gumbel noise, to sample a learned code with


class DynamicsUnroll(NamedTuple):
    latent: Tensor  # (U, B, D) after each action
    reward_loss: Tensor  # (U, B)
    flag_logits: Tensor  # (U, B, player_count)
    afterstate: Tensor | None = None  # (U, B, D)
    chance_loss: Tensor | None = None  # (U, B)
    commitment_loss: Tensor | None = None  # (U, B)


class Dynamics(nn.Module):
    """MuZero's: an MLP predicts the next latent, the reward and the flags from a latent and an action."""

    def __init__(self, spec: DynamicsSpec) -> None:
        super().__init__()
        self.spec, self.latent_size = spec, spec.config.latent_state_dim
        self._output_sizes = [self.latent_size, spec.reward_bins, spec.player_count]
        self.reward_support = Support(spec.reward_bins) if spec.reward_bins > 1 else ScalarSupport()
        self.transition = create_mlp(self.latent_size + spec.action_size, sum(self._output_sizes), spec.config)
        widths, input_size = spec.config.reward_head_hidden_channels, self._get_reward_feature_size() + spec.reward_bins
        self.reward_head: Any = (
            None if widths is None else create_mlp(input_size, spec.reward_bins, spec.config, widths)
        )

    def get_initial_state(self, latent: Tensor) -> LatentState:
        """Return the state at a real observation."""
        return (latent,)

    def forward(self, state: LatentState, action: Tensor) -> DynamicsOutput:
        """Apply the embedded `action` (..., E) to `state`."""
        latent, reward_logits, flag_logits = self._predict(state[0], action)
        if self.reward_head is not None:
            reward_logits = self.reward_head(torch.cat([latent, reward_logits], -1))
        return DynamicsOutput((latent,), self.reward_support.decode(reward_logits), flag_logits, reward_logits)

    def unroll(self, latent: Tensor, actions: Tensor, targets: DynamicsTargets) -> DynamicsUnroll:
        """Apply the embedded `actions` (U, B, E) in turn, starting from `latent` (B, D)."""
        state, transitions = self.get_initial_state(latent), []
        for action in actions:
            transitions.append(self(state, action))
            state = transitions[-1].state
        return self._stack_transitions(transitions, targets)

    def get_reward_targets(self, rewards: Tensor) -> Tensor:
        """Return what the reward head predicts for `rewards` (U, B)."""
        return rewards

    def get_reward_layer(self) -> tuple[nn.Linear, slice]:
        """Return the layer that outputs the reward logits, and their range among its outputs."""
        layer: Any = list((self.transition if self.reward_head is None else self.reward_head).modules())[-1]
        start = self.latent_size if self.reward_head is None else 0
        return layer, slice(start, start + self.spec.reward_bins)

    def _get_reward_feature_size(self) -> int:
        return self.latent_size

    def _predict(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output, reward_logits, flags = self.transition(torch.cat([latent, action], -1)).split(self._output_sizes, -1)
        next_latent = normalize_latent(latent + output if self.spec.config.res_connection_in_dynamics else output)
        return next_latent, reward_logits, flags + CONTINUE_LOGIT_BIAS

    def _stack_transitions(self, transitions: list[DynamicsOutput], targets: DynamicsTargets) -> DynamicsUnroll:
        states, rewards, flag_logits, reward_logits = zip(*transitions, strict=True)
        target = self.get_reward_targets(targets.reward)
        if reward_logits[0] is None:
            reward_loss = functional.mse_loss(self.get_reward_targets(torch.stack(rewards)), target, reduction="none")
        else:
            reward_loss = self.reward_support.compute_loss(torch.stack(reward_logits), target)
        return DynamicsUnroll(torch.stack([state[0] for state in states]), reward_loss, torch.stack(flag_logits))


class ValuePrefixDynamics(Dynamics):
    """EfficientZero's: an LSTM predicts the sum of the rewards so far, so it need not predict when each arrives.

    The state is the latent, the LSTM's hidden and cell states, the value prefix, and the number of steps in it.
    """

    def __init__(self, spec: DynamicsSpec) -> None:
        super().__init__(spec)
        self.lstm = nn.LSTMCell(self.latent_size + spec.reward_bins, spec.config.lstm_hidden_size)
        self.reward_head = self.reward_head or nn.Linear(self.lstm.hidden_size + spec.reward_bins, spec.reward_bins)

    def get_initial_state(self, latent: Tensor) -> LatentState:
        zero = 0 * latent[..., :1]  # `new_zeros` would fix the batch size in a traced graph
        memory = functional.pad(zero, (0, self.lstm.hidden_size - 1))
        return latent, memory, memory, zero, zero

    def forward(self, state: LatentState, action: Tensor) -> DynamicsOutput:
        latent, hidden, cell, previous_prefix, step_count = state
        latent, reward_features, flag_logits = self._predict(latent, action)
        hidden, cell = self._step_lstm(torch.cat([latent, reward_features], -1), hidden, cell)
        prefix_logits = self.reward_head(torch.cat([hidden, reward_features], -1))
        prefix, step_count = self.reward_support.decode(prefix_logits)[..., None], step_count + 1
        is_kept = step_count < self.spec.prefix_horizon
        state = (latent, *(part * is_kept for part in (hidden, cell, prefix, step_count)))
        return DynamicsOutput(state, (prefix - previous_prefix).squeeze(-1), flag_logits, prefix_logits)

    def get_reward_targets(self, rewards: Tensor) -> Tensor:
        return torch.cat([window.cumsum(0) for window in rewards.split(self.spec.prefix_horizon)])

    def _get_reward_feature_size(self) -> int:
        return self.spec.config.lstm_hidden_size

    def _step_lstm(self, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """`nn.LSTMCell.forward` computes in place, which cannot be traced."""
        lstm = self.lstm
        gates = functional.linear(inputs, lstm.weight_ih, lstm.bias_ih)
        gates = gates + functional.linear(hidden, lstm.weight_hh, lstm.bias_hh)
        input_gate, forget_gate, cell_gate, output_gate = gates.split(lstm.hidden_size, -1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class StochasticDynamics(Dynamics):
    """Stochastic MuZero's: an action leads to an afterstate, and one of C chance outcomes leads to the next state.

    `forward` is the second half: it takes an afterstate and the one-hot code of an outcome.
    """

    def __init__(self, spec: DynamicsSpec) -> None:
        config = spec.config
        super().__init__(spec._replace(action_size=config.chance_space_size))
        self.outcome_count = config.chance_space_size
        self.afterstate_dynamics = create_mlp(self.latent_size + spec.action_size, self.latent_size, config)
        self.chance_head = nn.Linear(self.latent_size, self.outcome_count)
        self.chance_encoder = create_mlp(2 * self.latent_size + 1, self.outcome_count, config, [config.hidden_size])

    def get_afterstate(self, latent: Tensor, action: Tensor) -> Tensor:
        return normalize_latent(latent + self.afterstate_dynamics(torch.cat([latent, action], -1)))

    def unroll(self, latent: Tensor, actions: Tensor, targets: DynamicsTargets) -> DynamicsUnroll:
        transitions, afterstates, codes, commitment_losses = [], [], [], []
        for step, action in enumerate(actions):
            afterstates.append(self.get_afterstate(latent, action))
            code, commitment_loss = self._encode_outcome(afterstates[-1].detach(), targets, step)
            transitions.append(self((afterstates[-1],), code))
            codes.append(code.detach())
            commitment_losses.append(commitment_loss)
            latent = transitions[-1].state[0]
        afterstate = torch.stack(afterstates)
        chance_loss = -(self.chance_head(afterstate).log_softmax(-1) * torch.stack(codes)).sum(-1)
        return self._stack_transitions(transitions, targets)._replace(
            afterstate=afterstate, chance_loss=chance_loss, commitment_loss=torch.stack(commitment_losses)
        )

    def _encode_outcome(self, afterstate: Tensor, targets: DynamicsTargets, step: int) -> tuple[Tensor, Tensor]:
        """Return the one-hot code (B, C) of the outcome at `step`, and its commitment loss (B,)."""
        if targets.chance is not None:
            return one_hot(targets.chance[step], self.outcome_count), torch.zeros_like(targets.reward[step])
        assert targets.chance_noise is not None
        logits = self.chance_encoder(torch.cat([afterstate, targets.latent[step], targets.reward[step, :, None]], -1))
        soft, hard = logits.softmax(-1), one_hot((logits + targets.chance_noise[step]).argmax(-1), self.outcome_count)
        return hard + (soft - soft.detach()), (hard - soft).square().sum(-1)  # a straight-through estimator
