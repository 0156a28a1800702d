"""The world model: representation, dynamics and prediction.

An observation is a dict with a flattened stack of frames (..., O) for each key, in that key's own dtype.
Shapes: N nodes of a search, U steps of B sequences, D numbers in a latent, P in a policy's parameters.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lzero_ext.models.distributions import ActionDistribution
from lzero_ext.models.dynamics import (
    Dynamics,
    DynamicsOutput,
    DynamicsSpec,
    DynamicsTargets,
    DynamicsUnroll,
    LatentState,
)
from lzero_ext.models.encoders import ImageEncoder, create_encoder
from lzero_ext.models.layers import ResidualLogitHead, create_mlp, normalize_latent
from lzero_ext.models.support import Support
from lzero_ext.models.user_encoder import UserEncoder
from lzero_ext.models.value import DuelingActionValue, StateValue
from lzero_ext.spaces.observations import ObservationField

type Observation = Mapping[str, Tensor]

BUILTIN_MODULES = ("torch.nn.", "lzero_ext.")


class InitialOutput(NamedTuple):
    state: LatentState
    policy: Tensor  # (N, P)
    value: Tensor | None  # (N,) None if the value function is a Q-function


class RecurrentOutput(NamedTuple):
    state: LatentState
    policy: Tensor  # (N, P)
    reward: Tensor  # (N,)
    continuation: Tensor  # (N,) the probability that the episode continues; negative if the player changes
    value: Tensor  # (N,)


class UnrollOutput(NamedTuple):
    latent: Tensor  # (U, B, D) before each action
    value_logits: Tensor  # (heads, U, B, value_bins)
    dynamics: DynamicsUnroll | None  # None without learned dynamics
    value_residual_logits: Tensor | None  # (U, B, value_bins)
    advantage: Tensor | None  # (U, B) the part of an action's value that `value_logits` leave out


class WorldModel(nn.Module):
    reward_unit: Tensor

    def __init__(
        self,
        fields: Mapping[str, ObservationField],
        distribution: ActionDistribution,
        dynamics_class: type[Dynamics] | None,
        value_class: type[StateValue],
        spec: DynamicsSpec,
        user_encoder: UserEncoder | None = None,
    ) -> None:
        """`dynamics_class` is None where a search steps a simulator."""
        super().__init__()
        config, self.distribution = spec.config, distribution
        self.register_buffer("reward_unit", torch.ones(()))
        self.user_encoder = user_encoder  # beside it, `encoders` only standardize the decoder's targets
        self.encoders: Any = nn.ModuleDict({key: create_encoder(field, config) for key, field in fields.items()})
        encoders: list[Any] = list(self.encoders.values())
        latent_size = config.latent_state_dim
        widths = [config.hidden_size] * config.num_encoder_layers
        self.feature_heads: Any = None  # give every key the same width, so that an image does not outweigh a vector
        feature_size = (user_encoder or encoders[0]).output_size
        if len(encoders) > 1 and user_encoder is None:
            heads = (create_mlp(each.output_size, 1, config, [config.hidden_size])[:-1] for each in encoders)
            self.feature_heads, feature_size = nn.ModuleList(heads), len(encoders) * config.hidden_size
        self.projection = create_mlp(feature_size, latent_size, config, widths)

        self.decoded_keys = [key for key in fields if dynamics_class and not self.encoders[key].is_downsampled]
        decoded_size = sum(math.prod(fields[key].shape) for key in self.decoded_keys) * config.frame_stack_num
        self.decoder = nn.Linear(latent_size, decoded_size) if decoded_size else None
        self.dynamics: Any = dynamics_class(spec) if dynamics_class else None

        # Where an action is a cell or a column of a board, each cell adds a logit, so patterns are learned only once.
        board_shape, *other_shapes = (field.image_shape for field in fields.values())
        keeps_cells = (
            isinstance(encoders[0], ImageEncoder) and not encoders[0].is_downsampled and config.patch_size == 1
        )
        # A cell may have several consecutive actions, and a last action may belong to no cell, as a pass does.
        size, cell_count = distribution.output_size, math.prod(board_shape[1:3]) if board_shape else 1
        self._cell_action_count = size // cell_count if size % cell_count <= 1 else 0
        is_board = board_shape and not other_shapes and not distribution.action_shape
        fits_actions = bool(board_shape and is_board and (self._cell_action_count or size == board_shape[2]))
        is_spatial = keeps_cells and dynamics_class is None and fits_actions
        self.spatial_policy_head = nn.Linear(config.num_channels, self._cell_action_count or 1) if is_spatial else None
        latent_size += is_spatial * distribution.output_size
        policy_head = create_mlp(latent_size, distribution.output_size, config, config.policy_head_hidden_channels)
        self.policy_head = ResidualLogitHead(policy_head) if is_spatial else policy_head
        self.value_function: Any = value_class(latent_size, distribution, self.dynamics, config)
        # Deterministic dynamics predict the mean next latent, whose value is not the mean value of the next states.
        # This head learns the difference, so that a search does not overrule a Q-function in a stochastic environment.
        self.value_residual_head: Any = None
        if spec.residual_discount is not None:
            input_size = latent_size + distribution.embedding_size
            self.value_residual_head = create_mlp(input_size, config.value_bins, config, [config.hidden_size])

        self.reset_supports(config.reward_unit or 1.0, config.value_limit or 1.0)
        self.eval()  # only an update runs in training mode

    @property
    def device(self) -> torch.device:
        return self.reward_unit.device

    @property
    def is_builtin(self) -> bool:
        """Whether all its modules are known to be traceable. A user's module runs in eager torch."""
        return self.user_encoder is None and all(
            type(module).__module__.startswith(BUILTIN_MODULES) for module in self.modules()
        )

    def encode(self, observation: Observation) -> Tensor:
        """The representation function: return the latent (..., D)."""
        if self.user_encoder is None:
            parts = [encoder(observation[key]) for key, encoder in self.encoders.items()]
            if self.feature_heads is not None:
                parts = [head(part) for head, part in zip(self.feature_heads, parts, strict=True)]
            features = _concatenate(parts)
        else:
            features = self.user_encoder(observation)
        latent = normalize_latent(self.projection(features))
        if (head := self.spatial_policy_head) is None:
            return latent
        batch_shape, size = features.shape[:-1], self.distribution.output_size
        logits = head(features.reshape(*batch_shape, -1, head.in_features))
        if not self._cell_action_count:  # an action is a column
            return torch.cat([latent, logits.reshape(*batch_shape, -1, size).sum(-2)], -1)
        logits = logits.flatten(-2)
        return torch.cat([latent, logits, torch.zeros_like(logits[..., : size - logits.shape[-1]])], -1)

    def initial_inference(
        self, observation: Observation, previous_state: LatentState | None = None, previous_action: Tensor | None = None
    ) -> InitialOutput:
        """Infer the state at a real observation. This model is memoryless, and ignores the other arguments."""
        latent = self.encode(observation)
        state = (latent,) if self.dynamics is None else self.dynamics.get_initial_state(latent)
        policy = self.distribution.get_parameters(self.policy_head(latent))
        return InitialOutput(state, policy, None if self.value_function.is_q_function else self.value_function(latent))

    def recurrent_inference(self, state: LatentState, action: Tensor) -> RecurrentOutput:
        """Apply `action` (N, *action_shape) to `state`."""
        output = self.evaluate_transition(self.dynamics(state, self.distribution.embed(action)))
        if self.value_residual_head is None:
            return output
        residual = self.value_function.support.decode(self.get_value_residual_logits(state[0], action))
        return output._replace(
            reward=output.reward + self.dynamics.spec.residual_discount * output.continuation * residual
        )

    def get_value_residual_logits(self, latent: Tensor, action: Tensor) -> Tensor:
        return self.value_residual_head(torch.cat([latent, self.distribution.embed(action)], -1))

    def evaluate_transition(self, transition: DynamicsOutput) -> RecurrentOutput:
        policy_output, value = self.predict(transition.state[0])
        probabilities = transition.flag_logits.sigmoid()
        continuation = probabilities[..., 0]
        if self.dynamics.spec.player_count == 2:
            continuation = continuation * (1 - 2 * probabilities[..., 1])
        policy, reward = self.distribution.get_parameters(policy_output), transition.reward * self.reward_unit
        return RecurrentOutput(transition.state, policy, reward, continuation, value)

    def predict(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The prediction function: return the policy head's output, and the value of its greedy action."""
        output = self.policy_head(latent)
        return output, self.value_function(self.value_function.get_input(latent, self.distribution.mode(output)))

    def get_policy_output(self, latent: Tensor, action_mask: Tensor | None = None) -> Tensor:
        """Return the policy head's output, with a logit of -inf wherever `action_mask` is false."""
        output = self.policy_head(latent)
        if action_mask is None:
            return output
        masked = output[..., : action_mask.shape[-1]].masked_fill(~action_mask, -math.inf)
        return torch.cat([masked, output[..., action_mask.shape[-1] :]], -1)

    def get_greedy_action(self, observation: Observation, action_mask: Tensor | None = None) -> Tensor:
        """Return the policy's action, without a search."""
        return self.distribution.mode(self.policy_head(self.encode(observation)), action_mask)

    def unroll(self, observation: Observation, actions: Tensor, targets: DynamicsTargets | None) -> UnrollOutput:
        """Predict along `actions` (U, B, ...) from the first of the observations (U + 1, B, O).

        Without learned dynamics, every observation is encoded.
        """
        if self.dynamics is None or targets is None:
            latent, unroll = self.encode({key: each[:-1] for key, each in observation.items()}), None
        else:
            first = self.encode({key: each[0] for key, each in observation.items()})
            unroll = self.dynamics.unroll(first, self.distribution.embed(actions), targets)
            latent = torch.cat([first[None], unroll.latent[:-1]])
        has_afterstates = unroll is not None and unroll.afterstate is not None
        value_input = (
            unroll.afterstate if unroll and has_afterstates else self.value_function.get_input(latent, actions)
        )
        residual_logits = self.value_residual_head and self.get_value_residual_logits(latent.detach(), actions)
        is_dueling = isinstance(self.value_function, DuelingActionValue)
        advantage = self.value_function.get_advantage(value_input) if is_dueling else None
        return UnrollOutput(latent, self.value_function.get_logits(value_input), unroll, residual_logits, advantage)

    def get_decoder_target(self, observation: Observation) -> Tensor:
        return _concatenate([self.encoders[key].standardize(observation[key]) for key in self.decoded_keys])

    def get_binned_heads(self) -> list[tuple[nn.Linear, slice, Support]]:
        """Return each layer that outputs logits over bins, their range among its outputs, and the bins."""
        mlps = filter(None, (*self.value_function.heads, self.value_residual_head))
        heads: list[Any] = [(mlp[-1], slice(None), self.value_function.support) for mlp in mlps]
        if self.dynamics is not None and isinstance(self.dynamics.reward_support, Support):
            heads.append((*self.dynamics.get_reward_layer(), self.dynamics.reward_support))
        return heads

    def get_support_unit(self, support: Support) -> float:
        """Values are binned in the environment's unit, and rewards in `reward_unit`."""
        return 1.0 if support is self.value_function.support else self.reward_unit.item()

    def set_supports(self, reward_unit: float, value_limit: float) -> None:
        self.reward_unit.fill_(reward_unit)
        if isinstance(self.value_function, DuelingActionValue):
            self.value_function.reward_unit.fill_(reward_unit)
        for _, _, support in self.get_binned_heads():
            unit = 1.0 if support is self.value_function.support else reward_unit
            support.set_range(value_limit / unit, reward_unit / unit)

    def reset_supports(self, reward_unit: float, value_limit: float) -> None:
        """Set the supports, and make the heads over values predict zero."""
        self.set_supports(reward_unit, value_limit)
        for layer, _, support in self.get_binned_heads():
            if support is self.value_function.support:
                nn.init.zeros_(layer.weight)
                nn.init.zeros_(layer.bias)


def _concatenate(features: list[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(features, -1)
