"""DI-engine's models, and a trained one as an agent.

Shapes: B observations of O numbers; K discrete actions, or A continuous dimensions.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.base import Decisions, Observations
from lzero_ext.algorithms.model_free.config import MODELS, create_config_class
from lzero_ext.engine import MODEL_REGISTRY
from lzero_ext.errors import UserError
from lzero_ext.spaces.env_spec import EnvSpec
from lzero_ext.utils.config import merge
from lzero_ext.utils.tensors import MASKED_LOGIT

ACTIVATIONS = ("ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Tanh")


class ModelFreeSpec(EnvSpec):
    policy: dict[str, Any]  # the keys under `policy`

    def get_engine_config(self) -> dict[str, Any]:
        """Return those keys, with the shapes of the environment."""
        shapes = {"obs_shape": max(2, math.prod(self.observations.encoded_shape)), "action_shape": self.actions.size}
        kind = {"action_space": "discrete" if self.actions.is_discrete else "continuous"}
        values = create_config_class(self.algorithm).parse(self.policy, prefix="policy.").model_dump()
        return merge(values, {"model": shapes}, {"model": kind, **kind} if self.algorithm == "ppo" else {})

    def create_model(self) -> nn.Module:
        """Return DI-engine's default model. With discrete actions, its input (B, O + K) ends in the action mask."""
        model_class: Any = MODEL_REGISTRY[MODELS[self.algorithm]]
        size = self.actions.size

        class MaskedModel(model_class):
            def forward(self, inputs: Tensor, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
                output, mask = super().forward(inputs[..., :-size], *args, **kwargs), inputs[..., -size:]
                if "logit" not in output:
                    return output
                # DI-engine's epsilon-greedy sampler reads `action_mask`.
                return {**output, "logit": output["logit"].masked_fill(mask == 0, MASKED_LOGIT), "action_mask": mask}

        arguments = self.get_engine_config()["model"]
        if arguments["activation"] not in ACTIVATIONS:
            raise UserError(f"policy.model.activation should be one of {ACTIVATIONS}: got {arguments['activation']!r}")
        arguments["activation"] = getattr(nn, arguments["activation"])()
        model = (MaskedModel if self.actions.is_discrete else model_class)(**arguments)
        if self.algorithm == "ppo":
            model.register_buffer("return_std", torch.ones(()))  # the unit of its critic's output
        return model

    def get_model_input(self, observation: Tensor, action_mask: Tensor | None) -> Tensor:
        """A single number is doubled, since DI-engine's batching drops an axis of length 1."""
        parts = [observation.float()] * (2 if observation.shape[-1] == 1 else 1)
        if self.actions.is_discrete:
            all_legal = torch.ones_like(parts[0][:, :1]).expand(-1, self.actions.size)
            parts.append(all_legal if action_mask is None else action_mask.float())
        return torch.cat(parts, -1)

    def batch_observations(self, observations: Observations) -> tuple[Tensor, Tensor | None]:
        """Return the observations (B, O) of obs dicts, and their action masks (B, K) or None."""
        arrays, masks = zip(*((obs["observation"].ravel(), obs.get("action_mask")) for obs in observations.values()))  # noqa: B905
        return torch.from_numpy(np.array(arrays)), None if masks[0] is None else torch.from_numpy(np.array(masks))


class PolicyModule(nn.Module):
    """Discrete logits are (B, K), and DQN's are its Q-values. Continuous ones are (B, 2 A): means, then log stds."""

    def __init__(self, model: Any, spec: ModelFreeSpec) -> None:
        super().__init__()
        self.model, self._spec = model, spec

    def forward(self, observation: Tensor, action_mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the greedy actions, the logits and the values (B,). SAC's is the smaller Q-value of its action."""
        inputs, name = self._spec.get_model_input(observation, action_mask), self._spec.algorithm
        action = self.select_actions(logits := self.get_logits(inputs))
        if name == "dqn":
            return action, logits, logits.amax(-1)
        if name == "ppo":
            return action, logits, self.model(inputs, "compute_critic")["value"] * self.model.return_std
        q_values = self.model({"obs": inputs, "action": action}, "compute_critic")["q_value"]
        return action, logits, torch.minimum(*q_values) if self.model.twin_critic else q_values

    def get_logits(self, inputs: Tensor) -> Tensor:
        output = (self.model(inputs) if self._spec.algorithm == "dqn" else self.model(inputs, "compute_actor"))["logit"]
        if self._spec.actions.is_discrete:
            return output
        mean, std = output if self._spec.algorithm == "sac" else (output["mu"], output["sigma"])
        return torch.cat([mean, std.log()], -1)

    def select_actions(self, logits: Tensor, rng: np.random.Generator | None = None) -> Tensor:
        """Return the greedy actions, or those that `rng` samples."""
        if self._spec.actions.is_discrete:
            return (logits + logits.new_tensor(rng.gumbel(size=logits.shape)) if rng else logits).argmax(-1)
        mean, log_std = logits.split(self._spec.actions.size, -1)
        action = mean + log_std.exp() * mean.new_tensor(rng.standard_normal(mean.shape)) if rng else mean
        return action.tanh() if self._spec.algorithm == "sac" else action.clamp(-1, 1)


class ModelFreeAgent(BaseAgent):
    spec: ModelFreeSpec

    def __init__(self, spec: ModelFreeSpec, model: nn.Module) -> None:
        super().__init__(spec)
        self._policy = PolicyModule(model, spec)

    def create_policy_module(self) -> nn.Module:
        return self._policy

    @torch.no_grad()
    def forward(self, observations: Observations, rng: np.random.Generator | None = None) -> Decisions:
        inputs, policy = self.spec.get_model_input(*self.spec.batch_observations(observations)), self._policy.eval()
        actions = policy.select_actions(policy.get_logits(inputs.to(next(policy.parameters()).device)), rng)
        return {i: {"action": action} for i, action in zip(observations, actions.cpu().numpy(), strict=True)}

    def sample(self, observations: Observations) -> Decisions:
        return super().sample(observations) if self.spec.algorithm == "dqn" else self.forward(observations, self.rng)
