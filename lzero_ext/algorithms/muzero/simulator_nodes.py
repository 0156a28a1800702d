"""Expanding a search's nodes with a `Simulator`, whether a network or rollouts evaluate them.

A step that turns out to be random becomes a chance node, whose children are the outcomes of that step, if they are
few and the simulator lists them, and otherwise stratified samples.
Shapes: B roots, W leaves per root in one simulation batch, K candidates per node, N = B * W.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lzero_ext.envs.simulator import Simulator, SimulatorStep
from lzero_ext.search.candidates import Candidates, DiscreteCandidates
from lzero_ext.search.tree import RecurrentFnOutput

MIN_SAMPLE_COUNT = 4
MIN_WIDTH, MAX_OUTCOME_COUNT = 8, 36  # a chance node has room for one die, and for two if there are enough actions
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

type Evaluate = Callable[[SimulatorStep], tuple[np.ndarray, np.ndarray]]  # to a policy (N, P) and a value (N,)


class SimulatorNodes:
    def __init__(
        self,
        simulator: Simulator,
        root: SimulatorStep,
        candidates: Candidates,
        node_count: int,
        discount_factor: float,
        rng: np.random.Generator | None,
    ) -> None:
        """Without `rng`, every search samples at the same quantiles."""
        self._simulator, self._candidates, self._discount_factor = simulator, candidates, discount_factor
        shape, self._rows = (len(root.state), node_count), np.arange(len(root.state))[:, None]
        self._states = np.empty(shape + root.state.shape[1:], root.state.dtype)
        self._players, self._parents, self._indices = np.zeros((3, *shape), np.int64)
        self._states[:, 0], self._players[:, 0], self._is_chance = root.state, root.to_play, np.zeros(shape, bool)
        self._is_discrete, may_be_random = isinstance(candidates, DiscreteCandidates), root.is_random is not None
        sample_count = min(max(MIN_SAMPLE_COUNT, math.isqrt(node_count)), MAX_OUTCOME_COUNT)
        self._width = max(candidates.count, max(MIN_WIDTH, sample_count) if may_be_random and self._is_discrete else 0)
        # Samples are visited in order, so they are ordered such that each prefix covers [0, 1) evenly.
        ranks = (np.arange(min(sample_count, self._width)) * GOLDEN_RATIO % 1).argsort().argsort()
        self._strata = (ranks + 0.5) / len(ranks)
        # A node's actions share its quantile, so that they are compared under the same random numbers.
        self._offsets = (rng if rng and may_be_random else np.random.default_rng(0)).random(node_count)
        self._child_quantiles: dict[tuple[int, int], np.ndarray] = {}  # by the tree and the index of a chance node

    def pad_root(self, logits: np.ndarray, prior_q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Widen the roots' arrays (B, K) to hold the children of a chance node."""
        return self._pad(logits), prior_q[:, :1].repeat(self._width, 1)

    def expand(self, parents: np.ndarray, indices: np.ndarray, nodes: slice, evaluate: Evaluate) -> RecurrentFnOutput:
        rows, is_sample, quantiles = self._rows, self._is_chance[self._rows, parents], self._offsets[parents]
        if is_sample.any():  # repeat the step that led to the chance node
            for b, w in np.argwhere(is_sample).tolist():
                quantiles[b, w] = self._child_quantiles[b, parents[b, w]][indices[b, w]]
            indices = np.where(is_sample, self._indices[rows, parents], indices)
            parents = np.where(is_sample, self._parents[rows, parents], parents)
        inputs = self._states[rows, parents], self._candidates.get_actions(parents, indices)
        step = self._simulator.step(*(each.reshape(-1, *each.shape[2:]) for each in (*inputs, quantiles)))
        state, to_play, action_mask, reward, terminated, policy, value = (
            each.reshape(*parents.shape, *each.shape[1:]) for each in (*step[:5], *evaluate(step))
        )
        truncated, is_random = (False if each is None else each.reshape(parents.shape) for each in step[5:7])
        is_chance = is_random & ~is_sample
        self._states[:, nodes], self._players[:, nodes], self._is_chance[:, nodes] = state, to_play, is_chance
        self._parents[:, nodes], self._indices[:, nodes] = parents, indices

        masks = [action_mask | (terminated | truncated)[..., None]] if self._is_discrete else []
        logits = self._pad(self._candidates.get_prior_logits(policy, nodes, *masks))
        discount = np.where(to_play == self._players[rows, parents], 1, -1) * self._discount_factor * ~terminated
        q_value = reward + discount * value
        reward, discount = np.where(truncated, q_value, reward), np.where(truncated, 0, discount)
        if not is_chance.any():
            return RecurrentFnOutput(reward, discount, value, logits)
        logits = np.where(is_chance[..., None], -np.inf, logits)
        for b, w in np.argwhere(is_chance).tolist():
            probabilities = step.outcome_probabilities[b * parents.shape[1] + w] if step.outcome_probabilities else ()
            children, weights = self._list_outcomes(probabilities, self._offsets[parents[b, w]])
            self._child_quantiles[b, nodes.start + w], logits[b, w, : len(weights)] = children, np.log(weights)
        return RecurrentFnOutput(
            reward=np.where(is_chance, 0, reward),
            discount=np.where(is_chance, 1, discount),
            value=np.where(is_chance, q_value, value),
            prior_logits=logits,
            is_chance=is_chance,
        )

    def _list_outcomes(self, probabilities: Sequence[float], offset: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the quantiles and the probabilities of a chance node's children. `offset` varies which comes first."""
        if not 0 < len(probabilities) <= min(self._width, MAX_OUTCOME_COUNT):
            return (self._strata + offset) % 1, np.full(len(self._strata), 1 / len(self._strata))
        weights = np.array(probabilities)
        midpoints = weights.cumsum() - weights / 2
        order = np.argsort((midpoints - offset) % 1)
        order = order[weights[order] > 0]
        return midpoints[order], weights[order]

    def _pad(self, logits: Any) -> np.ndarray:
        if self._width == self._candidates.count:
            return logits
        padded = np.full((*logits.shape[:-1], self._width), -np.inf, np.float32)
        padded[..., : logits.shape[-1]] = logits
        return padded
