"""DI-engine's models, for the machines' observations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_ext.algorithms.reward_machines.agent import MachineSpec
from lzero_ext.engine import DQN, ContinuousQAC
from lzero_ext.errors import DivergedError
from lzero_ext.utils.tensors import MASKED_LOGIT, seed_torch

PREACTIVATION_PENALTY = 0.01
CONTEXT_GAIN = 20  # on the first weights of the one-hot: each context starts with hidden units of its own


def _penalize_preactivation(layer: torch.nn.Module, inputs: Any, raw: Tensor) -> None:
    """The gradient of a penalty on what enters an actor's tanh. One that saturates would otherwise stay stuck."""
    if raw.requires_grad:
        penalty_gradient = PREACTIVATION_PENALTY * raw.detach() / len(raw)
        raw.register_hook(lambda gradient: gradient + penalty_gradient)


class _Controller(DQN):
    """Options that leave another state are masked in the model, and so both in acting and in DQN's target."""

    def __init__(self, spec: MachineSpec) -> None:
        super().__init__(spec.observations.shape[0], spec.contexts, list(spec.layers), dueling=False, head_layer_num=0)
        self._columns = torch.tensor(spec.option_sources) + spec.features

    def forward(self, observation: Tensor) -> dict[str, Tensor]:
        q_values = super().forward(observation)["logit"]
        return {"logit": q_values.masked_fill(observation[:, self._columns] == 0, MASKED_LOGIT)}


class Networks(torch.nn.Module):
    """A worker that acts in every context, and for HRM a controller. Both take scaled observations."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: MachineSpec, seed: int = 0) -> None:
        super().__init__()
        self._spec, inputs, actions = spec, spec.features + spec.contexts, spec.actions.size
        self.register_buffer("mean", torch.empty(spec.features).zero_())
        self.register_buffer("std", torch.ones(spec.features))
        with seed_torch(seed):
            if spec.actions.is_discrete:
                self.worker = DQN(inputs, actions, list(spec.layers), dueling=False, head_layer_num=0)
                input_modules = [self.worker]
            else:
                head = spec.layers[0], len(spec.layers) - 1
                self.worker = ContinuousQAC(inputs, actions, "regression", True, *head, *head)
                self.worker.actor_head[-1].last.register_forward_hook(_penalize_preactivation)
                # Options need one gait for all, and the cheetah learns none if they start apart.
                input_modules = [] if spec.option_sources else [self.worker.actor, *self.worker.critic_head]
            for module in input_modules:
                next(module.parameters()).data[:, spec.features : inputs] *= CONTEXT_GAIN
            self.controller = _Controller(spec) if spec.option_sources else None

    def standardize(self, observations: np.ndarray) -> np.ndarray:
        """With or without a one-hot at their end, which stays as it is."""
        scaled, features = observations.copy(), (..., slice(self._spec.features))
        scaled[features] = (observations[features] - self.mean.numpy()) / self.std.numpy()
        return scaled

    def get_greedy_action(self, features: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        if self._spec.actions.is_discrete:
            return self._run_model(self.worker, features, contexts, self._spec.contexts).argmax(1)
        actions = self._run_model(self.worker.compute_actor, features, contexts, self._spec.contexts)
        return actions.reshape(len(features), -1)

    def get_greedy_option(self, features: np.ndarray, states: np.ndarray) -> np.ndarray:
        return self._run_model(self.controller, features, states, self._spec.states).argmax(1)

    @torch.no_grad()
    def _run_model(self, model: Any, features: np.ndarray, contexts: np.ndarray, context_count: int) -> np.ndarray:
        """Return the one output of `model` for the features (B, F), followed by a one-hot of the contexts (B,)."""
        inputs = np.hstack([self.standardize(features), contexts[:, None] == np.arange(context_count)])
        (output,) = model(torch.from_numpy(inputs)).values()
        if not np.isfinite(result := output.numpy()).all():
            raise DivergedError("a network's output is not finite: try a lower policy.learning_rate")
        return result
