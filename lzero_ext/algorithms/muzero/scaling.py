"""Measures the scale of observations, rewards and values, so that learning does not depend on their units."""

import contextlib
import logging
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.data.replay_buffer import ReplayBuffer
from lzero_ext.data.transforms import compute_image_statistics, compute_vector_statistics
from lzero_ext.models.dynamics import DynamicsTargets
from lzero_ext.models.encoders import ImageEncoder
from lzero_ext.models.support import refit_head
from lzero_ext.models.world_model import WorldModel

logger = logging.getLogger(__name__)

VALUE_HEADROOM = 3.0  # a trained agent earns more than the random one that was measured
MIN_VALUE_LIMIT = 100.0  # in reward units: a value rises slowly across bins that are much finer than one reward
NO_REWARD_LIMIT = 1e-12  # while every reward is zero: the first other one exceeds it
REFIT_SAMPLE_COUNT = 1_024


class Scaler:
    """Keeps the statistics and the supports of all `models` equal. No update may run during its methods."""

    def __init__(
        self, models: Sequence[WorldModel], buffer: ReplayBuffer, ranges: Mapping[str, np.ndarray], config: MuZeroConfig
    ) -> None:
        """`ranges` holds the width (O,) of the declared bounds for each key of the observation."""
        self._models, self._buffer, self._ranges, self._config = models, buffer, ranges, config
        self._has_warned = False

    def update_observation_statistics(self) -> None:
        for key, encoder in self._models[0].encoders.items():
            samples = self._buffer[key][: len(self._buffer)]
            if isinstance(encoder, ImageEncoder):
                statistics = compute_image_statistics(samples, self._config.remove_background)
            else:
                statistics = compute_vector_statistics(samples, self._ranges[key])
            for model in self._models:
                model.encoders[key].set_statistics(*statistics)

    def reset_supports(self, min_limit: float = 0.0) -> None:
        reward_unit, limit = self._measure_rewards()
        for model in self._models:
            model.reset_supports(reward_unit, max(limit, min_limit))

    def expand_supports(self, max_target: float) -> None:
        """Widen the supports if `max_target` exceeds them. If the config fixes their limit, warn once."""
        fixed_limit, limit = self._config.model.value_limit, self._models[0].value_function.support.bins[-1].item()
        if fixed_limit is not None:
            if max_target > 1.001 * fixed_limit and not self._has_warned:
                self._has_warned = True
                remedy = "raise policy.model.value_limit, or set it to null"
                logger.warning("A value of size %.4g was clipped to %g: %s.", max_target, fixed_limit, remedy)
        elif max_target > limit and limit < 2 * NO_REWARD_LIMIT:
            self.reset_supports(VALUE_HEADROOM * max_target)
        elif max_target > limit:
            (reward_unit, limit), rows = self._measure_rewards(), self._buffer.get_transition_indices()
            for model in self._models:
                self._refit(
                    model,
                    rows[:: len(rows) // REFIT_SAMPLE_COUNT + 1],
                    reward_unit,
                    max(limit, VALUE_HEADROOM * max_target),
                )

    def _measure_rewards(self) -> tuple[float, float]:
        """Return the size of a typical reward, and a limit for values. What the config sets is kept."""
        buffer, config, rows = self._buffer, self._config, self._buffer.get_transition_indices()
        rewards = (
            buffer["counterfactual_reward"][buffer.next_index[rows]]
            if config.use_counterfactuals
            else buffer["reward"][rows]
        )
        if not (sizes := np.abs(rewards, dtype=np.float64)).any():
            return config.model.reward_unit or 1.0, config.model.value_limit or NO_REWARD_LIMIT
        # The number of rewards in a value. Episodes may become much longer than those of random play.
        horizon = 1 / max(1 - config.discount_factor, buffer["terminated"][rows].mean() / 20, 1e-3)
        unit = config.model.reward_unit or float(sizes[sizes > 0].mean())
        limit = max(VALUE_HEADROOM * sizes.mean() * horizon, VALUE_HEADROOM * sizes.max(), MIN_VALUE_LIMIT * unit)
        return unit, config.model.value_limit or float(limit)

    @torch.no_grad()
    def _refit(self, model: WorldModel, rows: np.ndarray, reward_unit: float, limit: float) -> None:
        """Change the supports of `model`, and keep what its heads predict along the sequences that start at `rows`."""
        heads, features = model.get_binned_heads(), dict[nn.Module, list[Tensor]]()
        indices = self._buffer.get_sequence_indices(rows, 2, 2)
        observation = {
            key: torch.as_tensor(self._buffer.get_stacked(key, indices), device=model.device) for key in model.encoders
        }
        actions = torch.as_tensor(self._buffer["action"][indices[:-1]], device=model.device)
        zeros = torch.zeros(actions.shape[:2], device=model.device)
        outcomes = torch.arange(len(rows), device=model.device).expand(2, -1) % self._config.model.chance_space_size
        with contextlib.ExitStack() as stack:
            for layer, _, _ in heads:
                hook = layer.register_forward_pre_hook(
                    lambda module, inputs: features.setdefault(module, []).extend(inputs)
                )
                stack.callback(hook.remove)
            model.unroll(observation, actions, DynamicsTargets(zeros, zeros, chance=outcomes))
        old_bins = [support.bins * model.get_support_unit(support) for _, _, support in heads]
        model.set_supports(reward_unit, limit)
        for (layer, outputs, support), bins in zip(heads, old_bins, strict=True):
            if layer in features:  # a user's dynamics may not call the built-in reward layer
                inputs = torch.cat([each.flatten(0, -2) for each in features[layer]])
                refit_head(layer, outputs, inputs, bins / model.get_support_unit(support), support)
