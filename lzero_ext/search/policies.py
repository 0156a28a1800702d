"""Search policies: how simulations are allocated at the root, and which action and policy target result.

A search policy is a function from a `SearchModel` and a `SearchConfig` to a `PolicyOutput`.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lzero_ext.search.tree import (
    NO_FORCED_ACTION,
    SearchModel,
    SelectionParams,
    Tree,
    create_tree,
    get_root_improved_logits,
    get_root_q_values,
    run_simulations,
)


class SearchConfig(NamedTuple):
    simulation_count: int
    selection: SelectionParams = SelectionParams()
    max_considered_actions: int = 16  # that enter sequential halving
    puct_min_q_range: float = 1e-8  # `selection.min_q_range` under PUCT
    rng: np.random.Generator | None = None  # None selects the root action greedily
    temperature: float = 1.0


class PolicyOutput(NamedTuple):
    action: np.ndarray  # (B,) an index below K
    action_weights: np.ndarray  # (B, K) the improved policy
    q_values: np.ndarray  # (B, K)
    tree: Tree


type SearchPolicy = Callable[[SearchModel, SearchConfig], PolicyOutput]


def muzero_policy(model: SearchModel, config: SearchConfig) -> PolicyOutput:
    """PUCT at every node, as in AlphaZero and MuZero. The improved policy is the root's visit distribution."""
    params = config.selection._replace(use_puct=True, min_q_range=config.puct_min_q_range)
    tree = create_tree(model, config.simulation_count)
    root_actions = np.full((len(tree.parent), 1), NO_FORCED_ACTION)
    for node in range(1, config.simulation_count + 1):
        run_simulations(tree, model, root_actions, node, params)

    visit_counts, q_values = tree.visit_counts[:, 0], get_root_q_values(tree, params)
    if config.rng is None:
        scores = np.where(visit_counts == visit_counts.max(axis=1, keepdims=True), q_values, -np.inf)
    else:
        with np.errstate(divide="ignore"):
            scores = np.log(visit_counts) + config.temperature * config.rng.gumbel(size=visit_counts.shape)
    action_weights = (visit_counts / config.simulation_count).astype(np.float32)
    return PolicyOutput(scores.argmax(axis=1), action_weights, q_values, tree)


def gumbel_muzero_policy(model: SearchModel, config: SearchConfig) -> PolicyOutput:
    """Sequential halving with Gumbel noise (Danihelka et al., 2022).

    The remaining root actions have disjoint subtrees, so one call to the model visits all of them, in every tree.
    """
    simulation_count, params = config.simulation_count, config.selection
    tree = create_tree(model, simulation_count)
    is_valid = tree.prior_logits[:, 0] > -np.inf
    gumbel = 0.0 if config.rng is None else config.temperature * config.rng.gumbel(size=is_valid.shape)
    rows = np.arange(len(is_valid))[:, None]

    def sort_by_score(candidates: np.ndarray) -> np.ndarray:
        scores = (gumbel + get_root_improved_logits(tree, params))[rows, candidates]
        return candidates[rows, np.argsort(-scores, axis=1, kind="stable")]

    candidates, first_node = np.tile(np.arange(is_valid.shape[1]), (len(is_valid), 1)), 1
    considered_count = min(config.max_considered_actions, model.action_count, simulation_count)
    for candidate_count, visit_count in get_sequential_halving_schedule(considered_count, simulation_count):
        candidates = sort_by_score(candidates)[:, :candidate_count]
        visited = candidates[:, :visit_count]
        visited = np.where(is_valid[rows, visited], visited, visited[:, :1])  # if too few actions are legal
        run_simulations(tree, model, visited, first_node, params)
        first_node += visit_count

    logits = get_root_improved_logits(tree, params)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    action_weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return PolicyOutput(sort_by_score(candidates)[:, 0], action_weights, get_root_q_values(tree, params), tree)


def get_sequential_halving_schedule(considered_count: int, simulation_count: int) -> Iterator[tuple[int, int]]:
    """Yield, for each simulation batch, the number of remaining root actions and how many of them are visited."""
    phase_count = max(1, math.ceil(math.log2(considered_count)))
    candidate_count, remaining = considered_count, simulation_count
    while remaining:
        for _ in range(max(1, simulation_count // (phase_count * candidate_count))):
            if remaining:
                visit_count = min(candidate_count, remaining)
                yield candidate_count, visit_count
                remaining -= visit_count
        candidate_count = min(candidate_count, max(2, candidate_count // 2))
