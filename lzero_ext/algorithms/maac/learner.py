"""One update from top to bottom: the targets, the losses, and the steps of the actors and the critic.

Where the paper samples an agent's own action, these take the exact expectation.
"""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_ext.algorithms.maac.config import MaacConfig
from lzero_ext.algorithms.maac.networks import Actors, AgentEncoding, Critic
from lzero_ext.errors import DivergedError
from lzero_ext.models.layers import one_hot
from lzero_ext.utils.graphs.backend import GraphFunction
from lzero_ext.utils.optimizer import Optimizer, OptimizerConfig, flatten_parameters
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import as_arrays, as_tensors

LOGIT_PENALTY = 1e-3
MAX_ACTOR_GRADIENT_NORM, MAX_CRITIC_GRADIENT_NORM = 0.5, 10.0  # for each agent
CHUNK_SIZE = 256  # so that a layer's results stay in the processor's cache
METRIC_NAMES = ("critic_loss", "actor_loss", "entropy")


class TrainBatch(NamedTuple):
    """B joint transitions, as arrays or as tensors."""

    observation: Any  # (N, B, D) scaled
    next_observation: Any
    action: Any  # (N, B)
    reward: Any  # (N, B) standardized
    not_terminated: Any  # (N, B) 0 if the agent terminated
    weight: Any  # (N, B) 1 / B, or 0 where the agent was absent
    noise: Any  # (N, B, A) Gumbel noise, to sample new actions with
    next_noise: Any


def _sample_one_hot(log_policy: Tensor, noise: Tensor) -> Tensor:
    return one_hot((log_policy + noise).argmax(-1), noise.shape[-1])


def _compute_soft_value(log_policy: Tensor, values: Tensor, cfg: MaacConfig) -> Tensor:
    return (log_policy.exp() * (values - cfg.entropy_weight * log_policy)).sum(-1)


@torch.no_grad()
def compute_targets(actors: Actors, critic: Critic, batch: TrainBatch, cfg: MaacConfig) -> Tensor:
    """(N, B), by the target networks."""
    log_policy, _ = actors(batch.next_observation)
    encoding = critic.encode_observations(batch.next_observation)
    values, _, _ = critic(encoding, _sample_one_hot(log_policy, batch.next_noise))
    return batch.reward + cfg.discount_factor * batch.not_terminated * _compute_soft_value(log_policy, values, cfg)


def compute_critic_loss(
    critic: Critic, encoding: AgentEncoding, batch: TrainBatch, target: Tensor, batch_size: int
) -> Tensor:
    """`batch` may be a chunk of one with `batch_size` transitions."""
    action = one_hot(batch.action, batch.noise.shape[-1])
    values, _, logits = critic(encoding, action)
    error, logits = (values * action).sum(-1) - target, logits * critic.others
    penalty = (logits * logits).sum() / ((len(action) - 1) * batch_size)
    return (error * error * batch.weight).sum() + LOGIT_PENALTY * penalty


def compute_advantages(log_policy: Tensor, values: Tensor) -> Tensor:
    """Over the counterfactual baseline: the mean value of an agent's own actions, with the others' held fixed."""
    return values - (log_policy.exp() * values).sum(-1, keepdim=True)


def compute_actor_loss(
    actors: Actors, critic: Critic, encoding: AgentEncoding, batch: TrainBatch, cfg: MaacConfig
) -> tuple[Tensor, Tensor]:
    """With the agents' mean entropy. The others' actions are drawn anew, and no gradient reaches the critic."""
    log_policy, logits = actors(batch.observation)
    with torch.no_grad():
        advantage = compute_advantages(log_policy, critic(encoding, _sample_one_hot(log_policy, batch.noise))[0])
        entropy = -((log_policy.exp() * log_policy).sum(-1) * batch.weight).sum() / len(logits)
    penalty = LOGIT_PENALTY * (logits * logits).sum(-1) / logits.shape[-1]
    return ((penalty - _compute_soft_value(log_policy, advantage, cfg)) * batch.weight).sum(), entropy


def _is_per_agent(weight: Tensor) -> bool:
    return weight.ndim == 3


