"""The K candidate actions of each node: all actions, or samples from its policy (Hubert et al., 2021)."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lzero_ext.search.policies import PolicyOutput
from lzero_ext.utils.jit import jit

OFFSET_SET_COUNT = 1024
MODE_QUANTILE = -1.0  # in place of a quantile: take the most probable choice
MUTATION_COUNT, MAX_MUTATION_RATE = 1.5, 0.5  # the discrete dimensions of a root's candidate that are uniformly random


class ActionSelection(NamedTuple):
    """A `PolicyOutput` in terms of actions, in place of candidate indices."""

    selected_action: np.ndarray  # (B, ...) the candidate that the search selected
    mean_action: np.ndarray  # (B, ...) the mean of the improved policy; `selected_action` if discrete
    policy_target: np.ndarray  # (B, P) the improved policy, as the policy head's target


class DiscreteCandidates:
    """Candidate k is action k.

    With `sample_count`, only that many samples from the policy are valid. Their prior is then their fraction of the
    samples, which is the paper's correction where the policy itself is the proposal distribution.
    """

    puct_min_q_range = 0.01  # in reward units

    def __init__(
        self,
        action_mask: np.ndarray,
        sample_count: int | None = None,
        rng: np.random.Generator | None = None,
        dirichlet: tuple[float, float] | None = None,
    ) -> None:
        """`action_mask` (B, K) applies at the roots. `dirichlet` is the concentration and the weight of root noise."""
        self._action_mask, self._sample_count, self._rng, self._dirichlet = action_mask, sample_count, rng, dirichlet
        self.count = action_mask.shape[1]

    def get_root_logits(self, log_policy: np.ndarray) -> np.ndarray:
        logits = _mask_logits(log_policy, self._action_mask)
        if self._rng is not None and self._dirichlet is not None:
            alpha, weight = self._dirichlet
            noise = (self._rng.gamma(alpha, size=logits.shape) + 1e-30) * self._action_mask
            logits = _log((1 - weight) * np.exp(logits) + weight * noise / noise.sum(axis=1, keepdims=True))
        return self._sample(logits)

    def get_prior_logits(self, log_policy: np.ndarray, nodes: slice, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the prior (B, W, K) of new nodes from the log-probabilities (B, W, K) of their policies."""
        return self._sample(log_policy if mask is None else _mask_logits(log_policy, mask))

    def get_root_actions(self) -> np.ndarray:
        return np.broadcast_to(np.arange(self.count), self._action_mask.shape)

    def get_actions(self, parents: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return indices

    def get_selection(self, output: PolicyOutput) -> ActionSelection:
        return ActionSelection(output.action, output.action, output.action_weights[:, : self.count])

    def _sample(self, logits: np.ndarray) -> np.ndarray:
        """Systematic sampling: evenly spaced points on the cumulative policy, with a random shift if there is an
        rng."""
        if self._sample_count is None:
            return logits
        shift = 0.5 if self._rng is None else self._rng.random((*logits.shape[:-1], 1))
        cumulative = np.exp(logits, dtype=np.float64).cumsum(axis=-1)
        cumulative_counts = np.floor(self._sample_count * (cumulative / cumulative[..., -1:]) + shift)
        return _log(np.diff(cumulative_counts, axis=-1, prepend=0) / self._sample_count)


class GaussianCandidates:
    """Candidate k is the policy's mean plus offset k times its standard deviation, clipped to [-1, 1].

    The samples come from the policy itself, so their corrected prior is uniform.
    """

    # PUCT visits the mean first, which usually beats the state's value: at a finer scale it would get every visit.
    puct_min_q_range = 0.5

    def __init__(self, offsets: np.ndarray, std: float | None, node_count: int) -> None:
        """`offsets` (B, K, A) serve every node of a tree. `std` is None if the policy outputs its own."""
        self._has_learned_std = std is None
        self._offsets = offsets if std is None else std * offsets
        batch_size, self.count, self._size = offsets.shape
        self._rows = np.arange(batch_size)[:, None]
        self._policies = np.empty((batch_size, node_count, self._size * (1 + self._has_learned_std)), np.float32)

    def get_root_logits(self, policy: np.ndarray) -> np.ndarray:
        prior = self.get_prior_logits(policy[:, None], slice(1))
        self._root_actions = self._sample(policy[:, None], self._offsets)
        return np.full((len(policy), self.count), prior, np.float32)

    def get_prior_logits(self, policy: np.ndarray, nodes: slice) -> float:
        self._policies[:, nodes] = policy
        return -math.log(self.count)

    def get_root_actions(self) -> np.ndarray:
        return self._root_actions

    def get_actions(self, parents: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return self._sample(self._policies[self._rows, parents], self._offsets[self._rows, indices])

    def get_selection(self, output: PolicyOutput) -> ActionSelection:
        """A Gaussian's cross-entropy with weighted samples depends only on their mean and standard deviation."""
        actions, weights = self._root_actions, output.action_weights[:, None]
        target = mean = (weights @ actions)[:, 0]
        if self._has_learned_std:
            target = np.concatenate([mean, np.sqrt(weights @ (actions - mean[:, None]) ** 2)[:, 0]], axis=1)
        return ActionSelection(actions[self._rows[:, 0], output.action], mean, target)

    def _sample(self, policy: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        if self._has_learned_std:
            offsets = policy[..., self._size :] * offsets
        return np.minimum(np.maximum(policy[..., : self._size] + offsets, -1), 1)  # faster than np.clip


class FactoredCandidates(GaussianCandidates):
    """An action is a one-hot for each discrete dimension, followed by the continuous dimensions.

    Candidate 0 is the policy's mode. The others are stratified samples from the policy. At the root that is mixed with
    the uniform distribution, so that even a deterministic policy is compared with its neighbours.
    """

    def __init__(
        self,
        offsets: np.ndarray,
        std: float | None,
        node_count: int,
        choice_counts: Sequence[int],
        action_mask: np.ndarray,
        rng: np.random.Generator | None,
    ) -> None:
        """`offsets` (B, K, A) are for the A continuous dimensions. `action_mask` (B, C + A) applies at the roots."""
        super().__init__(offsets, std, node_count)
        self._bounds, self._choice_counts = np.cumsum([0, *choice_counts]), choice_counts
        self._one_hot_size, shape = sum(choice_counts), (len(offsets), self.count - 1, len(choice_counts))
        self._is_legal = action_mask[:, : self._one_hot_size]
        self._policies = np.empty((len(offsets), node_count, self._one_hot_size + self._policies.shape[-1]), np.float32)
        rng, set_count = (rng, len(offsets)) if rng else (np.random.default_rng(0), 1)
        strata = rng.random((set_count, *shape[1:])).argsort(1)
        self._quantiles = np.full((len(offsets), self.count, len(choice_counts)), MODE_QUANTILE)
        self._quantiles[:, 1:] = (strata + rng.random(strata.shape)) / (self.count - 1)

    def get_root_logits(self, policy: np.ndarray) -> np.ndarray:
        policy, mutation_rate = policy.copy(), min(MAX_MUTATION_RATE, MUTATION_COUNT / len(self._choice_counts))
        legal_policy = self._normalize((policy[:, : self._one_hot_size] + 1e-20) * self._is_legal)
        policy[:, : self._one_hot_size] = legal_policy + mutation_rate * (
            self._normalize(self._is_legal) - legal_policy
        )
        prior = self.get_prior_logits(policy[:, None], slice(1))
        indices = np.broadcast_to(np.arange(self.count), self._offsets.shape[:2])
        self._root_actions = self.get_actions(np.zeros_like(indices), indices)
        return np.full(indices.shape, prior, np.float32)

    def get_actions(self, parents: np.ndarray, indices: np.ndarray) -> np.ndarray:
        policy = self._policies[self._rows, parents]
        one_hots = _sample_one_hots(policy, self._quantiles[self._rows, indices], self._bounds)
        continuous = self._sample(policy[..., self._one_hot_size :], self._offsets[self._rows, indices])
        return np.concatenate([one_hots, continuous], -1)

    def get_selection(self, output: PolicyOutput) -> ActionSelection:
        """The mean action keeps the selected choices, and averages the continuous values that were tried with them."""
        actions, choices = self._root_actions, np.s_[..., : self._one_hot_size]
        selected, _, target = super().get_selection(output)
        is_same_choice = (actions[choices] == selected[:, None][choices]).all(-1)
        weights = (output.action_weights + 1e-20) * is_same_choice
        mean = ((weights / weights.sum(1, keepdims=True))[:, None] @ actions)[:, 0]
        mean[choices] = selected[choices]
        if self._has_learned_std:  # the one-hots have none
            target = np.delete(target, np.s_[actions.shape[-1] : actions.shape[-1] + self._one_hot_size], 1)
        return ActionSelection(selected, mean, target)

    def _normalize(self, weights: np.ndarray) -> np.ndarray:
        """Return `weights` (B, C) divided by their sum in each dimension."""
        return weights / np.add.reduceat(weights, self._bounds[:-1], 1, np.float32).repeat(self._choice_counts, 1)


@jit
def _sample_one_hots(policy: np.ndarray, quantiles: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return one-hots (B, W, C) at `quantiles` (B, W, D) of the distributions that `bounds` splits `policy` into."""
    one_hots = np.zeros((*policy.shape[:2], bounds[-1]), np.float32)
    for b, w, d in np.ndindex(quantiles.shape):
        choice, best, remaining = bounds[d], -1.0, quantiles[b, w, d]
        for c in range(bounds[d], bounds[d + 1]):
            probability = policy[b, w, c]
            if quantiles[b, w, d] == MODE_QUANTILE:
                if probability > best:
                    choice, best = c, probability
            elif probability > 0 and remaining >= 0:
                choice, remaining = c, remaining - probability
        one_hots[b, w, choice] = 1
    return one_hots


type Candidates = DiscreteCandidates | GaussianCandidates


@functools.cache
def get_offset_table(sample_count: int, size: int) -> np.ndarray:
    """Return `OFFSET_SET_COUNT` fixed sets of offsets. Sampling a set costs more than searching with it."""
    if not size:
        return np.zeros((OFFSET_SET_COUNT, sample_count, 0), np.float32)
    return sample_offsets(OFFSET_SET_COUNT, sample_count, size, np.random.default_rng(0))


def sample_offsets(set_count: int, sample_count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return offsets from a policy's mean, (set_count, sample_count, size). The first of each set is zero.

    The others are standard Gaussians in orthogonal antithetic pairs, which estimate the gradient of the value with
    far fewer samples than independent draws.
    """
    pair_count = sample_count // 2
    per_basis = min(pair_count, size)
    bases, triangles = np.linalg.qr(
        rng.standard_normal((set_count, math.ceil(pair_count / per_basis), size, per_basis))
    )
    bases *= np.sign(np.diagonal(triangles, axis1=-2, axis2=-1))[..., None, :]  # QR alone is biased to one sign
    directions = bases.swapaxes(-1, -2).reshape(set_count, -1, size)[:, :pair_count]
    positive = directions * np.sqrt(rng.chisquare(size, (set_count, pair_count, 1)))
    pairs = np.stack([positive, -positive], axis=2).reshape(set_count, -1, size)
    return np.concatenate([np.zeros((set_count, 1, size)), pairs], axis=1)[:, :sample_count].astype(np.float32)


def _mask_logits(logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return log-probabilities that are normalized over the actions in `mask`."""
    logits = np.where(mask, logits, np.float32(-np.inf))
    logits -= logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def _log(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)