class Learner:
    """All that an update changes is in shared memory, so a forked process can make it."""

    def __init__(self, actors: Actors, critic: Critic, cfg: MaacConfig, groups: Sequence[int] = ()) -> None:
        """Agents with the same entry in `groups` start with equal weights, and average their gradients."""
        self._mixing = None
        if len(set(groups)) < len(groups):
            same_group = torch.tensor(np.equal.outer(groups, groups), dtype=torch.float32, device=cfg.device)
            self._mixing = same_group / same_group.sum(1, keepdim=True)
            for weight in filter(_is_per_agent, [*actors.parameters(), *critic.parameters()]):
                weight.data = weight.data[list(groups)]
        self.actors, self.critic, self._cfg = actors.to(cfg.device), critic.to(cfg.device), cfg
        self.target_actors = copy.deepcopy(actors).requires_grad_(False)
        self.target_critic = copy.deepcopy(critic).requires_grad_(False)
        names = ("actors", "critic", "target_actors", "target_critic")
        self._networks = {name: getattr(self, name) for name in names}
        self._vectors = {name: flatten_parameters(network) for name, network in self._networks.items()}
        critic_config = OptimizerConfig(cfg.weight_decay, MAX_CRITIC_GRADIENT_NORM * len(critic.others))
        self.optimizers = {
            "actors": Optimizer(actors, self._vectors["actors"], OptimizerConfig()),
            "critic": Optimizer(critic, self._vectors["critic"], critic_config),
        }
        self._gradient_function = GraphFunction(self.compute_gradients, torch.device(cfg.device), host_output_count=0)

    def update(self, batch: TrainBatch) -> dict[str, float]:
        """One step of both, from the same weights. A step that would make them non-finite raises instead."""
        values, *gradients = map(torch.as_tensor, self._gradient_function(*batch))
        metrics = dict(zip(METRIC_NAMES, values.tolist(), strict=True))
        norms = [gradient.norm().item() for gradient in gradients]
        if not all(map(math.isfinite, [*metrics.values(), *norms])):
            raise DivergedError("a loss or its gradient is not finite: try a lower policy.learning_rate")
        for (name, optimizer), gradient, norm in zip(self.optimizers.items(), gradients, norms, strict=True):
            optimizer.step(gradient, norm, self._cfg.learning_rate)
            self._vectors[f"target_{name}"].lerp_(self._vectors[name], self._cfg.target_update_theta)
        return metrics

    def compute_gradients(self, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From a batch: the metrics, and the actors' and the critic's gradients as vectors."""
        critic, batch_size = self.critic, tensors[0].shape[1]
        parts = zip(*(tensor.split(CHUNK_SIZE, 1) for tensor in tensors), strict=True)
        chunk_outputs = zip(*(self._differentiate_chunk(TrainBatch(*part), batch_size) for part in parts), strict=True)
        metrics, *totals = (functools.reduce(torch.add, terms) for terms in chunk_outputs)
        gradients, count = list(map(self._average_groups, totals)), len(list(critic.parameters()))
        shared, by_agent = set(critic.shared_parameters), gradients[count:]
        pairs = zip(critic.parameters(), gradients[:count], strict=True)
        averaged = [gradient / len(critic.others) if parameter in shared else gradient for parameter, gradient in pairs]
        norms = torch.stack([(part * part).sum((1, 2), keepdim=True) for part in by_agent]).sum(0).sqrt()
        clipped = [part * (MAX_ACTOR_GRADIENT_NORM / norms.clamp(min=MAX_ACTOR_GRADIENT_NORM)) for part in by_agent]
        vectors = [torch.cat([part.ravel() for part in parts]) for parts in (clipped, averaged)]
        return metrics, vectors[0], vectors[1]

    def _differentiate_chunk(self, batch: TrainBatch, batch_size: int) -> tuple[Tensor, ...]:
        """Return one chunk's part of the metrics, and of the gradient of each weight: the critic's first."""
        actors, critic = self.actors, self.critic
        target = compute_targets(self.target_actors, self.target_critic, batch, self._cfg)
        with torch.enable_grad():
            encoding = critic.encode_observations(batch.observation)
            critic_term = compute_critic_loss(critic, encoding, batch, target, batch_size)
            actor_term, entropy = compute_actor_loss(actors, critic, encoding, batch, self._cfg)
            critic_gradients = torch.autograd.grad(critic_term, list(critic.parameters()), materialize_grads=True)
            by_agent = torch.autograd.grad(actor_term, list(actors.parameters()))
        return torch.stack([critic_term, actor_term, entropy]), *critic_gradients, *by_agent

    def _average_groups(self, gradient: Tensor) -> Tensor:
        if self._mixing is None or not _is_per_agent(gradient):
            return gradient
        return (self._mixing @ gradient.reshape(len(gradient), -1)).view(gradient.shape)

    def state_dict(self) -> State:
        networks = {name: as_arrays(network.state_dict()) for name, network in self._networks.items()}
        return {**networks, "optimizers": {name: optimizer.to_arrays() for name, optimizer in self.optimizers.items()}}

    def load_state_dict(self, state: State) -> None:
        for name, network in self._networks.items():
            network.load_state_dict(as_tensors(state[name]))
        for name, optimizer in self.optimizers.items():
            optimizer.load_arrays(state["optimizers"][name])
